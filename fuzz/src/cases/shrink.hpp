#pragma once

#include <rapidcheck/Shrinkable.h>

#include <chrono>
#include <functional>

#include "resampler/dtype.hpp"
#include "resampler/shape_limits.hpp"

namespace resampler {

/// The cases one edit away, all inside the limits and held by the type. Edits keep the values that survive
/// them, so a failure is not lost when the shape changes.
rc::Seq<Case> simpler_cases(const Case& arguments, const ShapeLimits& limits, Dtype dtype);

/// A case and its ever simpler forms.
rc::Shrinkable<Case> shrinkable(Case arguments, const ShapeLimits& limits, Dtype dtype);

/// The simplest form that still fails, or the simplest found by the deadline.
Case minimise(rc::Shrinkable<Case> failing, const std::function<bool(const Case&)>& fails,
              std::chrono::steady_clock::time_point deadline);

}  // namespace resampler
