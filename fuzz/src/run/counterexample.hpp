#pragma once

#include "judge/trial.hpp"
#include "resampler/check.hpp"

namespace resampler {

/// Shrinks a few failing cases, until one is small enough to read at a glance.
std::shared_ptr<const Trial> smallest_failure(const Implementation& implementation, const Trials& evidence,
                                              const ShapeLimits& limits, double seconds);

/// Saves the report's counterexample, and adds the command that fails until the code is fixed: with that case
/// if it `stands_alone`, and else the whole run again.
void save_counterexample(Report& report, const Implementation& implementation, const CheckOptions& options,
                         bool stands_alone);

}  // namespace resampler
