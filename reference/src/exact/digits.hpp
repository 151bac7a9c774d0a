// Long numbers as small digits in doubles, whose products and sums are then exact, and run on vectors.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "exact/integer.hpp"
#include "resampler/matrix.hpp"

namespace resampler::exact {

/// Derived: digits are from -2^19 to 2^19 - 1, so a sum of 2^15 products of two is at most 2^53.
inline constexpr int kDigitBits = 20;
inline constexpr size_t kMostTermsInADouble = 1 << 15;
inline constexpr std::int64_t kBase = std::int64_t{1} << kDigitBits;

/// Takes the lowest digit off x.
template <class Whole>
double pop_digit(Whole& x) {
  const auto digit = static_cast<std::int64_t>((x + kBase / 2) & (kBase - 1)) - kBase / 2;
  x = (x - digit) >> kDigitBits;
  return static_cast<double>(digit);
}

/// The number whose digits, from the lowest, are digit(0) to digit(count - 1).
template <class Digit>
Integer from_digits(size_t count, Digit digit) {
  constexpr size_t kDigitsInAWord = 3;
  Integer number;
  std::int64_t word = 0;
  for (size_t place = count; place-- > 0;) {
    word = word * kBase + static_cast<std::int64_t>(digit(place));
    if (place % kDigitsInAWord != 0) continue;
    if (!number.is_zero()) number *= kBase * kBase * kBase;
    number += std::exchange(word, 0);
  }
  return number;
}

/// x = odd 2^exponent.
struct Dyadic {
  explicit Dyadic(double nonzero) {
    const auto bits = std::bit_cast<std::uint64_t>(nonzero);
    const auto biased = static_cast<int>(bits >> 52 & 0x7ff);
    const std::uint64_t mantissa = (bits & ((1ULL << 52) - 1)) | (biased > 0 ? 1ULL << 52 : 0);
    const int zeros = std::countr_zero(mantissa);
    odd = static_cast<std::int64_t>(mantissa >> zeros) * (nonzero < 0 ? -1 : 1);
    exponent = std::max(biased, 1) - 1075 + zeros;
  }

  /// In units of 2^(exponent - shift), for a shift below kDigitBits.
  auto shifted(int shift) const {
    return __extension__ static_cast<__int128>(odd) * (std::int64_t{1} << shift);
  }

  std::int64_t odd;
  int exponent;
};

/// Derived: the 53 bits of a double lie in four digits.
inline constexpr size_t kRunLength = 4;

/// Neighbouring digits of one entry of a left factor's row.
struct DigitRun {
  size_t col, place;
  std::array<double, kRunLength> digits = {};
};

/// Arbitrary: the columns of a product that are summed at once, so that all their digits stay in the cache.
inline constexpr size_t kStripWidth = 8;

/// The digits at one place of a strip's columns, in a cache line.
struct alignas(64) Line {
  std::array<double, kStripWidth> cells = {};
};

/// Adds the product of one row of a left factor with a strip of the right one, and leaves digits in `sums`.
/// A row of `strip` has one row's digits, and then kRunLength - 1 zeros. The highest sums must be spare.
/// A digit of the strip is left out where its product with a run would start below the place `lowest`.
void add_product(std::span<const DigitRun> runs, const Grid<Line>& strip, std::span<Line> sums,
                 size_t lowest = 0);

}  // namespace resampler::exact
