#pragma once

#include "resampler/dtype.hpp"

namespace resampler {

/// Values, and the scale of the rounding error that a correct implementation has in each. No sigma means
/// none.
struct Noisy {
  Matrix value;
  Matrix sigma = {};

  bool is_exact() const { return sigma.cells().empty(); }
  /// Moves the entries about, with their noise.
  template <class F>
  Noisy rearranged(F f) const {
    return {f(value), is_exact() ? Matrix() : f(sigma)};
  }
};

/// How rounding errors arise and spread when results are stored in a type and summed in float32 or wider.
/// This is a policy, tested on real implementations; it is not the proven bound.
struct Noise {
  explicit Noise(Dtype dtype);

  /// What converting an input to the type changes: nothing, if the type holds it.
  Matrix conversion_error(const Matrix& input) const;

  /// The stored product a b, where b has noise `b_sigma`, or none if that is empty.
  Noisy product(const Noisy& a, const Matrix& b, const Matrix& b_sigma) const;

  Dtype dtype;
  double sigmas;    ///< An allowance is this many times the noise.
  double unit;      ///< Of the stored type.
  double sum_unit;  ///< Of the accumulator.
  double floor;     ///< What underflow can lose.
};

}  // namespace resampler
