#pragma once

#include "exact/blocks.hpp"

namespace resampler::exact {

/// Exact scores and values are as long as the range of sizes inside the matrices, which for a blur kernel's
/// tails is thousands of bits. Where that range is wide, this settles what it can by whole passes in fixed
/// point, with more and more bits. It proves no tie.
void settle_by_long_passes(const Linear& linear, const IsWanted& is_open, PartialAnswer& answer);

}  // namespace resampler::exact
