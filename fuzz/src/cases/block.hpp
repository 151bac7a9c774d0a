// What `--block` asks of a case.
#pragma once

#include <optional>

#include "cases/draw.hpp"
#include "resampler/shape_limits.hpp"

namespace resampler {

/// Whether code for this block is given tensor `index` of kTensors.
bool is_sent(const Features& block, size_t index);

/// The case with every key of the block, those that it lacks at their neutral values. Nothing if the case
/// needs other code: it has an option that the block does not, or lacks a norm. With no block, any case is
/// itself.
std::optional<Case> as_block(Case arguments, const BlockChoice& block);

/// The shape with a batch, grouped heads and another width of feats, as far as the block has them and the
/// limits allow. It has at most `most_items` unless the limits need more. Its heads change only if the limits
/// allow them no key heads.
Shape with_block_sizes(Shape shape, const ShapeLimits& limits, size_t most_items, Draw& draw);

/// The limits with one size each of batch, key heads and feats' width, in every combination that they name.
std::vector<ShapeLimits> named_block_sizes(const ShapeLimits& limits);

}  // namespace resampler
