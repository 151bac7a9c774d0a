#include "exact/scattered.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "resampler/execution.hpp"
#include "resampler/wide_vectors.hpp"

namespace resampler::exact {
namespace {

/// Derived: the 53 bits of a double lie in four digits.
constexpr size_t kRunLength = 4;
/// Arbitrary: the columns of the product that are summed at once, so that all their planes stay in the cache.
constexpr size_t kStripWidth = 8;

/// Derived: half of what a double sums exactly, which leaves room for the carries.
constexpr size_t kRunsAtOnce = kMostTermsInADouble / kRunLength / 2;

/// One plane of a strip of columns, in a cache line.
struct alignas(64) Line {
  using Half [[gnu::vector_size(32)]] = double;
  std::array<double, kStripWidth> cells = {};

  void load(size_t half, Half& to) const { std::memcpy(&to, &cells[4 * half], sizeof to); }
  void store(size_t half, const Half& from) { std::memcpy(&cells[4 * half], &from, sizeof from); }
};

/// Neighbouring digits of one entry of the left factor.
struct DigitRun {
  size_t col, place;
  std::array<double, kRunLength> digits = {};
};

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

/// Long multiplication. A row of `strip` has one row's planes, and then zeros for the last digits to meet.
void add_runs(std::span<const DigitRun> runs, const Grid<Line>& strip, std::span<Line> sums) {
  for (const auto [col, place, digits] : runs) {
    Line::Half latest[2][kRunLength] = {};  // The planes that the digits meet now, in registers.
    Line* to = &sums[place];
#pragma GCC unroll 4
    for (const Line& from : strip.row(col)) {
#pragma GCC unroll 2
      for (size_t half = 0; half < 2; ++half) {
        auto& [first, second, third, fourth] = latest[half];
        fourth = third;
        third = second;
        second = first;
        from.load(half, first);
        Line::Half sum;
        to->load(half, sum);
        to->store(half,
                  sum + (digits[0] * first + digits[1] * second) + (digits[2] * third + digits[3] * fourth));
      }
      ++to;
    }
  }
}

/// Leaves a digit in each plane. Where the terms have cancelled, nothing is then left to write out.
/// The highest planes must be spare.
void carry(std::span<Line> sums) {
  constexpr double kBase = 1 << kDigitBits;
  constexpr double kRounder = 0x1.8p52;  // Adding it leaves a whole number.
  Line::Half carried[2] = {};
  for (Line& line : sums) {
#pragma GCC unroll 2
    for (size_t half = 0; half < 2; ++half) {
      Line::Half sum;
      line.load(half, sum);
      sum += carried[half];
      carried[half] = sum / kBase + kRounder - kRounder;
      line.store(half, sum - carried[half] * kBase);
    }
  }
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
      for (const auto some : rows[row] | std::views::chunk(kRunsAtOnce)) {
        with_wide_vectors([&] {
          add_runs(some, strip, part);
          carry(part);
          move_part_to(row * cols + first, width);
        });
      }
    }
  }
}

}  // namespace resampler::exact
