#pragma once

#include "judge/noise.hpp"

namespace resampler {

/// What a norm does to the noise of a row, and what its own steps add. Every step may be stored in the type,
/// but the variance is that of the centred row: E[x^2] - mean^2 is not covered.
class NormNoise {
 public:
  NormNoise(const Noise& noise, MatrixView weight, MatrixView bias, const Spec& spec);

  /// `normalised` is (x - mean) gain. `sigma` holds the noise of x, and gets that of the norm's result.
  void carry(std::span<const double> normalised, double mean, double gain, std::span<double> sigma) const;

  /// The share by which an error in the gain can move a whole row.
  double shrinkage() const;

 private:
  const Noise& noise_;
  MatrixView weight_, bias_;
  Matrix weight_error_, bias_error_;
  bool centres_;
  double sum_error_;  // Relative, of a sum of like terms along the row.
};

}  // namespace resampler
