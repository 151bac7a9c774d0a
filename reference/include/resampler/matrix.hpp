#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "resampler/error.hpp"

namespace resampler {

using std::size_t;

/// A count, for use in a formula.
constexpr double real(size_t count) { return static_cast<double>(count); }

/// Asks the system to back a large block with huge pages, which spares nearly all of its page faults.
void prefer_huge_pages(void* block, size_t bytes);

/// Lets a vector of numbers grow without being filled with zeros.
template <class T>
struct LeavesUnset {
  using value_type = T;
  bool operator==(const LeavesUnset&) const = default;

  T* allocate(size_t count) {
    constexpr size_t kLargeBytes = 4 << 20;  // Derived: the least that surely holds a page of 2 MiB.
    T* const block = std::allocator<T>().allocate(count);
    if (count * sizeof(T) >= kLargeBytes) prefer_huge_pages(block, count * sizeof(T));
    return block;
  }
  void deallocate(T* block, size_t count) { std::allocator<T>().deallocate(block, count); }
  template <class U>
  void construct(U* place) {
    ::new (static_cast<void*>(place)) U;
  }
};

/// An owning row-major table.
template <class T>
class Grid {
 public:
  Grid() = default;
  Grid(size_t rows, size_t cols, const T& fill = T{}) : rows_(rows), cols_(cols), cells_(rows * cols, fill) {}
  Grid(size_t rows, size_t cols, const std::vector<T>& cells)
      : rows_(rows), cols_(cols), cells_(cells.begin(), cells.end()) {
    if (cells_.size() != rows * cols) throw InputError("a matrix needs rows x columns entries");
  }
  Grid(std::initializer_list<std::initializer_list<T>> rows)
      : rows_(rows.size()), cols_(rows_ == 0 ? 0 : rows.begin()->size()) {
    for (const auto& row : rows) {
      if (row.size() != cols_) throw InputError("the rows of a matrix must have one length");
      cells_.append_range(row);
    }
  }

  /// For a caller that then writes every entry.
  static Grid unset(size_t rows, size_t cols) {
    Grid grid(0, cols);
    grid.rows_ = rows;
    grid.cells_.resize(rows * cols);
    return grid;
  }

  size_t rows() const { return rows_; }
  size_t cols() const { return cols_; }
  T& operator()(size_t row, size_t col) { return cells_[row * cols_ + col]; }
  const T& operator()(size_t row, size_t col) const { return cells_[row * cols_ + col]; }
  std::span<T> row(size_t index) { return cells().subspan(index * cols_, cols_); }
  std::span<const T> row(size_t index) const { return cells().subspan(index * cols_, cols_); }
  std::span<T> cells() { return cells_; }
  std::span<const T> cells() const { return cells_; }
  bool operator==(const Grid&) const = default;

 private:
  size_t rows_ = 0;
  size_t cols_ = 0;
  std::vector<T, LeavesUnset<T>> cells_;
};

using Matrix = Grid<double>;

/// Row-major doubles that someone else owns.
class MatrixView {
 public:
  MatrixView() = default;
  MatrixView(const double* data, size_t rows, size_t cols) : data_(data), rows_(rows), cols_(cols) {}
  MatrixView(const Matrix& matrix) : MatrixView(matrix.cells().data(), matrix.rows(), matrix.cols()) {}

  size_t rows() const { return rows_; }
  size_t cols() const { return cols_; }
  double operator()(size_t row, size_t col) const { return data_[row * cols_ + col]; }
  std::span<const double> row(size_t index) const { return {data_ + index * cols_, cols_}; }
  std::span<const double> cells() const { return {data_, rows_ * cols_}; }
  MatrixView some_rows(size_t first, size_t count) const { return {data_ + first * cols_, count, cols_}; }

 private:
  const double* data_ = nullptr;
  size_t rows_ = 0;
  size_t cols_ = 0;
};

inline Matrix copy_of(MatrixView view) {
  Matrix copy = Matrix::unset(view.rows(), view.cols());
  std::ranges::copy(view.cells(), copy.cells().begin());
  return copy;
}

/// The grid whose entry (row, col) is `entry(row, col)`, evaluated in row-major order.
template <class F, class T = std::decay_t<std::invoke_result_t<F, size_t, size_t>>>
Grid<T> tabulate(size_t rows, size_t cols, F entry) {
  auto grid = Grid<T>::unset(rows, cols);
  for (size_t row = 0; row < rows; ++row) {
    for (size_t col = 0; col < cols; ++col) grid(row, col) = entry(row, col);
  }
  return grid;
}

/// Applies `f` entry by entry to grids of one shape.
template <class F, class First, class... Rest>
auto entrywise(F f, const First& first, const Rest&... rest) {
  return tabulate(first.rows(), first.cols(),
                  [&](size_t i, size_t j) { return f(first(i, j), rest(i, j)...); });
}

template <class G>
auto transposed(const G& grid) {
  return tabulate(grid.cols(), grid.rows(), [&](size_t i, size_t j) { return grid(j, i); });
}

template <class G>
auto take_rows(const G& grid, std::span<const size_t> rows) {
  return tabulate(rows.size(), grid.cols(), [&](size_t i, size_t j) { return grid(rows[i], j); });
}

template <class G>
auto column_range(const G& grid, size_t first, size_t count) {
  return tabulate(grid.rows(), count, [&](size_t i, size_t j) { return grid(i, first + j); });
}

/// Copies `block` into a larger matrix, with its first entry at (row, col).
template <class From, class T>
void paste(const From& block, Grid<T>& into, size_t row, size_t col) {
  for (size_t i = 0; i < block.rows(); ++i)
    std::ranges::copy(block.row(i), into.row(row + i).subspan(col).begin());
}

/// [top; bottom]. An empty top may have any width.
template <class T>
Grid<T> stacked(const Grid<T>& top, const Grid<T>& bottom) {
  auto joined = Grid<T>::unset(top.rows() + bottom.rows(), bottom.cols());
  paste(top, joined, 0, 0);
  paste(bottom, joined, top.rows(), 0);
  return joined;
}

/// Of the numbers' absolute values: 0 if there are none, and infinity if one is NaN.
double largest_size(std::span<const double> numbers);

/// False for a NaN.
inline bool is_zero(MatrixView matrix) {
  return std::ranges::all_of(matrix.cells(), [](double x) { return x == 0; });
}

/// `f` of each element, which may be a pointer to a member.
template <class Range, class F>
auto collect(const Range& range, F f) {
  return std::ranges::to<std::vector>(range | std::views::transform(std::move(f)));
}

/// first, first + 1, ..., end - 1.
inline std::vector<size_t> index_range(size_t first, size_t end) {
  std::vector<size_t> indices(std::max(first, end) - first);
  for (size_t i = 0; i < indices.size(); ++i) indices[i] = first + i;
  return indices;
}

}  // namespace resampler
