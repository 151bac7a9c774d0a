#include "exact/long_pass.hpp"

#include <cmath>

#include "exact/fixed_point.hpp"
#include "resampler/execution.hpp"

namespace resampler::exact {
namespace {

/// The block in the reordered order, where each product is of doubles with long vectors. Each matrix is
/// divided by its ceiling, so that no product grows by more than its number of terms.
class LongPass {
 public:
  LongPass(const Linear& linear, std::vector<size_t> heads, int bits)
      : linear_(linear), heads_(std::move(heads)), bits_(bits), numbers_(bits) {}

  /// Whether its error leaves any digits.
  bool is_precise() const {
    constexpr int kFewestGoodBits = 20;  // Arbitrary.
    return error_bits() + std::max(0, value_exponent()) + kFewestGoodBits <= bits_;
  }

  /// Of up to kStripWidth rows. Returns whether it settled any entry.
  bool settle(Indices rows, Indices cols, PartialAnswer& answer) const {
    const size_t width = linear_.head_width;
    const auto wo = [&](size_t j, size_t k) { return linear_.wo(heads_[k / width] + k % width, cols[j]); };
    const Vectors attention = numbers_.times({cols.size(), wo, wo_}, joined_heads(rows));

    const ExactMatrix residual(take_rows(linear_.residual, rows));
    const int unit = std::min({0, value_exponent() - bits_, residual.exponent()});
    const int shift = value_exponent() - bits_ - unit;
    const Integer one = power_of_two(-unit);
    const Integer step = power_of_two(shift);
    const Integer radius = power_of_two(shift + error_bits());
    bool settled_any = false;
    for (size_t i = 0; i < rows.size(); ++i) {
      for (size_t j = 0; j < cols.size(); ++j) {
        if (!answer.is_open({rows[i], cols[j]})) continue;
        const Integer centre = residual.at(i, cols[j], unit) + FixedPoint::units_of(attention[i], j) * step;
        const std::int64_t nearest = nearest_step(centre - radius, one);
        if (nearest != nearest_step(centre + radius, one)) continue;
        answer.settle({rows[i], cols[j]}, nearest);
        settled_any = true;
      }
    }
    return settled_any;
  }

 private:
  using Vector = FixedPoint::Vector;
  using Vectors = std::vector<Vector>;

  int score_exponent() const { return queries_ + wq_ + wk_ + context_; }
  int value_exponent() const { return context_ + wv_ + wo_; }

  // Let e be a term's error, and n the most terms in any sum. The queries err by e, Q by 2 n e, Q Wk^T by
  // 3 n^2 e and the scores by 4 n^3 e, all in units of their ceilings. With S the scaled scores' unit, the
  // softmax moves by 8 n^3 S e in the 1-norm, and its own roundings add under n e. The context adds n e, and
  // Wv and Wo each make an error x into n (x + e). That is at most 12 n^5 max(1, S) e.
  int error_bits() const {
    const size_t terms =
        std::max({linear_.queries.cols(), linear_.context.cols(), linear_.inner(), linear_.keys()});
    const int scale = linear_.scale ? ceiling_of(*linear_.scale) : 0;
    return FixedPoint::kTermErrorBits + 4 + 5 * bit_count(terms - 1) + std::max(0, score_exponent() + scale);
  }

  /// For each row, the outputs of the heads that take part, end to end.
  Vectors joined_heads(Indices rows) const {
    const Linear& l = linear_;
    const Vector one = numbers_.vector_of({{power_of_two(bits_)}});
    Vectors queries;
    for (const size_t row : rows) {
      const auto query = [&](size_t k, size_t) { return l.queries(row, k); };
      queries.append_range(numbers_.times({l.queries.cols(), query, queries_}, {&one, 1}));
    }
    Vectors joined(rows.size(), Vector(heads_.size() * l.head_width, one.cols()));
    // With few rows, several heads stand side by side to fill a strip.
    const size_t heads_at_once = kStripWidth / rows.size();
    for (size_t first = 0; first < heads_.size(); first += heads_at_once) {
      const std::vector<size_t> group = index_range(first, std::min(heads_.size(), first + heads_at_once));
      Vectors folded;
      for (const size_t h : group) {
        const auto wq = [&](size_t i, size_t k) { return l.wq(k, heads_[h] + i); };
        const auto wk = [&](size_t i, size_t k) { return l.wk(i, heads_[h] + k); };
        folded.append_range(
            numbers_.times({l.wk.rows(), wk, wk_}, numbers_.times({l.head_width, wq, wq_}, queries)));
      }
      const Vectors mixed = mix(folded);
      for (const size_t h : group) {
        const auto wv = [&](size_t i, size_t k) { return l.wv(k, heads_[h] + i); };
        const Vectors outputs = numbers_.times(
            {l.head_width, wv, wv_}, std::span(mixed).subspan((h - first) * rows.size(), rows.size()));
        for (size_t i = 0; i < rows.size(); ++i) paste(outputs[i], joined[i], h * l.head_width, 0);
      }
    }
    return joined;
  }

  /// From rows of Q Wk^T to the means of the context under their attention.
  Vectors mix(const Vectors& folded) const {
    const Matrix& context = linear_.context;
    Vectors by_key = numbers_.times({context.rows(), std::cref(context), context_}, folded);
    constexpr size_t kCostOfABit = 100;  // Arbitrary: of one exponential, in multiply-adds.
    parallel_for(by_key.size(), threads_for(real(kCostOfABit * by_key.size() * context.rows()) * bits_),
                 [&](size_t i, size_t /*worker*/) { by_key[i] = softmax(by_key[i]); });
    return numbers_.times({context.cols(), [&](size_t i, size_t key) { return context(key, i); }, context_},
                          by_key);
  }

  /// Each weight's exponential errs by 2 units, which dividing by the total at most doubles, and that
  /// division by 2 more.
  Vector softmax(const Vector& raw) const {
    const Dyadic scale(linear_.scale.value_or(1));
    std::vector<Integer> weights = collect(index_range(0, raw.rows()), [&](size_t key) -> Integer {
      return FixedPoint::units_of(raw, key) * scale.odd;
    });
    Exponential exponential(score_exponent() + scale.exponent - bits_,
                            linear_.scale ? 1 : linear_.head_width);
    const Integer top = std::ranges::max(weights);
    Integer total;
    for (Integer& weight : weights) total += weight = exponential(top - weight, bits_);
    const Integer share = power_of_two(2 * bits_) / total;
    for (Integer& weight : weights) weight = weight * share >> bits_;
    return numbers_.vector_of(weights);
  }

  const Linear& linear_;
  std::vector<size_t> heads_;  // Each one's first column.
  int bits_;
  FixedPoint numbers_;
  // The matrices' ceilings.
  int queries_ = own_ceiling(linear_.queries), context_ = own_ceiling(linear_.context);
  int wq_ = own_ceiling(linear_.wq), wk_ = own_ceiling(linear_.wk);
  int wv_ = own_ceiling(linear_.wv), wo_ = own_ceiling(linear_.wo);

  static int own_ceiling(const Matrix& matrix) { return is_zero(matrix) ? 0 : ceiling_of(matrix); }
};

bool has_a_wide_range(const Matrix* matrix) {
  constexpr double kWide = 0x1p-300;  // Arbitrary: up to about here, exact numbers are the faster.
  const double least = kWide * largest_size(matrix->cells());
  return std::ranges::any_of(matrix->cells(), [&](double x) { return x != 0 && std::abs(x) < least; });
}

}  // namespace

void settle_by_long_passes(const Linear& linear, const IsWanted& is_open, PartialAnswer& answer) {
  const std::array matrices{&linear.queries, &linear.context, &linear.wq,      &linear.wk,
                            &linear.wv,      &linear.wo,      &linear.residual};
  if (std::ranges::none_of(matrices, has_a_wide_range)) return;
  // Arbitrary. The last reaches terms that are smaller than the rest by a double's whole range.
  constexpr std::array kBits{640, 1440};
  for (const int bits : kBits) {
    std::vector<size_t> rows = answer.open_rows();
    const std::vector<size_t> cols = wanted_columns(rows, index_range(0, linear.wo.cols()), is_open);
    std::erase_if(rows, [&](size_t row) { return wanted_columns({&row, 1}, cols, is_open).empty(); });
    std::vector<size_t> heads = heads_that_reach(linear, cols);
    if (heads.empty()) return;
    const LongPass pass(linear, std::move(heads), bits);
    // No precision settles a tie, so a pass must first prove its worth on a few entries.
    constexpr size_t kEntriesToTry = 8;  // Arbitrary.
    std::vector<size_t> few = wanted_columns({rows.data(), 1}, cols, is_open);
    few.resize(std::min(few.size(), kEntriesToTry));
    if (!pass.is_precise() || !pass.settle({rows.data(), 1}, few, answer)) continue;
    for (size_t first = 0; first < rows.size(); first += kStripWidth) {
      checkpoint({"long arithmetic", first, rows.size()});
      const Indices some = std::span(rows).subspan(first, std::min(kStripWidth, rows.size() - first));
      pass.settle(some, wanted_columns(some, cols, is_open), answer);
    }
  }
}

}  // namespace resampler::exact
