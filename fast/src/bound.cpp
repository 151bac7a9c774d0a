// The error bound. Step numbers are those of docs/proof.md.
#include "bound.hpp"

#include <cmath>
#include <numeric>

#include "resampler/execution.hpp"

namespace resampler {
namespace {

using kernels::ceil_div;
using kernels::kDepthBlock;

constexpr double kUnit = 0x1p-53;
constexpr double kPairOperation = 16 * kUnit * kUnit;
/// Of a compensated product, as a share of |a| |b|.
constexpr double kCompensatedProduct = 0x1p-84;
static_assert(kDepthBlock <= 128, "kCompensatedProduct is derived for blocks of up to 128 terms");
/// Covers the products of (1 + error) factors that the steps leave out, and the bound's own rounding.
constexpr double kSlack = 1.001;

/// With this floor under every norm, each step's rounding term also exceeds anything that underflow loses.
double norm_from(double squares) { return std::sqrt(squares) + 0x1p-250; }

/// Step 1: what each kind of operation can lose, relative to the size of its operands.
struct Rounding {
  const PassPlan& plan;

  double operation() const { return plan.double_double() ? kPairOperation : kUnit; }
  double exp() const { return plan.double_double() ? 0x1p-90 : 8 * kUnit; }
  double product(size_t terms) const {
    if (plan.double_double()) return kCompensatedProduct;
    return static_cast<double>(std::min(terms, kDepthBlock) + ceil_div(terms, kDepthBlock)) * kUnit;
  }
  double query_operation() const { return plan.compensated_queries() ? kPairOperation : kUnit; }
  /// The two products on the queries' side, which are then rounded to the working precision.
  double query_product(size_t terms) const {
    return plan.compensated_queries() ? kCompensatedProduct : product(terms);
  }
  double key_blocks() const { return static_cast<double>(ceil_div(plan.shape.keys(), plan.key_block)); }
  double sum_over_keys() const {
    return (static_cast<double>(plan.key_block) + 4 * key_blocks() + 4) * operation() + kCompensatedProduct;
  }
};

/// 0 for a vector that is left out.
double norm_of(MatrixView vector) {
  const auto cells = vector.cells();
  return cells.empty() ? 0 : norm_from(std::inner_product(cells.begin(), cells.end(), cells.begin(), 0.0));
}

/// A bound on the norm of a vector, and on the norm of its error.
struct Bounds {
  double size, error;
};

/// "Norms" in docs/proof.md: the error of a normed row.
class NormError {
 public:
  NormError(const Problem& problem, MatrixView weight, MatrixView bias, double operation)
      : root_(std::sqrt(real(weight.cols()))),
        weight_(largest_size(weight.cells())),
        bias_(norm_of(bias) + 0x1p-250),
        operation_(operation),
        centres_(problem->spec.norm == Norm::kLayer) {}

  /// If the row erred by `before`.
  double operator()(double before, const kernels::Spread& spread) const {
    if (root_ == 0) return before;
    if (std::isinf(spread.gain)) return HUGE_VAL;
    const double shift = centred(before, spread);
    return weight_ * (shift * (1 + shift / root_) + (sum() + 10 * operation_) * root_) + operation_ * bias_;
  }

  /// The relative error of its gain.
  double of_gain(double before, const kernels::Spread& spread) const {
    return centred(before, spread) / root_ + sum() + 10 * operation_;
  }

  /// A row that is only weighed and centred.
  Bounds weighed(const Bounds& row) const {
    return {weight_ * row.size + 0x1p-250,
            weight_ * (row.error + (sum() + 6 * operation_) * row.size) + 0x1p-400};
  }

 private:
  double sum() const { return 10 * operation_ + 0x1p-90; }
  /// D, the error of the centred row times its gain.
  double centred(double before, const kernels::Spread& spread) const {
    return before * spread.gain + (centres_ ? (sum() + 4 * operation_) * root_ * (1 + spread.offset) : 0);
  }

  double root_, weight_, bias_, operation_;
  bool centres_;
};

/// A row with its position added, from the two measured squares and the error before.
Bounds placed(double normed_squares, double placed_squares, double error, bool has_positions,
              double operation) {
  const double size = norm_from(placed_squares);
  return {size, error + (has_positions ? operation * (2 * norm_from(normed_squares) + size) : 0)};
}

/// Steps 2 to 5.
class HeadBounds {
 public:
  HeadBounds(const Problem& p, const PassPlan& plan, const WeightNorms& norms, const Measurements& measured)
      : plan_(plan),
        rounding_{plan},
        norms_(norms),
        measured_(measured),
        has_positions_(p.features().has(Feature::kPositions)),
        has_key_norm_(is_given(p->k_norm_weight)),
        bq_(norm_of(p->bq)),
        bk_(norm_of(p->bk)),
        bv_(norm_of(p->bv)),
        query_norm_(p, p->q_norm_weight, p->q_norm_bias, rounding_.query_operation()),
        key_norm_(p, p->k_norm_weight, p->k_norm_bias, rounding_.operation()),
        latents_error_(NormError(p, p->latents_norm_weight, p->latents_norm_bias,
                                 rounding_.query_operation())(0, measured.query_spread)) {
    const double operation = rounding_.operation();
    double error =
        NormError(p, p->feats_norm_weight, p->feats_norm_bias, operation)(0, measured.feats_spread);
    if (plan.shape.latents_in_keys)
      error = std::max(error, NormError(p, p->latents_norm_weight, p->latents_norm_bias, operation)(
                                  0, measured.latents_spread));
    value_rows_ = {norm_from(measured.value_rows), error};
    key_rows_ = placed(measured.value_rows, measured.key_rows, error, has_positions_, operation);
  }

  /// Step 4: each weight is off by a factor within e^(+-tilt), which moves the probabilities by at most tilt.
  double tilt(size_t head, size_t query) const {
    const Bounds score = scores(head, query);
    const double scale = plan_.scale.value();
    if (!(score.size * std::max(1.0, scale) < 0x1p50)) return HUGE_VAL;
    return (score.error + 10 * rounding_.operation() * score.size) * scale +
           rounding_.key_blocks() * rounding_.exp();
  }

  /// Step 5: one head's output for one query.
  Bounds operator()(size_t head, size_t query, double stretch) const {
    const double v = values(head, stretch);
    const double error =
        (tilt(head, query) + 2 * rounding_.sum_over_keys()) * v + through_weight(value_rows_) * wv(head);
    return {v + bv_, error + (bv_ > 0 ? rounding_.operation() * (v + error + bv_) : 0)};
  }

  /// Step 8: the error that one head, with this tilt and an output of this norm, gives one entry.
  double closely(size_t head, double tilt, double output, const Reach& reach) const {
    const bool is_direct = plan_.order == Order::kDirect;
    const double kappa = rounding_.sum_over_keys();
    const auto [c, c_error] = value_rows_;
    const double w = norm_from(reach.w_squares);
    const double in_context = c_error + (is_direct ? 0 : kappa * c);
    const double in_head = rounding_.product(plan_.shape.feats_width()) * c * wv(head) +
                           (is_direct ? kappa * values(head, wv(head)) : 0) +
                           (kappa + rounding_.operation()) * (output + 2 * bv_);
    return tilt * ((reach.most - reach.least) / 2 + z_error(head, reach)) +
           in_context * (norm_from(reach.u_squares) + u_error(head, reach)) + in_head * w;
  }

  double z_error(size_t head, const Reach& reach) const {
    return u_error(head, reach) * value_rows_.size +
           through_weight(value_rows_) * wv(head) * norm_from(reach.w_squares);
  }

  /// The relative error of the gains in the norm on K.
  double gain_error(size_t head) const {
    return key_norm_.of_gain(unnormed_key_error(head), measured_.heads[head].key_spread);
  }

 private:
  double wv(size_t head) const { return norms_.wv[plan_.shape.key_head(head)]; }

  double wk(size_t head) const { return norms_.wk[plan_.shape.key_head(head)]; }

  double u_error(size_t head, const Reach& reach) const {
    return rounding_.product(plan_.shape.head_width) * wv(head) * norm_from(reach.w_squares);
  }

  /// bk is added only under a norm.
  double unnormed_key_error(size_t head) const {
    return through_weight(key_rows_) * wk(head) +
           (has_key_norm_ ? rounding_.operation() * (key_rows_.size * wk(head) + bk_) : 0);
  }

  /// The largest norm of a value.
  double values(size_t head, double stretch) const {
    return plan_.order == Order::kDirect
               ? norm_from(measured_.heads[head].values) + through_weight(value_rows_) * wv(head)
               : (value_rows_.size + value_rows_.error) * stretch;
  }

  /// The error of such a row times Wk or Wv, over the weight's norm.
  double through_weight(const Bounds& rows) const {
    return rounding_.product(plan_.shape.feats_width()) * rows.size + rows.error;
  }

  /// Step 2.
  Bounds queries(size_t head, size_t query) const {
    const double operation = rounding_.query_operation();
    const Bounds x = placed(measured_.normed_latents[query], measured_.placed_latents[query], latents_error_,
                            has_positions_, operation);
    double error = (rounding_.query_product(plan_.shape.width) * x.size + x.error) * norms_.wq[head];
    if (bq_ > 0) error += operation * (x.size * norms_.wq[head] + bq_);
    const double q = norm_from(measured_.queries(head, query));
    return {q, query_norm_(error, measured_.heads[head].query_spread) + rounding_.operation() * q};
  }

  /// Step 3, before the scale.
  Bounds scores(size_t head, size_t query) const {
    const size_t width = plan_.shape.head_width;
    const bool keeps_gains = plan_.kept_gains != nullptr;
    const auto [q, q_error] = keeps_gains ? key_norm_.weighed(queries(head, query)) : queries(head, query);
    if (plan_.forms_keys) {
      const double k = norm_from(measured_.heads[head].keys);
      const double k_error = key_norm_(unnormed_key_error(head), measured_.heads[head].key_spread);
      return {q * k, q_error * (k + k_error) + q * k_error + rounding_.product(width) * q * k};
    }
    const double t = norm_from(measured_.folded_queries(head, query));
    const double through_query = q_error + rounding_.query_product(width) * q;
    const double t_error = through_query * wk(head) + rounding_.operation() * t;
    const double error = t_error * (key_rows_.size + key_rows_.error) + t * through_weight(key_rows_);
    if (!keeps_gains) return {t * key_rows_.size, error};
    // Step 9.
    const double gain = largest_size(plan_.kept_gains->row(head));
    const double size = t * key_rows_.size + q * bk_;
    return {gain * size, gain * (error + through_query * bk_ + 2 * rounding_.operation() * size)};
  }

  const PassPlan& plan_;
  Rounding rounding_;
  const WeightNorms& norms_;
  const Measurements& measured_;
  bool has_positions_, has_key_norm_;
  double bq_, bk_, bv_;
  NormError query_norm_, key_norm_;
  double latents_error_;
  Bounds key_rows_{}, value_rows_{};
};

/// Step 9: one head's attention for one query, from scaled scores that are within `score_error` of those that
/// the kept gains give. The gains are within `gain_error` of the true ones.
class KeptGainError {
 public:
  KeptGainError(std::vector<double> scores, double score_error, double gain_error)
      : weights_(scores), shares_(std::move(scores)) {
    constexpr double kSmall = 0x1p-20;
    const bool is_small = score_error <= kSmall && gain_error * (1 + largest_size(shares_)) <= kSmall;
    if (is_small) softmax(weights_);
    for (auto&& [weight, share] : std::views::zip(weights_, shares_))
      share = is_small ? (weight + 0x1p-900) * gain_error * (std::abs(share) + score_error) : NAN;
  }

  /// What that can move an entry by; NaN if no bound is claimed.
  double operator()(std::span<const double> z, double z_error) const {
    const double mean = std::inner_product(z.begin(), z.end(), weights_.begin(), 0.0);
    const double doubt = 2 * z_error + 0x1p-16 * largest_size(z);
    double error = 0;
    for (size_t key = 0; key < z.size(); ++key) error += shares_[key] * (std::abs(z[key] - mean) + doubt);
    return error;
  }

 private:
  std::vector<double> weights_, shares_;
};

/// The norm of each run of `group` squares.
std::vector<double> grouped_norms(std::span<const double> squares, size_t group) {
  std::vector<double> norms;
  for (size_t first = 0; first < squares.size(); first += group) {
    const auto run = squares.subspan(first, group);
    norms.push_back(norm_from(std::accumulate(run.begin(), run.end(), 0.0)));
  }
  return norms;
}

}  // namespace

WeightNorms::WeightNorms(const Problem& problem) {
  const std::array weights{problem->wq, problem->wk, problem->wv, problem->wo};
  const std::array norms{&wq, &wk, &wv, &wo};
  parallel_for(weights.size(), threads_for(kCostOfARead * 4 * real(problem->wq.cells().size())),
               [&](size_t i, size_t /*worker*/) {
                 std::vector<double> squares(weights[i].cols());
                 kernels::sum_squares(Operand::of(weights[i]).transposed(), squares.data());
                 if (!std::isfinite(std::accumulate(squares.begin(), squares.end(), 0.0)))
                   problem.require_finite();
                 *norms[i] = grouped_norms(squares, norms[i] == &wo ? 1 : problem.shape().head_width);
               });
}

BoundedPass::BoundedPass(const Problem& problem, const WeightNorms& norms, std::span<const size_t> rows,
                         Arithmetic arithmetic, const FastOptions& options, const SecondPass& second)
    : problem_(problem),
      norms_(norms),
      rows_(rows),
      plan_(problem, rows.size(), arithmetic, options, second),
      pass_(problem, rows, plan_, &measured_) {
  if (!std::isfinite(std::accumulate(measured_.placed_latents.begin(), measured_.placed_latents.end(),
                                     measured_.key_rows)))
    problem.require_finite();
  row_factors_ = row_factors(norms.wv);
}

// Step 6: the output projection. An entry's radius is its row's factor times the norm of its column of Wo.
std::vector<double> BoundedPass::row_factors(std::span<const double> stretches) const {
  const HeadBounds bound_head(problem_, plan_, norms_, measured_);
  std::vector<double> factors(rows_.size());
  for (size_t query = 0; query < rows_.size(); ++query) {
    double errors = 0;
    double sizes = 0;
    for (size_t head = 0; head < plan_.shape.heads; ++head) {
      const auto [size, error] = bound_head(head, query, stretches[plan_.shape.key_head(head)]);
      errors = std::hypot(errors, error);
      sizes = std::hypot(sizes, size + error);
    }
    factors[query] = kSlack * (errors + Rounding{plan_}.product(plan_.shape.inner()) * sizes);
  }
  return factors;
}

// In the direct order the values were measured.
bool BoundedPass::is_stretch_worthwhile(size_t cols) const {
  const Shape& shape = plan_.shape;
  return plan_.order == Order::kReordered &&
         2 * shape.head_width * shape.key_inner() <= cols * (shape.inner() + shape.heads * shape.keys());
}

Enclosure BoundedPass::intervals_by_stretch() const {
  const size_t width = plan_.shape.head_width;
  std::vector<double> stretches = norms_.wv;
  parallel_for(stretches.size(), plan_.threads, [&](size_t head, size_t /*worker*/) {
    const MatrixView wv = problem_->wv;
    kernels::Panel columns;
    kernels::Panel gram;
    const Scratch scratch([&](Scratch& s) {
      columns = s.take(wv.rows(), width);
      gram = s.take(width, width);
    });
    for (size_t k = 0; k < wv.rows(); ++k)
      std::ranges::copy(wv.row(k).subspan(head * width, width), columns.at(k, 0).hi);
    kernels::multiply(columns.as_operand(wv.rows(), width).transposed(), columns, gram, width);
    double most = 0;
    for (size_t row = 0; row < width; ++row) {
      most = std::max(most, std::ranges::fold_left(std::span(gram.at(row, 0).hi, width), 0.0,
                                                   [](double sum, double x) { return sum + std::abs(x); }));
    }
    const double frobenius = stretches[head];
    stretches[head] = std::min(frobenius, norm_from(most + 0x1p-31 * frobenius * frobenius));
  });
  const std::vector<double> factors = row_factors(stretches);
  return tabulate(rows_.size(), plan_.shape.width, [&](size_t query, size_t col) {
    return around(query, col, factors[query] * norms_.wo[col]);
  });
}

// Step 7: bo costs one operation. The residual is added without error in double, and with one rounding in
// double-double.
Interval BoundedPass::around(size_t query, size_t col, double error) const {
  const kernels::Panel attention = pass_.transposed_output().at(col, query);
  Interval sum = exact_sum(problem_->spec.residual ? problem_->latents(rows_[query], col) : 0, *attention.hi);
  if (attention.lo != nullptr) {
    const double tail = sum.lo + *attention.lo;
    sum = exact_sum(sum.hi, tail);
    sum.radius = 2 * kUnit * std::abs(tail);
  }
  sum.radius += error;
  if (is_given(problem_->bo))
    sum.radius +=
        kSlack * Rounding{plan_}.operation() * (std::abs(*attention.hi) + 2 * std::abs(problem_->bo(0, col)));
  return sum;
}

Enclosure BoundedPass::closer_look(const Reaches& reaches) const {
  const std::vector<size_t>& cols = reaches.cols;
  const Shape& shape = plan_.shape;
  const HeadBounds bound_head(problem_, plan_, norms_, measured_);
  Matrix errors(rows_.size(), cols.size());
  std::vector<double> squares(rows_.size());
  for (size_t head = 0; head < shape.heads; ++head) {
    const kernels::Panel outputs = pass_.transposed_heads().at(head * shape.head_width, 0);
    kernels::sum_squares(outputs.as_operand(shape.head_width, rows_.size()).transposed(), squares.data());
    for (size_t query = 0; query < rows_.size(); ++query) {
      const double tilt = bound_head.tilt(head, query);
      const double output = norm_from(squares[query]);
      for (size_t i = 0; i < cols.size(); ++i) {
        const Reach& reach = reaches.by_head(head, i);
        errors(query, i) += bound_head.closely(head, tilt, output, reach) +
                            Rounding{plan_}.product(shape.inner()) * output * norm_from(reach.w_squares);
      }
    }
  }
  return tabulate(rows_.size(), cols.size(),
                  [&](size_t query, size_t i) { return around(query, cols[i], kSlack * errors(query, i)); });
}

Enclosure BoundedPass::with_kept_gains(std::span<const size_t> rows, std::span<const size_t> cols,
                                       const Reaches& reaches) const {
  const BoundedPass again(problem_, norms_, rows, Arithmetic::kDoubleDouble,
                          {.threads = plan_.threads, .key_block = plan_.key_block},
                          {cols, &measured_.key_gains});
  const HeadBounds first(problem_, plan_, norms_, measured_);
  const HeadBounds second(problem_, again.plan_, norms_, again.measured_);
  Enclosure result =
      tabulate(rows.size(), cols.size(), [&](size_t query, size_t i) { return again(query, cols[i]); });
  for (size_t head = 0; head < plan_.shape.heads; ++head) {
    for (size_t query = 0; query < rows.size(); ++query) {
      const KeptGainError error(collect(again.measured_.scores.row(head * rows.size() + query),
                                        [&](double raw) { return raw * plan_.scale.value(); }),
                                second.tilt(head, query), first.gain_error(head));
      for (size_t i = 0; i < cols.size(); ++i) {
        const Reach& reach = reaches(head, cols[i]);
        result(query, i).radius += kSlack * error(reach.by_key, first.z_error(head, reach));
      }
    }
  }
  return result;
}

}  // namespace resampler
