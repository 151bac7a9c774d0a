#pragma once

#include "diagnose/row_sample.hpp"
#include "resampler/coverage.hpp"

namespace resampler {

/// Tells whether an output that passed would have failed, had the code also made some mistake. It refers to
/// its trial.
class Planting {
 public:
  explicit Planting(const Trial& passed) : passed(passed) {}

  bool would_fail(const Wiring& mistake) {
    return fails_in_sample(mistake, passed.reply.output) || fails_as_a_whole(mistake);
  }

  /// One wrong entry fails an output, so on a large case a few entries are tried first.
  bool can_sample(const Wiring& mistake) const { return is_large(passed) && RowSample::can_show(mistake); }
  bool fails_in_sample(const Wiring& mistake, const Matrix& on_top_of);
  bool fails_as_a_whole(const Wiring& mistake) const;
  /// Chooses those entries, unless they have been chosen.
  const RowSample& aim(const Matrix& interest);

  const Trial& passed;

 private:
  std::optional<RowSample> sample_;
  RowSample::Entries right_{};
};

/// The faintest faults that some case would have failed.
class Sensitivity {
 public:
  void add(Planting& planting);
  void note_in(Coverage& coverage) const;

 private:
  void try_scale(Planting& planting);
  void try_lost_keys(Planting& planting);

  std::optional<double> scale_error_;
  std::optional<size_t> lost_keys_;
  size_t most_keys_ = 0;
};

}  // namespace resampler
