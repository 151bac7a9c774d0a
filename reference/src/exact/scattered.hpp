// Where a matrix has numbers of very different sizes, it has many planes of digits, and each plane holds
// digits of only a few numbers. Its product is then taken number by number, and not plane by plane.
#pragma once

#include <cstdint>
#include <map>

#include "resampler/matrix.hpp"

namespace resampler::exact {

/// Planes of digits before their carries, by place.
using PlaneSums = std::map<size_t, std::vector<std::int64_t>>;

/// Derived: digits are from -2^19 to 2^19 - 1, so a sum of 2^15 products of two is at most 2^53.
inline constexpr int kDigitBits = 20;
inline constexpr size_t kMostTermsInADouble = 1 << 15;

/// Whether so few of its digits are set that the product below is the faster one.
bool is_scattered(const Matrix& plane);

/// Adds the product of the planes of `left` at these rising places with all the planes of `right`, which has
/// `cols` columns. A plane of zeros may be empty.
void add_scattered_product(std::span<const Matrix> left, std::span<const size_t> places,
                           std::span<const Matrix> right, size_t cols, PlaneSums& sums);

}  // namespace resampler::exact
