// Matrix products on the fast engine's kernel, for the judge and for exact arithmetic. A term with a factor
// of exactly 0 may be left out, even if its other factor is not finite.
#pragma once

#include <array>
#include <functional>
#include <optional>

#include "resampler/matrix.hpp"

namespace resampler {

/// A factor where it lies: a rectangle of a matrix or of its transpose. A product sums along the depth. One
/// of the two steps is 1.
struct Operand {
  const double* data = nullptr;
  size_t rows = 0, depth = 0;
  size_t row_step = 0, depth_step = 0;

  static Operand of(MatrixView m) { return {m.cells().data(), m.rows(), m.cols(), m.cols(), 1}; }
  double operator()(size_t row, size_t k) const { return data[row * row_step + k * depth_step]; }
  Operand transposed() const { return {data, depth, rows, depth_step, row_step}; }
  Operand take_rows(size_t first, size_t count) const {
    return {data + first * row_step, count, depth, row_step, depth_step};
  }
  Operand take_depth(size_t first, size_t count) const {
    return transposed().take_rows(first, count).transposed();
  }
};

/// a b, where a has as many columns as b has rows.
Matrix matrix_product(MatrixView a, MatrixView b);
/// Entry (i, j) is row i of a times row j of b.
Matrix dot_products(const Operand& a, const Operand& b);

/// The second factor of `dot_products`, copied into the form that the kernel reads, to be used many times.
class PackedFactor {
 public:
  /// A sparse one keeps only a list of its entries that are not 0.
  PackedFactor(const Operand& b, bool is_sparse);

  /// A factor like this one, whose entries are given by `write(old, new)`. It must leave a 0 as it is.
  template <class F>
  PackedFactor rewritten(F write) const {
    PackedFactor other(*this, lines_.size());
    write(entries(), std::span(other.start(), entries().size()));
    return other;
  }
  /// In no stated order, and with zeros among them.
  std::span<const double> entries() const { return {start(), lines_.size() * kLine}; }
  /// How many entries of each row are not 0.
  std::vector<double> counts() const;

  /// With only the terms from `first` to `first + a.depth`, to which a's depth belongs.
  Matrix times(const Operand& a, size_t first = 0) const;

 private:
  friend class PackedSquares;

  static constexpr size_t kLine = 8;
  struct alignas(kLine * sizeof(double)) Line {
    std::array<double, kLine> numbers;
  };
  struct Place {
    size_t k, row;
  };

  PackedFactor(const PackedFactor& like, size_t lines)
      : rows_(like.rows_), stride_(like.stride_), places_(like.places_), lines_(lines) {}
  double* start() const { return reinterpret_cast<double*>(const_cast<Line*>(lines_.data())); }

  size_t rows_;
  size_t stride_ = 0;          // From one depth to the next; 0 if it is sparse.
  std::vector<Place> places_;  // Of a sparse one's entries, by depth.
  std::vector<Line, LeavesUnset<Line>> lines_;
};

/// The squares of a factor's entries, for one thread. It refers to the factor.
class PackedSquares {
 public:
  explicit PackedSquares(const PackedFactor& b);

  /// Their product with the squares of a's entries, to within a thousandth: float32 is twice as fast, and is
  /// used unless the sizes in a factor are too far apart for it.
  Matrix times_squares_of(MatrixView a);

 private:
  const PackedFactor& b_;
  std::optional<double> scale_;  // Of b's entries, if there are floats.
  size_t stride_;                // Of the floats, in doubles.
  std::vector<PackedFactor::Line, LeavesUnset<PackedFactor::Line>> floats_;
  std::optional<PackedFactor> doubles_;  // Made when first needed.
};

/// What one thread does of a product: some columns of the result, for which it packs the second factor once,
/// and of those some rows, in tiles that stay in the cache.
struct ProductPart {
  size_t first_col, cols;
  size_t first_row, end_row, tile_rows;
  bool is_sparse;

  PackedFactor pack(const Operand& b) const { return {b.take_rows(first_col, cols), is_sparse}; }
  /// Calls `use(first row, count)`.
  template <class F>
  void for_each_tile(F use) const {
    for (size_t row = first_row; row < end_row; row += tile_rows)
      use(row, std::min(tile_rows, end_row - row));
  }
};

/// Whether b is large and nearly all zeros, as an identity or a generated weight is.
bool is_sparse(const Operand& b);

/// Shares out `passes` products of so many rows with b among threads.
void for_each_part(size_t rows, const Operand& b, bool is_sparse, double passes,
                   const std::function<void(const ProductPart&)>& use);

}  // namespace resampler
