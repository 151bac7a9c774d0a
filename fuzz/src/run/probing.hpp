// The three ways in which probes reach an implementation: sent by `check`, written by `generate`, and read
// back by `compare`.
#pragma once

#include "cases/suite.hpp"
#include "resampler/check.hpp"
#include "run/tally.hpp"

namespace resampler {

/// The tally's evidence, with what further cases show of its failure. `suite` is where it came from, if
/// anywhere.
Evidence investigate(const Implementation& implementation, const CheckOptions& options, const Suite* suite,
                     const Tally& tally);

/// Probes for `generate`, at most `most`. Their names start with "probe-".
std::vector<NamedCase> probe_cases(const SuiteOptions& options, size_t most);

/// The tally's evidence, with what the probes among these judged cases show.
Evidence with_saved_probes(const Tally& tally, const Trials& probes);

}  // namespace resampler
