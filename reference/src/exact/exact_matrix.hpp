#pragma once

#include "exact/integer.hpp"
#include "exact/scattered.hpp"
#include "resampler/exact.hpp"

namespace resampler::exact {

/// A matrix of dyadic rationals, as planes of small digits. The product of two planes is exact in double
/// arithmetic, so exact products run at the speed of a few ordinary ones.
class ExactMatrix {
 public:
  static constexpr size_t kMostDepth = 1 << 15;

  ExactMatrix() = default;
  explicit ExactMatrix(MatrixView finite);

  /// The depth may be up to kMostDepth, or 2^19 times that if one factor is all ones.
  ExactMatrix times(const ExactMatrix& right, Product product) const;
  ExactMatrix times(double factor) const;
  /// Column j is added into column places[j] of a matrix of zeros that has `cols` columns.
  ExactMatrix with_columns_at(std::span<const size_t> places, size_t cols) const;

  /// Every entry is a multiple of 2^exponent.
  int exponent() const { return exponent_; }
  size_t planes() const { return planes_.size(); }
  /// In units of 2^unit, where unit <= exponent().
  Integer at(size_t row, size_t col, int unit) const;
  std::vector<Integer> row(size_t index, int unit) const;
  bool is_constant(size_t row) const;
  /// For each column, the first that equals it.
  std::vector<size_t> first_equal_columns() const;
  /// Every entry is less than 2^this in size.
  int ceiling() const;
  /// The entries times 2^shift, each within 4 unit roundoffs plus 2^-1000, or not finite.
  Matrix rounded(int shift) const;

 private:
  ExactMatrix(size_t rows, size_t cols, int exponent, PlaneSums sums);
  ExactMatrix reshaped(size_t rows, size_t cols) const;

  size_t rows_ = 0, cols_ = 0;
  int exponent_ = 0;
  std::vector<Matrix> planes_;  // The lowest digits first. A plane of zeros is left empty.
};

}  // namespace resampler::exact
