#pragma once

#include "cases/suite.hpp"
#include "diagnose/diagnose.hpp"

namespace resampler {

/// Restarts the implementation and runs the case again. False if it cannot be restarted, or hung.
bool passes_when_fresh(const Implementation& implementation, const Trial& failed);

/// Says so if the failures come from earlier calls: they pass after a restart, or an earlier case's matrices
/// reproduce them. Such a case cannot be shrunk alone.
std::optional<Diagnosis> diagnose_state(const Implementation& implementation, const Suite& suite,
                                        const Trials& evidence);

}  // namespace resampler
