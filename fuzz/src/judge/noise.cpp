#include "judge/noise.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <mutex>
#include <optional>

#include "resampler/execution.hpp"
#include "resampler/wide_vectors.hpp"

namespace resampler {
namespace {

/// Derived: truncation loses half an ulp on average, which is 0.72 unit roundoffs of a number
/// whose logarithm is evenly spread.
constexpr double kMeanTruncation = 0.72;

/// How many entries of each row are not zero. Adding a zero rounds nothing.
std::vector<double> counts_by_row(MatrixView m) {
  return collect(index_range(0, m.rows()), [&](size_t i) {
    return real(m.cols()) - static_cast<double>(std::ranges::count(m.row(i), 0.0));
  });
}

/// Some columns of the second factor, in each form that the noise needs.
struct Columns {
  Columns(const Noise& noise, const NoisyFactor& b, const ProductPart& part)
      : value(part.pack(b.value)), squares(value), counts(value.counts()) {
    if (b.sigma.data != nullptr) {
      sigma = part.pack(b.sigma);
    } else if (const Matrix error =
                   noise.conversion_error({value.entries().data(), 1, value.entries().size()});
               error.rows() > 0) {
      sigma = value.rewritten([&](auto /*from*/, auto to) { std::ranges::copy(error.cells(), to.begin()); });
    }
    if (sigma) variance.emplace(*sigma);
  }

  PackedFactor value;
  PackedSquares squares;
  std::vector<double> counts;
  std::optional<PackedFactor> sigma;
  std::optional<PackedSquares> variance;
};

/// A long sum can swell and then cancel, as over a ramp, so it is followed by quarters.
struct Course {
  Course(const Operand& a, const Columns& b)
      : sum(a.rows, b.counts.size()), peak(sum.rows(), sum.cols()), parts_squared(sum.rows(), sum.cols()) {
    const size_t parts = a.depth > 8 ? 4 : 1;
    for (size_t part = 0; part < parts; ++part) {
      const size_t first = a.depth * part / parts;
      const Matrix terms = b.value.times(a.take_depth(first, a.depth * (part + 1) / parts - first), first);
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

/// What a product's own roundings add, from the sums of its terms' squares. `noise` is a copy, so that the
/// compiler can keep it in registers.
Matrix own_variance(Noise noise, Matrix variance, std::span<const double> in_row,
                    std::span<const double> in_col, const Course& course, const Operand& start,
                    double operand_shrinkage) {
  const std::vector<double> zeros(variance.cols());
  // Rounding errs one way only on equal terms, which peak^2 / squares counts. Truncation always does.
  const double least_one_way = noise.dtype == Dtype::kFloat64 ? 0 : HUGE_VAL;
  for (size_t i = 0; i < variance.rows(); ++i) {
    const double* const starts = start.data == nullptr ? zeros.data() : start.take_rows(i, 1).data;
    const auto row = variance.row(i);
    const double terms_in_row = in_row[i];
    for (size_t j = 0; j < row.size(); ++j) {
      const double terms = std::min(terms_in_row, in_col[j]);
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

Noisy Noise::product(const Noisy& a, const NoisyFactor& b, const Matrix& start) const {
  const size_t rows = a.value.rows();
  Noisy result{Matrix::unset(rows, b.value.rows), Matrix::unset(rows, b.value.rows)};
  const double operand_shrinkage = a.shrinkage + b.shrinkage + shrinkage_of_product(0);
  std::mutex counting;
  double most_terms = 0;
  const auto multiply_part = [&](const ProductPart& part) {
    Columns columns(*this, b, part);
    part.for_each_tile([&](size_t first, size_t count) {
      checkpoint();
      const MatrixView values = MatrixView(a.value).some_rows(first, count);
      const std::vector<double> counts = counts_by_row(values);
      const Course course(Operand::of(values), columns);
      const Operand starts =
          start.rows() == 0
              ? Operand()
              : Operand::of(start).take_rows(first, count).take_depth(part.first_col, part.cols);
      Matrix variance = own_variance(*this, columns.squares.times_squares_of(values), counts, columns.counts,
                                     course, starts, operand_shrinkage);
      if (!a.is_exact()) {
        const MatrixView sigma = MatrixView(a.sigma).some_rows(first, count);
        add_inherited(variance, columns.squares.times_squares_of(sigma),
                      columns.value.times(Operand::of(sigma)));
      }
      if (columns.sigma && columns.variance) {
        add_inherited(variance, columns.variance->times_squares_of(values),
                      columns.sigma->times(Operand::of(values)));
      }
      for (double& x : variance.cells()) x = std::sqrt(x);
      paste(course.sum, result.value, first, part.first_col);
      paste(variance, result.sigma, first, part.first_col);
      const std::scoped_lock lock(counting);
      most_terms = std::max(most_terms, std::min(std::ranges::max(counts), std::ranges::max(columns.counts)));
    });
  };
  constexpr double kPasses = 4;  // Roughly.
  for_each_part(rows, b.value, b.sigma.data == nullptr && is_sparse(b.value), kPasses,
                [&](const ProductPart& part) { with_wide_vectors([&] { multiply_part(part); }); });
  result.shrinkage = a.shrinkage + b.shrinkage + shrinkage_of_product(most_terms);
  return result;
}

double truncated_to(Dtype dtype, double value) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  const int bits = traits(dtype).fraction_bits + 1;
  return std::ldexp(std::trunc(std::ldexp(fraction, bits)), exponent - bits);
}

}  // namespace resampler
