#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/softmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/numbers-inl.hpp"
#include "resampler/fast.hpp"

HWY_BEFORE_NAMESPACE();
namespace resampler::kernels::HWY_NAMESPACE {

template <class Number>
void fold_scores_as(Panel scores, size_t keys, size_t cols, Scale given, Panel softmax, Write write) {
  const Number scale = inverse_sqrt(Number::from(splat(given.root_of))) * Number::from(splat(given.factor));
  for (size_t col = 0; col < cols; col += kLanes) {
    const Vec earlier_top = load(write == Write::kAdd ? softmax.at(kTop, col).hi : scores.at(0, col).hi);
    Vec top = earlier_top;
    Vec poison = splat(0);  // Max and Exp drop a NaN, so carry it separately: x - x is 0 or NaN.
    for (size_t key = 0; key < keys; ++key) {
      const Vec score = load(scores.at(key, col).hi);
      top = hn::Max(top, score);
      poison = hn::Or(poison, hn::Sub(score, score));
    }
    const Number minus_top = Number::from(hn::Neg(top));
    Number total = Number::from(poison);
    for (size_t key = 0; key < keys; ++key) {
      const Number weight = exp((Number::read(scores.at(key, col)) + minus_top) * scale);
      weight.write(scores.at(key, col));
      total = total + weight;
    }
    if (write == Write::kAdd) {
      const Number factor = exp((Number::from(earlier_top) + minus_top) * scale);
      factor.write(softmax.at(kFactor, col));
      total = total + factor * Number::read(softmax.at(kTotal, col));
    }
    total.write(softmax.at(kTotal, col));
    store(top, softmax.at(kTop, col).hi);
  }
}

template <class Number>
void invert_totals_as(Panel softmax, size_t cols) {
  for (size_t col = 0; col < cols; col += kLanes) {
    reciprocal(Number::read(softmax.at(kTotal, col))).write(softmax.at(kFactor, col));
  }
}

template <class Number>
void apply_factor_as(Panel from, Panel to, size_t rows, size_t cols, Panel softmax) {
  for (size_t row = 0; row < rows; ++row) {
    for (size_t col = 0; col < cols; col += kLanes) {
      (Number::read(from.at(row, col)) * Number::read(softmax.at(kFactor, col))).write(to.at(row, col));
    }
  }
}

double Exponentiate(std::span<double> row, double shift) {
  Vec totals = splat(0);
  double total = 0;
  for (size_t first = 0; first < row.size(); first += kLanes) {
    const std::span<double> part = row.subspan(first, std::min(kLanes, row.size() - first));
    const Vec x = part.size() == kLanes ? hn::Sub(load(part.data()), splat(shift)) : splat(NAN);
    // The vector exp gives 0 too early for results that are nearly subnormal, and drops a NaN.
    if (hn::AllTrue(kTag, hn::Or(hn::Gt(x, splat(-700)), hn::Lt(x, splat(-746))))) {
      const Vec weights = exp(Single{x}).hi;
      store(weights, part.data());
      totals = hn::Add(totals, weights);
    } else {
      for (double& score : part) total += score = std::exp(score - shift);
    }
  }
  return total + hn::GetLane(hn::SumOfLanes(kTag, totals));
}

void FoldScores(const Panel& scores, size_t keys, size_t cols, Scale given, const Panel& softmax,
                Write write) {
  (scores.lo != nullptr ? fold_scores_as<Pair> : fold_scores_as<Single>)(scores, keys, cols, given, softmax,
                                                                         write);
}

void InvertTotals(const Panel& softmax, size_t cols) {
  (softmax.lo != nullptr ? invert_totals_as<Pair> : invert_totals_as<Single>)(softmax, cols);
}

void ApplyFactor(const Panel& from, const Panel& to, size_t rows, size_t cols, const Panel& softmax) {
  (softmax.lo != nullptr ? apply_factor_as<Pair> : apply_factor_as<Single>)(from, to, rows, cols, softmax);
}

}  // namespace resampler::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace resampler::kernels {

HWY_EXPORT(Exponentiate);
HWY_EXPORT(FoldScores);
HWY_EXPORT(InvertTotals);
HWY_EXPORT(ApplyFactor);

void fold_scores(const Panel& scores, size_t keys, size_t cols, Scale scale, const Panel& softmax,
                 Write write) {
  HWY_DYNAMIC_DISPATCH(FoldScores)(scores, keys, cols, scale, softmax, write);
}

void invert_totals(const Panel& softmax, size_t cols) { HWY_DYNAMIC_DISPATCH(InvertTotals)(softmax, cols); }

void apply_factor(const Panel& from, const Panel& to, size_t rows, size_t cols, const Panel& softmax) {
  HWY_DYNAMIC_DISPATCH(ApplyFactor)(from, to, rows, cols, softmax);
}

}  // namespace resampler::kernels

double resampler::exponentiate(std::span<double> row, double shift) {
  using namespace kernels;
  return HWY_DYNAMIC_DISPATCH(Exponentiate)(row, shift);
}

void resampler::softmax(std::span<double> row, double least_shift, double epsilon) {
  const double total = epsilon + exponentiate(row, std::max(least_shift, std::ranges::max(row)));
  for (double& x : row) x /= total;
}
#endif
