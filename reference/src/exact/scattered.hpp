// Where a matrix has numbers of very different sizes, it has many planes of digits, and each plane holds
// digits of only a few numbers. Its product is then taken number by number, and not plane by plane.
#pragma once

#include <map>

#include "exact/digits.hpp"

namespace resampler::exact {

/// Planes of digits before their carries, by place.
using PlaneSums = std::map<size_t, std::vector<std::int64_t>>;

/// Whether so few of its digits are set that the product below is the faster one.
bool is_scattered(const Matrix& plane);

/// Adds the product of the planes of `left` at these rising places with all the planes of `right`, which has
/// `cols` columns. A plane of zeros may be empty.
void add_scattered_product(std::span<const Matrix> left, std::span<const size_t> places,
                           std::span<const Matrix> right, size_t cols, PlaneSums& sums);

}  // namespace resampler::exact
