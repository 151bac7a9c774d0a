#pragma once

#include "diagnose/row_sample.hpp"

namespace resampler {

/// A few of the worst entries of one failed output. They are enough to rule out most accounts of its keys and
/// its softmax.
class WorstRow : public RowSample {
 public:
  /// The output must be finite.
  explicit WorstRow(const Trial& trial);

  /// The squared distance of the output from this attention term, as a share of its distance from the true
  /// one.
  double misfit(const Entries& attention) const;
  /// False for any wiring that the sample cannot show.
  bool rules_out(const Wiring& wiring) const;

 private:
  Entries got_;
  double truths_misfit_ = 0;
};

}  // namespace resampler
