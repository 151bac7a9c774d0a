#include "diagnose/worst_row.hpp"

namespace resampler {

WorstRow::WorstRow(const Trial& trial)
    : RowSample(trial, trial.judgement.used), got_(of(trial.reply.output)) {
  const Entries offset = of(offset_of(trial.arguments));
  const Entries truth = of(trial.expected.values);
  for (size_t i = 0; i < kEntries; ++i) {
    truths_misfit_ += square(got_[i] - truth[i]);
    got_[i] -= offset[i];
  }
}

double WorstRow::misfit(const Entries& attention) const {
  double squares = 0;
  for (size_t i = 0; i < kEntries; ++i) squares += square(got_[i] - attention[i]);
  return squares / truths_misfit_;
}

bool WorstRow::rules_out(const Wiring& wiring) const {
  // Arbitrary. These entries are outside their allowance, and the right account leaves only noise.
  constexpr double kMostMisfit = 0.8;
  return can_show(wiring) && misfit(attention(wiring)) > kMostMisfit;
}

}  // namespace resampler
