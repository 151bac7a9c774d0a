// The error bound. Step numbers are those of docs/proof.md.
#include "bound.hpp"

#include <cmath>
#include <numeric>

#include "resampler/execution.hpp"

namespace resampler {
namespace {

using kernels::ceil_div;
using kernels::kDepthBlock;
using kernels::Operand;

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
  const Plan& plan;

  double operation() const { return plan.double_double() ? kPairOperation : kUnit; }
  double exp() const { return plan.double_double() ? 0x1p-90 : 8 * kUnit; }
  double product(size_t terms) const {
    if (plan.double_double()) return kCompensatedProduct;
    return static_cast<double>(std::min(terms, kDepthBlock) + ceil_div(terms, kDepthBlock)) * kUnit;
  }
  /// The two products on the queries' side, which are then rounded to the working precision.
  double query_product(size_t terms) const {
    return plan.compensated_queries() ? kCompensatedProduct : product(terms);
  }
  double key_blocks() const { return static_cast<double>(ceil_div(plan.shape.keys(), plan.key_block)); }
  double sum_over_keys() const {
    return (static_cast<double>(plan.key_block) + 4 * key_blocks() + 4) * operation() + kCompensatedProduct;
  }
};

/// For one head and query: a bound on the norm of its output, and on the norm of that output's error.
struct HeadBound {
  double size, error;
};

HeadBound bound_head(const Plan& plan, const InputNorms& norms, const Measurements& measured, size_t head,
                     size_t query, double latent_norm) {
  const Rounding rounding{plan};
  const size_t d = plan.shape.width;
  const size_t width = plan.shape.head_width;

  // Step 2: the query.
  const double q = norm_from(measured.queries(head, query));
  const double q_error = rounding.query_product(d) * latent_norm * norms.wq[head] + rounding.operation() * q;

  // Step 3: the raw scores, and the size of the values.
  const double v_error = rounding.product(d) * norms.context * norms.wv[head];
  double score = 0;
  double score_error = 0;
  double v = 0;
  if (plan.order == Order::kDirect) {
    const double k = norm_from(measured.keys[head]);
    const double k_error = rounding.product(d) * norms.context * norms.wk[head];
    score = q * k;
    score_error = q_error * (k + k_error) + q * k_error + rounding.product(width) * score;
    v = norm_from(measured.values[head]) + v_error;
  } else {
    const double t = norm_from(measured.folded_queries(head, query));
    const double t_error =
        (q_error + rounding.query_product(width) * q) * norms.wk[head] + rounding.operation() * t;
    score = t * norms.context;
    score_error = t_error * norms.context + rounding.product(d) * score;
    v = norms.context * norms.wv[head];
  }
  if (!(score < 0x1p50)) return {HUGE_VAL, HUGE_VAL};

  // Step 4: each weight is off by a factor within e^(+-tilt), which moves the probabilities by at most tilt.
  const double tilt =
      (score_error + 10 * rounding.operation() * score) / std::sqrt(static_cast<double>(width)) +
      rounding.key_blocks() * rounding.exp();

  // Step 5: the weighted mean.
  return {v, (tilt + 2 * rounding.sum_over_keys()) * v + v_error};
}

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

InputNorms::InputNorms(const Problem& problem) {
  // Rows of the latents and feats, columns of the weights.
  std::array<std::vector<double>, 6> squares;
  std::vector<std::pair<Operand, double*>> parts;
  for (size_t m = 0; m < squares.size(); ++m) {
    constexpr size_t kRowsInAPart = 2048;
    const Operand matrix = Operand::of(*problem->matrices()[m]);
    const Operand vectors = m < 2 ? matrix : matrix.transposed();
    squares[m].resize(vectors.rows);
    for (size_t first = 0; first < vectors.rows; first += kRowsInAPart) {
      parts.emplace_back(vectors.take_rows(first, std::min(kRowsInAPart, vectors.rows - first)),
                         &squares[m][first]);
    }
  }
  constexpr double kCostOfARead = 8;
  parallel_for(parts.size(), threads_for(kCostOfARead * static_cast<double>(problem.shape().numbers())),
               [&](size_t i, size_t /*worker*/) { kernels::sum_squares(parts[i].first, parts[i].second); });
  for (const auto& sums : squares) {
    if (!std::isfinite(std::accumulate(sums.begin(), sums.end(), 0.0))) problem.require_finite();
  }
  const size_t width = problem.shape().head_width;
  latents = grouped_norms(squares[0], 1);
  context = std::ranges::max(latents);
  for (const double sum : squares[1]) context = std::max(context, norm_from(sum));
  wq = grouped_norms(squares[2], width);
  wk = grouped_norms(squares[3], width);
  wv = grouped_norms(squares[4], width);
  wo = grouped_norms(squares[5], 1);
}

Enclosure enclose_rows(const Problem& problem, const InputNorms& norms, std::span<const size_t> rows,
                       Arithmetic arithmetic, const FastOptions& options) {
  const Plan plan(problem, rows.size(), arithmetic, options);
  const Matrix latents = take_rows(problem->latents, rows);
  Measurements measured;
  const Pass pass(problem, latents, plan, &measured);

  // Step 6: the output projection. An entry's radius is its row's factor times the norm of its column of Wo.
  std::vector<double> row_factors(rows.size());
  for (size_t query = 0; query < rows.size(); ++query) {
    double errors = 0;
    double sizes = 0;
    for (size_t head = 0; head < plan.shape.heads; ++head) {
      const auto [size, error] = bound_head(plan, norms, measured, head, query, norms.latents[rows[query]]);
      errors = std::hypot(errors, error);
      sizes = std::hypot(sizes, size + error);
    }
    row_factors[query] = kSlack * (errors + Rounding{plan}.product(plan.shape.inner()) * sizes);
  }

  // Step 7: the residual, added without error in double and with one rounding in double-double.
  return tabulate(rows.size(), plan.shape.width, [&](size_t row, size_t col) {
    const kernels::Panel attention = pass.transposed_output().at(col, row);
    Interval sum = exact_sum(latents(row, col), *attention.hi);
    if (attention.lo != nullptr) {
      const double tail = sum.lo + *attention.lo;
      sum = exact_sum(sum.hi, tail);
      sum.radius = 2 * kUnit * std::abs(tail);
    }
    sum.radius += row_factors[row] * norms.wo[col];
    return sum;
  });
}

}  // namespace resampler
