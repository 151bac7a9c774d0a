#pragma once

#include "cases/suite.hpp"
#include "run/tally.hpp"

namespace resampler {

/// When to stop waiting for slow code.
struct Patience {
  double seconds;                ///< A case that would take longer is not sent...
  bool spares_essential = true;  ///< ...unless the suite calls it essential, and this is set.
};

std::shared_ptr<Trial> send(const Implementation& implementation, std::shared_ptr<Trial> trial);

/// Sends the suite's cases until they end, or until the failures are enough to tell their cause.
void send_suite(const Implementation& implementation, const Suite& suite, Patience patience, Tally& tally);

/// Sends a few cases over and over. Different bits are no failure, since atomic sums give them; an output
/// outside its allowance is. Returns whether a case failed after it had passed.
bool send_repeats(const Implementation& implementation, const Suite& suite, Patience patience, Tally& tally);

}  // namespace resampler
