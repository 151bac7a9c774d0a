#include "judge/noise.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "resampler/fast.hpp"
#include "resampler/wide_vectors.hpp"

namespace resampler {
namespace {

/// Derived: truncation loses half an ulp on average, which is 0.72 unit roundoffs of a number
/// whose logarithm is evenly spread.
constexpr double kMeanTruncation = 0.72;

/// A factor's squares, and how many of each row's and each column's entries are not zero. Adding a zero
/// rounds nothing.
struct Squares {
  explicit Squares(MatrixView m) : entries(copy_of(m)), in_row(m.rows()), in_col(m.cols()) {
    for (size_t i = 0; i < m.rows(); ++i) {
      const auto row = entries.row(i);
      for (size_t j = 0; j < row.size(); ++j) {
        in_col[j] += row[j] != 0 ? 1 : 0;
        row[j] *= row[j];
      }
      in_row[i] = real(row.size()) - static_cast<double>(std::ranges::count(m.row(i), 0.0));
    }
  }

  Matrix entries;
  std::vector<double> in_row, in_col;
};

Matrix squared(Matrix m) {
  for (double& x : m.cells()) x *= x;
  return m;
}

/// A long sum can swell and then cancel, as over a ramp, so it is followed by quarters.
struct Course {
  Course(const Matrix& a, MatrixView b)
      : sum(a.rows(), b.cols()), peak(a.rows(), b.cols()), parts_squared(a.rows(), b.cols()) {
    const size_t parts = a.cols() > 8 ? 4 : 1;
    for (size_t part = 0; part < parts; ++part) {
      const Matrix terms = partial_product(a, b, a.cols() * part / parts, a.cols() * (part + 1) / parts);
      for (size_t i = 0; i < sum.cells().size(); ++i) {
        sum.cells()[i] += terms.cells()[i];
        peak.cells()[i] = std::max(peak.cells()[i], std::abs(sum.cells()[i]));
        parts_squared.cells()[i] += parts > 1 ? square(terms.cells()[i]) : 0;
      }
    }
  }

  Matrix sum;
  Matrix peak;           ///< The largest size on the way.
  Matrix parts_squared;  ///< The sum of the quarters' squares.
};

/// What a product's own roundings add. `noise` is a copy, so that the compiler can keep it in registers.
Matrix own_variance(Noise noise, const Squares& a, const Squares& b, const Course& course,
                    const Matrix& start, double operand_shrinkage) {
  Matrix variance = matrix_product(a.entries, b.entries);
  const std::vector<double> zeros(variance.cols());
  // Rounding errs one way only on equal terms, which peak^2 / squares counts. Truncation always does.
  const double least_one_way = noise.dtype == Dtype::kFloat64 ? 0 : HUGE_VAL;
  for (size_t i = 0; i < variance.rows(); ++i) {
    const std::span<const double> starts = start.cells().empty() ? zeros : start.row(i);
    const auto row = variance.row(i);
    const double terms_in_row = a.in_row[i];
    for (size_t j = 0; j < row.size(); ++j) {
      const double terms = std::min(terms_in_row, b.in_col[j]);
      const double squares = row[j];
      const double peak = course.peak(i, j);
      const double running = peak + std::abs(starts[j]);
      // The result, and the partial sums of a split product, may be stored.
      const double stored =
          square(noise.unit) * (square(peak) + std::max(squares, course.parts_squared(i, j)));
      const double rounded_steps = terms * square(noise.sum_unit) * (square(running) + squares);
      const double one_way_steps =
          std::min(terms, std::max(least_one_way, square(peak) / std::max(squares, DBL_MIN)));
      const double one_way =
          square(kOneWayShare * one_way_steps * noise.sum_unit) * (square(running) + squares);
      const double shrunk = square(operand_shrinkage * course.sum(i, j) / 2);
      row[j] = stored + rounded_steps + one_way + shrunk + square(noise.floor);
    }
  }
  return variance;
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
      output_type(dtype == Dtype::kTf32 ? Dtype::kFloat32 : dtype),
      // Tuned on the scorecard's correct implementations. The wide types can afford more margin: their
      // nearest mistakes are thousands of times their noise.
      sigmas(dtype == Dtype::kFloat64   ? 8
             : dtype == Dtype::kFloat32 ? 5
                                        : 3),
      // TF32's operands may be truncated, which loses up to a whole ulp.
      unit(traits(dtype).unit_roundoff() * (dtype == Dtype::kTf32 ? 2 : 1)),
      sum_unit(std::min(unit, traits(Dtype::kFloat32).unit_roundoff())),
      // Hardware keeps float16's subnormals but often flushes the others'. 1e-60 keeps variances in range.
      floor(std::max(1e-60, traits(dtype).smallest_normal() * (dtype == Dtype::kFloat16 ? unit : 1))) {}

Matrix Noise::conversion_error(MatrixView input) const {
  if (holds(dtype, input.cells())) return {};
  Matrix error = copy_of(input);
  round_to(dtype, error.cells());
  std::ranges::transform(error.cells(), input.cells(), error.cells().begin(), [&](double rounded, double x) {
    return std::abs((dtype == Dtype::kTf32 ? truncated_to(dtype, x) : rounded) - x);
  });
  return error;
}

// Tensor cores truncate their float32 sums, and both TF32 operands. Float64 is rounded everywhere.
double Noise::shrinkage_of_product(double terms) const {
  if (dtype == Dtype::kFloat64) return 0;
  const double operands = dtype == Dtype::kTf32 ? 2 * traits(dtype).unit_roundoff() : 0;
  return kMeanTruncation * (operands + terms * sum_unit / 2);  // On its way a sum has half its final size.
}

Noisy Noise::product(const Noisy& a, MatrixView b, const Matrix& b_sigma, double b_shrinkage,
                     const Matrix& start) const {
  return with_wide_vectors([&]() -> Noisy {
    const Squares a_squares(a.value);
    const Squares b_squares(b);
    Course course(a.value, b);
    const double operand_shrinkage = a.shrinkage + b_shrinkage + shrinkage_of_product(0);
    Matrix variance = own_variance(*this, a_squares, b_squares, course, start, operand_shrinkage);
    if (!a.is_exact()) {
      add_inherited(variance, matrix_product(squared(a.sigma), b_squares.entries),
                    matrix_product(a.sigma, b));
    }
    if (!b_sigma.cells().empty()) {
      add_inherited(variance, matrix_product(a_squares.entries, squared(b_sigma)),
                    matrix_product(a.value, b_sigma));
    }
    for (double& x : variance.cells()) x = std::sqrt(x);
    const double most_terms = variance.cells().empty() ? 0
                                                       : std::min(std::ranges::max(a_squares.in_row),
                                                                  std::ranges::max(b_squares.in_col));
    return {std::move(course.sum), std::move(variance),
            a.shrinkage + b_shrinkage + shrinkage_of_product(most_terms)};
  });
}

double truncated_to(Dtype dtype, double value) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  const int bits = traits(dtype).fraction_bits + 1;
  return std::ldexp(std::trunc(std::ldexp(fraction, bits)), exponent - bits);
}

}  // namespace resampler
