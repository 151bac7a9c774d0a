#pragma once

#include "resampler/coverage.hpp"
#include "resampler/shape_limits.hpp"

namespace resampler {

/// Fills in which sizes met in these shapes, and which did not.
void note_sizes_met(const std::vector<Shape>& shapes, const ShapeLimits& limits, Coverage& coverage);

}  // namespace resampler
