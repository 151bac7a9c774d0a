#include "exact/digits.hpp"

#include <cstring>

#include "resampler/wide_vectors.hpp"

namespace resampler::exact {
namespace {

/// Derived: half of what a double sums exactly, which leaves room for the carries.
constexpr size_t kRunsAtOnce = kMostTermsInADouble / kRunLength / 2;

using HalfLine [[gnu::vector_size(32)]] = double;

void load(const Line& from, size_t half, HalfLine& to) { std::memcpy(&to, &from.cells[4 * half], sizeof to); }
void store(const HalfLine& from, Line& to, size_t half) {
  std::memcpy(&to.cells[4 * half], &from, sizeof from);
}

/// Long multiplication.
void add_runs(std::span<const DigitRun> runs, const Grid<Line>& strip, std::span<Line> sums, size_t lowest) {
  for (const auto [col, place, digits] : runs) {
    HalfLine latest[2][kRunLength] = {};  // What the run's digits meet now, in registers.
    const size_t first = std::max(place, lowest);
    Line* to = &sums[first];
#pragma GCC unroll 4
    for (const Line& from : strip.row(col).subspan(first - place)) {
#pragma GCC unroll 2
      for (size_t half = 0; half < 2; ++half) {
        auto& [newest, second, third, fourth] = latest[half];
        fourth = third;
        third = second;
        second = newest;
        load(from, half, newest);
        HalfLine sum;
        load(*to, half, sum);
        store(sum + (digits[0] * newest + digits[1] * second) + (digits[2] * third + digits[3] * fourth), *to,
              half);
      }
      ++to;
    }
  }
}

void carry(std::span<Line> sums) {
  constexpr double kRounder = 0x1.8p52;  // Adding it leaves a whole number.
  HalfLine carried[2] = {};
  for (Line& line : sums) {
#pragma GCC unroll 2
    for (size_t half = 0; half < 2; ++half) {
      HalfLine sum;
      load(line, half, sum);
      sum += carried[half];
      carried[half] = sum / double{kBase} + kRounder - kRounder;
      store(sum - carried[half] * double{kBase}, line, half);
    }
  }
}

}  // namespace

void add_product(std::span<const DigitRun> runs, const Grid<Line>& strip, std::span<Line> sums,
                 size_t lowest) {
  for (const auto some : runs | std::views::chunk(kRunsAtOnce)) {
    with_wide_vectors([&] {
      add_runs(some, strip, sums, lowest);
      carry(sums.subspan(lowest));
    });
  }
}

}  // namespace resampler::exact
