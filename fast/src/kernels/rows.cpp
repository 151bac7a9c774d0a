#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/numbers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace resampler::kernels::HWY_NAMESPACE {

/// The sum of term(0), term(1), ..., with an error that does not grow with their count. See docs/proof.md.
template <class Number, class Term>
HWY_INLINE Number careful_sum(size_t count, Term term) {
  constexpr size_t kRun = 8;
  Pair total = Pair::from(splat(0));
  for (size_t first = 0; first < count; first += kRun) {
    Number run = term(first);
    for (size_t i = first + 1; i < std::min(count, first + kRun); ++i) run = run + term(i);
    total = total + Pair::from(run);
  }
  return Number::from(total);
}

template <class Number>
struct Entries {
  Panel x;
  HWY_INLINE Number operator()(size_t row) const { return Number::read(x.at(row, 0)); }
};

/// Leaves each entry centred.
template <class Number>
struct CentredSquares {
  Panel x;
  Number minus_mean;
  HWY_INLINE Number operator()(size_t row) const {
    const Number centred = Number::read(x.at(row, 0)) + minus_mean;
    centred.write(x.at(row, 0));
    return centred * centred;
  }
};

/// What centres the first `size` rows of x; `share` is 1 / size.
template <class Number>
HWY_INLINE Number minus_mean_of(Panel x, size_t size, Number share) {
  return careful_sum<Number>(size, Entries<Number>{x}) * share * Number::from(splat(-1));
}

template <class Number>
Spread normalise_as(Panel all, size_t cols, const NormStep& norm, double* all_gains) {
  const size_t size = norm.weight.cols();
  const Number share = reciprocal(Number::from(splat(real(size))));
  const double* weights = norm.weight.cells().data();
  const double* biases = norm.bias.cells().empty() ? nullptr : norm.bias.cells().data();
  Spread spread;
  for (size_t col = 0; col < cols; col += kLanes) {
    const Panel x = all.at(0, col);
    const Number minus_mean = norm.centres ? minus_mean_of(x, size, share) : Number::from(splat(0));
    const Number variance = careful_sum<Number>(size, CentredSquares<Number>{x, minus_mean}) * share +
                            Number::from(splat(norm.eps));
    // An infinite variance would give a gain of 0 and hide the overflow: v - v is 0 or NaN.
    const Number gain = inverse_sqrt(variance) + Number::from(hn::Sub(variance.hi, variance.hi));
    for (size_t row = 0; row < size; ++row) {
      const Number scaled = Number::read(x.at(row, 0)) * gain * Number::from(splat(weights[row]));
      (biases != nullptr ? scaled + Number::from(splat(biases[row])) : scaled).write(x.at(row, 0));
    }
    std::array<double, kLanes> gains{};
    std::array<double, kLanes> means{};
    store(gain.hi, gains.data());
    store(minus_mean.hi, means.data());
    for (size_t lane = 0; lane < std::min(kLanes, cols - col); ++lane) {
      if (all_gains != nullptr) all_gains[col + lane] = gains[lane];
      const bool is_in_range = gains[lane] > 0x1p-250 && gains[lane] < 0x1p250;
      spread.include(is_in_range ? Spread{gains[lane], std::abs(means[lane]) * gains[lane]}
                                 : Spread{HUGE_VAL, HUGE_VAL});
    }
  }
  return spread;
}

template <class Number>
void add_bias_as(Panel x, size_t cols, std::span<const double> bias) {
  for (size_t row = 0; row < bias.size(); ++row) {
    for (size_t col = 0; col < cols; col += kLanes) {
      (Number::read(x.at(row, col)) + Number::from(splat(bias[row]))).write(x.at(row, col));
    }
  }
}

template <class Number>
void add_into_as(Panel from, Panel to, size_t rows, size_t cols) {
  for (size_t row = 0; row < rows; ++row) {
    for (size_t col = 0; col < cols; col += kLanes) {
      (Number::read(from.at(row, col)) + Number::read(to.at(row, col))).write(to.at(row, col));
    }
  }
}

Spread Normalise(const Panel& x, size_t cols, const NormStep& norm, double* gains) {
  return (x.lo != nullptr ? normalise_as<Pair> : normalise_as<Single>)(x, cols, norm, gains);
}

void WeighAndCentre(const Panel& all, size_t cols, const NormStep& norm) {
  const size_t size = norm.weight.cols();
  for (size_t col = 0; col < cols; col += kLanes) {
    const Panel x = all.at(0, col);
    for (size_t row = 0; row < size; ++row)
      (Pair::read(x.at(row, 0)) * Pair::from(splat(norm.weight(0, row)))).write(x.at(row, 0));
    if (!norm.centres) continue;
    const Pair minus_mean = minus_mean_of(x, size, reciprocal(Pair::from(splat(real(size)))));
    for (size_t row = 0; row < size; ++row) (Pair::read(x.at(row, 0)) + minus_mean).write(x.at(row, 0));
  }
}

void ShiftAndScale(const Panel& x, size_t rows, size_t cols, const Panel& shifts, const Panel& gains) {
  for (size_t row = 0; row < rows; ++row) {
    for (size_t col = 0; col < cols; col += kLanes) {
      const Pair shifted = Pair::read(x.at(row, col)) + Pair::read(shifts.at(0, col));
      (shifted * Pair::from(Single::read(gains.at(row, col)))).write(x.at(row, col));
    }
  }
}

void AddBias(const Panel& x, size_t cols, std::span<const double> bias) {
  (x.lo != nullptr ? add_bias_as<Pair> : add_bias_as<Single>)(x, cols, bias);
}

void AddInto(const Panel& from, const Panel& to, size_t rows, size_t cols) {
  (to.lo != nullptr ? add_into_as<Pair> : add_into_as<Single>)(from, to, rows, cols);
}

}  // namespace resampler::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace resampler::kernels {

HWY_EXPORT(Normalise);
HWY_EXPORT(WeighAndCentre);
HWY_EXPORT(ShiftAndScale);
HWY_EXPORT(AddBias);
HWY_EXPORT(AddInto);

Spread normalise(const Panel& x, size_t cols, const NormStep& norm, double* gains) {
  return norm.weight.cols() == 0 ? Spread{} : HWY_DYNAMIC_DISPATCH(Normalise)(x, cols, norm, gains);
}

void weigh_and_centre(const Panel& x, size_t cols, const NormStep& norm) {
  HWY_DYNAMIC_DISPATCH(WeighAndCentre)(x, cols, norm);
}

void shift_and_scale(const Panel& x, size_t rows, size_t cols, const Panel& shifts, const Panel& gains) {
  HWY_DYNAMIC_DISPATCH(ShiftAndScale)(x, rows, cols, shifts, gains);
}

void add_bias(const Panel& x, size_t cols, std::span<const double> bias) {
  if (!bias.empty()) HWY_DYNAMIC_DISPATCH(AddBias)(x, cols, bias);
}

void add_into(const Panel& from, const Panel& to, size_t rows, size_t cols) {
  HWY_DYNAMIC_DISPATCH(AddInto)(from, to, rows, cols);
}

}  // namespace resampler::kernels
#endif
