#include <bit>
#include <cstring>

#include "kernels/kernels.hpp"
#include "resampler/product.hpp"
#include "resampler/wide_vectors.hpp"

namespace resampler {
namespace {

/// Derived: with sizes from 2^-28 to 2^26, a product of two squares is a normal float, and so is a sum of
/// 2^21 of those.
constexpr int kLeastExponent = -28;
constexpr int kMostExponent = 25;
/// Arbitrary: up to this power of two either way, no product of squares leaves the range of a double.
constexpr int kFarthestExponent = 200;
constexpr size_t kLeastDepthForFloats = 32;  // Arbitrary.

/// The power of two that brings every number but 0 to such a size, if there is one.
std::optional<double> scale_for_floats(std::span<const double> numbers) {
  constexpr int kFractionBits = 20;  // In a double's upper half, which is enough to go by.
  std::uint32_t most = 0;
  std::uint32_t below_least = UINT32_MAX;
  for (const double x : numbers) {
    const auto size = static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(x) >> 32) & INT32_MAX;
    most = std::max(most, size);
    below_least = std::min(below_least, size - 1);
  }
  const int top = static_cast<int>(most >> kFractionBits) - 1023;
  const int bottom = static_cast<int>(below_least >> kFractionBits) - 1023;
  if (std::abs(top) > kFarthestExponent || top - bottom > kMostExponent - kLeastExponent) return std::nullopt;
  return std::ldexp(1.0, kMostExponent - top);
}

float scaled_square(double x, double scale) { return static_cast<float>(x * scale * (x * scale)); }

void write_squares(std::span<const double> from, std::span<double> to) {
  std::ranges::transform(from, to.begin(), [](double x) { return x * x; });
}

}  // namespace

PackedSquares::PackedSquares(const PackedFactor& b)
    : b_(b), stride_((kernels::ceil_div(b.rows_, 2 * PackedFactor::kLine) | 1) * PackedFactor::kLine) {
  const size_t depth = b.stride_ == 0 ? 0 : b.entries().size() / b.stride_;
  if (depth < kLeastDepthForFloats) return;
  with_wide_vectors([&] {
    scale_ = scale_for_floats(b.entries());
    if (!scale_) return;
    floats_.resize(depth * stride_ / PackedFactor::kLine);
    std::vector<float> line(2 * stride_);
    for (size_t k = 0; k < depth; ++k) {
      std::ranges::transform(b.entries().subspan(k * b.stride_, b.rows_), line.begin(),
                             [scale = *scale_](double x) { return scaled_square(x, scale); });
      std::memcpy(static_cast<void*>(&floats_[k * stride_ / PackedFactor::kLine]), line.data(),
                  stride_ * sizeof(double));
    }
  });
}

Matrix PackedSquares::times_squares_of(MatrixView a) {
  Matrix squares = Matrix::unset(a.rows(), a.cols());
  const auto scale = scale_ ? with_wide_vectors([&] { return scale_for_floats(a.cells()); }) : std::nullopt;
  if (!scale || !scale_) {
    with_wide_vectors([&] {
      if (!doubles_) doubles_ = b_.rewritten(write_squares);
      write_squares(a.cells(), squares.cells());
    });
    return doubles_.value().times(Operand::of(squares));
  }
  Matrix pairs = Matrix::unset(a.rows(), stride_);
  Matrix product = Matrix::unset(a.rows(), b_.rows_);
  with_wide_vectors([&, own = *scale, both = *scale * *scale_] {
    std::ranges::transform(a.cells(), squares.cells().begin(), [own](double x) {
      const std::uint64_t bits = std::bit_cast<std::uint32_t>(scaled_square(x, own));
      return std::bit_cast<double>(bits << 32 | bits);
    });
    kernels::multiply_floats(Operand::of(squares), {floats_[0].numbers.data(), nullptr, stride_},
                             {pairs.cells().data(), nullptr, stride_}, kernels::ceil_div(b_.rows_, 2));
    std::vector<float> line(b_.rows_);
    for (size_t row = 0; row < a.rows(); ++row) {
      std::memcpy(line.data(), pairs.row(row).data(), line.size() * sizeof(float));
      std::ranges::transform(line, product.row(row).begin(),
                             [undo = 1 / (both * both)](double x) { return x * undo; });
    }
  });
  return product;
}

}  // namespace resampler
