#pragma once

#include "exact/blocks.hpp"

namespace resampler::exact {

/// Exact scores and values are as long as the range of sizes inside the matrices, which can be thousands of
/// bits. Where that range is wide, this settles near ties by whole passes in fixed point. It proves no tie.
void settle_by_long_passes(const Linear& linear, const IsWanted& is_open, PartialAnswer& answer);

}  // namespace resampler::exact
