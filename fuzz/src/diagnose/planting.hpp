#pragma once

#include "judge/trial.hpp"
#include "resampler/coverage.hpp"

namespace resampler {

/// Whether the output that passed would have failed, had the code also made this mistake.
bool would_fail(const Trial& passed, const Wiring& mistake);

/// The faintest faults that some case would have failed.
class Sensitivity {
 public:
  void add(const Trial& passed);
  void note_in(Coverage& coverage) const;

 private:
  void try_scale(const Trial& passed);
  void try_lost_keys(const Trial& passed);

  std::optional<double> scale_error_;
  std::optional<size_t> lost_keys_;
  size_t most_keys_ = 0;
};

}  // namespace resampler
