#pragma once

#include <span>
#include <vector>

#include "exact/linear.hpp"

namespace resampler::exact {

/// Under one attention, column k of Wv and row k of Wo add their outer product to the output. This gives the
/// `terms` k that are left when some that cancel in these columns are struck out: opposite pairs, and groups
/// with a factor in common. Multiplying would find that too, but slowly where a matrix's numbers span
/// hundreds of digits.
std::vector<size_t> uncancelled(const Linear& linear, std::span<const size_t> terms,
                                std::span<const size_t> cols);

/// Zeroes the rows of Wo whose terms cancel within heads that have the same scores by their weights alone.
/// These columns of the output stay as they are.
void strike_out_cancelling_terms(Linear& linear, std::span<const size_t> cols);

}  // namespace resampler::exact
