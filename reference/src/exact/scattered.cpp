#include "exact/scattered.hpp"

#include "resampler/execution.hpp"
#include "resampler/wide_vectors.hpp"

namespace resampler::exact {
namespace {

std::vector<std::vector<DigitRun>> runs_by_row(std::span<const Matrix> planes,
                                               std::span<const size_t> places) {
  const Matrix& any = planes[places[0]];
  std::vector<std::vector<DigitRun>> rows(any.rows());
  for (size_t row = 0; row < any.rows(); ++row) {
    std::vector<DigitRun>& runs = rows[row];
    std::vector<size_t> latest(any.cols(), SIZE_MAX);
    for (const size_t place : places) {
      for (size_t col = 0; col < any.cols(); ++col) {
        const double digit = planes[place](row, col);
        if (digit == 0) continue;
        if (latest[col] == SIZE_MAX || place >= runs[latest[col]].place + kRunLength) {
          latest[col] = runs.size();
          runs.push_back({col, place});
        }
        runs[latest[col]].digits[place - runs[latest[col]].place] = digit;
      }
    }
  }
  return rows;
}

}  // namespace

bool is_scattered(const Matrix& plane) {
  constexpr size_t kDenseIsFasterBy = 6;  // An estimate, for one multiply-add. No result depends on it.
  const auto zeros = static_cast<size_t>(std::ranges::count(plane.cells(), 0.0));
  return (plane.cells().size() - zeros) * kDenseIsFasterBy <= plane.cells().size();
}

void add_scattered_product(std::span<const Matrix> left, std::span<const size_t> places,
                           std::span<const Matrix> right, size_t cols, PlaneSums& sums) {
  if (places.empty() || right.empty()) return;
  const auto rows = runs_by_row(left, places);
  Grid<Line> strip(left[places[0]].cols(), right.size() + kRunLength - 1);
  // A sum of 2^52 in the highest plane of the product carries into two more.
  std::vector<Line> part(left.size() + right.size() + kRunLength);
  std::vector<std::int64_t*> totals(part.size());
  const auto move_part_to = [&](size_t cell, size_t width) {
    for (size_t place = 0; place < part.size(); ++place) {
      const auto own = std::exchange(part[place], {}).cells;
      if (std::ranges::fold_left(
              own, 0ULL, [](auto bits, double x) { return bits | std::bit_cast<std::uint64_t>(x); }) == 0)
        continue;
      if (totals[place] == nullptr)
        totals[place] = sums.try_emplace(place, rows.size() * cols).first->second.data();
      for (size_t j = 0; j < width; ++j) totals[place][cell + j] += static_cast<std::int64_t>(own[j]);
    }
  };
  for (size_t first = 0; first < cols; first += kStripWidth) {
    checkpoint();
    const size_t width = std::min(kStripWidth, cols - first);
    for (size_t place = 0; place < right.size(); ++place) {
      for (size_t k = 0; k < right[place].rows(); ++k) {
        for (size_t j = 0; j < kStripWidth; ++j)
          strip(k, place).cells[j] = j < width ? right[place](k, first + j) : 0;
      }
    }
    for (size_t row = 0; row < rows.size(); ++row) {
      add_product(rows[row], strip, part);
      with_wide_vectors([&] { move_part_to(row * cols + first, width); });
    }
  }
}

}  // namespace resampler::exact
