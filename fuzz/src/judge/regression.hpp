#pragma once

#include <vector>

#include "resampler/matrix.hpp"

namespace resampler {

/// The sum of weight x a x b over the entries.
double weighted_dot(const Matrix& weights, const Matrix& a, const Matrix& b);

/// Weighted least squares of errors on one direction, beside others whose share is of no interest.
class Regression {
 public:
  /// It refers to `weights`.
  Regression(const Matrix& weights, Matrix direction, const std::vector<const Matrix*>& beside);

  /// What the other directions leave of `m`.
  Matrix unexplained(Matrix m) const;
  /// The squared length of what they leave of the direction.
  double squared_length() const { return squared_length_; }

  double coefficient(const Matrix& errors) const;
  /// What is left of the errors once every direction has its share.
  Matrix residuals(const Matrix& errors) const;
  /// Of the coefficient. Errors are correlated along rows and along columns, so it is the largest of the
  /// estimates that take rows, columns and single entries as independent.
  double standard_error(const Matrix& errors) const;

 private:
  const Matrix& weights_;
  std::vector<Matrix> basis_;  // Orthonormal.
  Matrix direction_;
  double squared_length_ = 0;
};

}  // namespace resampler
