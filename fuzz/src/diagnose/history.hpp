// Faults that depend on something other than the arguments: earlier calls, or chance. A case that shows one
// cannot be shrunk, or replayed alone.
#pragma once

#include "cases/suite.hpp"
#include "diagnose/diagnose.hpp"

namespace resampler {

/// Restarts the implementation and runs the case again. False if it cannot be restarted, or hung.
bool passes_when_fresh(const Implementation& implementation, const Trial& failed);

/// Sends a failed case again, and says why if the outputs then differ by more than rounding can.
/// `suite` is the one that it came from, if any; `passed_before` says that it failed only on a repeat.
std::optional<Diagnosis> diagnose_reruns(const Implementation& implementation, const Suite* suite,
                                         const Trial& failed, bool passed_before);

/// Says so if the failures come from earlier calls: they pass after a restart, or an earlier case's matrices
/// reproduce them.
std::optional<Diagnosis> diagnose_state(const Implementation& implementation, const Suite& suite,
                                        const Trials& evidence);

}  // namespace resampler
