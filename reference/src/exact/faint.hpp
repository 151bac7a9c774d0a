#pragma once

#include "exact/blocks.hpp"

namespace resampler::exact {

/// Where all scores are tiny or zero, an entry is its plain mean over the keys and a slight lean. Settles the
/// entries whose mean is exactly on a boundary, if the lean's sign can be proved.
void settle_faint_attention(const Linear& linear, const IsWanted& is_open, PartialAnswer& answer,
                            Product product);

}  // namespace resampler::exact
