#pragma once

#include "exact/blocks.hpp"

namespace resampler::exact {

/// Where all scores are tiny, an entry is the plain mean of its values and a slight lean. Calls `settle` with
/// the nearest step of each open entry whose mean is exactly on a boundary, and whose lean has a proven sign.
void settle_faint_attention(const Block& block, const IsWanted& is_open, Product product,
                            const std::function<void(Entry, std::int64_t)>& settle);

}  // namespace resampler::exact
