#pragma once

#include "exact/linear.hpp"

namespace resampler::exact {

/// `block` is the item with each normalised entry taken as 0, which leaves a norm's bias. This makes flat the
/// heads whose scores that has changed, and gives those of `cols` in which the output is still the item's.
std::vector<size_t> columns_free_of_roots(const Problem& item, Linear& block, std::vector<size_t> cols,
                                          Product product);

}  // namespace resampler::exact
