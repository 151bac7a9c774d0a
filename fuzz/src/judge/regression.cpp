#include "judge/regression.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace resampler {
namespace {

void subtract(Matrix& from, double share, const Matrix& direction) {
  for (size_t i = 0; i < from.cells().size(); ++i) from.cells()[i] -= share * direction.cells()[i];
}

double sum_of_squares(const std::vector<double>& xs) {
  return std::inner_product(xs.begin(), xs.end(), xs.begin(), 0.0);
}

}  // namespace

double weighted_dot(const Matrix& weights, const Matrix& a, const Matrix& b) {
  double sum = 0;
  for (size_t i = 0; i < a.cells().size(); ++i) sum += weights.cells()[i] * a.cells()[i] * b.cells()[i];
  return sum;
}

Regression::Regression(const Matrix& weights, Matrix direction, const std::vector<const Matrix*>& beside)
    : weights_(weights) {
  constexpr double kDependent = 1e-20;  // Arbitrary: far above the square of double's rounding errors.
  for (const Matrix* other : beside) {
    Matrix rest = unexplained(*other);
    const double squared = weighted_dot(weights, rest, rest);
    if (!(squared > kDependent * weighted_dot(weights, *other, *other))) continue;
    for (double& x : rest.cells()) x /= std::sqrt(squared);
    basis_.push_back(std::move(rest));
  }
  direction_ = unexplained(std::move(direction));
  squared_length_ = weighted_dot(weights, direction_, direction_);
}

Matrix Regression::unexplained(Matrix m) const {
  for (const Matrix& unit : basis_) subtract(m, weighted_dot(weights_, m, unit), unit);
  return m;
}

double Regression::coefficient(const Matrix& errors) const {
  return weighted_dot(weights_, errors, direction_) / squared_length_;
}

Matrix Regression::residuals(const Matrix& errors) const {
  Matrix rest = unexplained(errors);
  subtract(rest, coefficient(errors), direction_);
  return rest;
}

double Regression::standard_error(const Matrix& errors) const {
  const Matrix rest = residuals(errors);
  std::vector<double> rows(rest.rows());
  std::vector<double> cols(rest.cols());
  double entries = 0;
  for (size_t i = 0; i < rest.rows(); ++i) {
    for (size_t j = 0; j < rest.cols(); ++j) {
      const double pull = weights_(i, j) * direction_(i, j) * rest(i, j);
      rows[i] += pull;
      cols[j] += pull;
      entries += pull * pull;
    }
  }
  return std::sqrt(std::max({sum_of_squares(rows), sum_of_squares(cols), entries})) / squared_length_;
}

}  // namespace resampler
