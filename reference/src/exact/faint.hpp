#pragma once

#include "resampler/exact.hpp"

namespace resampler::exact {

/// Where all scores are tiny or zero, an entry is its plain mean over the keys and a slight lean. Settles the
/// entries whose mean is exactly on a boundary, if the lean's sign can be proved.
void settle_faint_attention(const Problem& problem, PartialAnswer& answer, Product product);

}  // namespace resampler::exact
