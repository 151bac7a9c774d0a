#pragma once

#include <optional>

#include "judge/trial.hpp"

namespace resampler {

/// How well a wiring reproduces an implementation's output.
struct Fit {
  double misfit;  ///< The mean squared error, in the true allowances, so that being vague gains nothing.
  bool telling;   ///< At the worst entry it is clearly apart from the truth, and the output sides with it.
};

/// Nothing unless every entry is inside the allowance that `dtype` gives this wiring. `rounding_steps` widens
/// the room for rounding to 4 decimals, for a wiring that was itself fitted to rounded outputs.
std::optional<Fit> fit(const Trial& trial, const Wiring& wiring, Dtype dtype, double rounding_steps = 0.5);

}  // namespace resampler
