#include "judge/noise.hpp"

#include <algorithm>
#include <cmath>

#include "resampler/fast.hpp"

namespace resampler {
namespace {

double square(double x) { return x * x; }
Matrix squared(const Matrix& m) {
  return entrywise([](double x) { return x * x; }, m);
}

/// A long sum can swell and then cancel, as over a ramp, so follow it by quarters. `peak` gets the largest
/// size that each entry has on the way.
Matrix product_with_peak(const Matrix& a, const Matrix& b, Matrix& peak) {
  const size_t parts = a.cols() > 8 ? 4 : 1;
  Matrix sum(a.rows(), b.cols());
  peak = sum;
  for (size_t part = 0; part < parts; ++part) {
    const size_t first = a.cols() * part / parts;
    const size_t count = a.cols() * (part + 1) / parts - first;
    const Matrix terms =
        matrix_product(column_range(a, first, count), {b.cells().data() + first * b.cols(), count, b.cols()});
    for (size_t i = 0; i < sum.cells().size(); ++i) {
      sum.cells()[i] += terms.cells()[i];
      peak.cells()[i] = std::max(peak.cells()[i], std::abs(sum.cells()[i]));
    }
  }
  return sum;
}

/// Errors in a factor add in quadrature if independent, and plainly if alike, as in a constant matrix.
void add_inherited(Matrix& variance, const Matrix& independent, const Matrix& alike) {
  for (size_t i = 0; i < variance.cells().size(); ++i) {
    variance.cells()[i] += std::max(independent.cells()[i], square(alike.cells()[i] / 2));
  }
}

}  // namespace

Noise::Noise(Dtype dtype)
    : dtype(dtype),
      // The wide types can afford more margin: their nearest mistakes are thousands of times their noise.
      sigmas(dtype == Dtype::kFloat64   ? 8
             : dtype == Dtype::kFloat32 ? 5
                                        : 3),
      unit(traits(dtype).unit_roundoff()),
      sum_unit(std::min(unit, traits(Dtype::kFloat32).unit_roundoff())),
      // Hardware keeps float16's subnormals but often flushes the others'. 1e-60 keeps variances in range.
      floor(std::max(1e-60, traits(dtype).smallest_normal() * (dtype == Dtype::kFloat16 ? unit : 1))) {}

Matrix Noise::conversion_error(const Matrix& input) const {
  if (dtype == Dtype::kFloat64) return {};
  Matrix error = input;
  round_to(dtype, error.cells());
  if (error == input) return {};
  std::ranges::transform(error.cells(), input.cells(), error.cells().begin(),
                         [](double rounded, double x) { return std::abs(rounded - x); });
  return error;
}

Noisy Noise::product(const Noisy& a, const Matrix& b, const Matrix& b_sigma) const {
  const auto terms = static_cast<double>(b.rows());
  const Matrix a_squared = squared(a.value);
  const Matrix b_squared = squared(b);
  Matrix peak;
  Matrix value = product_with_peak(a.value, b, peak);
  const auto own_variance = [&](double size, double squares) {
    // Equal terms are all rounded the same way; size^2 / squares counts them.
    const double equal_terms = squares > 0 ? std::min(terms, square(size) / squares) : 0;
    return (square(unit) + terms * square(sum_unit)) * (square(size) + squares) +
           square(equal_terms * sum_unit * size / 4) + square(floor);
  };
  Matrix variance = entrywise(own_variance, peak, matrix_product(a_squared, b_squared));
  if (!a.is_exact()) {
    add_inherited(variance, matrix_product(squared(a.sigma), b_squared), matrix_product(a.sigma, b));
  }
  if (!b_sigma.cells().empty()) {
    add_inherited(variance, matrix_product(a_squared, squared(b_sigma)), matrix_product(a.value, b_sigma));
  }
  for (double& x : variance.cells()) x = std::sqrt(x);
  return {std::move(value), std::move(variance)};
}

}  // namespace resampler
