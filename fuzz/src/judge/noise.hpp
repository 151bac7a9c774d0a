#pragma once

#include <cmath>

#include "resampler/dtype.hpp"
#include "resampler/product.hpp"

namespace resampler {

/// The library's exp is slow to give 0.
inline double exp_or_zero(double x) { return x < -746 ? 0 : std::exp(x); }

/// Derived: n steps that all err one way, each by at most u of a sum that grows evenly to r, lose n u r / 2.
/// Half of that as the noise puts it inside every allowance, which is at least 3 sigma.
inline constexpr double kOneWayShare = 1.0 / 4;

inline double square(double x) { return x * x; }

/// Values, and the scale of the rounding error that a correct implementation has in each. No sigma means
/// none.
struct Noisy {
  Matrix value;
  Matrix sigma = {};
  /// The share by which truncation can shrink all the entries together. Unlike noise, it does not average
  /// out.
  double shrinkage = 0;

  bool is_exact() const { return sigma.cells().empty(); }
  /// Moves the entries about, with their noise.
  template <class F>
  Noisy rearranged(const F& f) const {
    return {f(value), is_exact() ? Matrix() : f(sigma), shrinkage};
  }
};

/// The second factor of a product, where it lies, with a row for each column of the result.
struct NoisyFactor {
  Operand value;
  Operand sigma = {};  ///< Without one it is an input, whose only error is that of converting it to the type.
  double shrinkage = 0;

  NoisyFactor transposed() const { return {value.transposed(), sigma.transposed(), shrinkage}; }
};

/// How rounding errors arise and spread when results are stored in a type and summed in float32 or wider.
/// This is a policy, tested on real implementations; it is not the proven bound.
struct Noise {
  explicit Noise(Dtype dtype);

  /// What converting an input to the type changes: nothing, if the type holds it.
  Matrix conversion_error(MatrixView input) const;

  /// The stored `dot_products`. Their sums may run larger by `start`, which is not part of the result, as
  /// when they start from the residual.
  Noisy product(const Noisy& a, const NoisyFactor& b, const Matrix& start = {}) const;

  /// Whether intermediates are stored in a narrower type than they are summed in.
  bool is_narrow() const { return unit > sum_unit; }

  double output_unit() const { return traits(output_type).unit_roundoff(); }
  /// What a product with sums of so many terms adds to its factors' shrinkage.
  double shrinkage_of_product(double terms) const;

  Dtype dtype;
  Dtype output_type;  ///< In which the residual is added.
  double sigmas;      ///< An allowance is this many times the noise.
  double unit;        ///< Of the stored type.
  double sum_unit;    ///< Of the accumulator.
  double floor;       ///< What underflow can lose.
};

/// Towards zero, as tensor cores take their operands.
double truncated_to(Dtype dtype, double value);

}  // namespace resampler
