// run/ holds the commands. `check`, `compare` and `generate` each read as the steps that a case goes through,
// and the first two gather their results in a Tally.
#pragma once

#include <chrono>
#include <map>

#include "diagnose/diagnose.hpp"
#include "diagnose/exposure.hpp"
#include "diagnose/planting.hpp"
#include "resampler/report.hpp"

namespace resampler {

/// Gathers judged cases into a report. `check` and `compare` differ only in where the cases come from.
class Tally {
 public:
  /// Throws InputError for a bad contract.
  Tally(std::string subject, const Contract& contract, ShapeLimits limits = {});

  void add(const std::shared_ptr<const Trial>& trial, std::string_view family);

  void skip(size_t cases) { report_.skipped += cases; }
  void skip_for_time() { ++skipped_for_time_; }
  /// The code timed out on a case that it could not be expected to finish.
  void run_out_of_time(const Trial& trial);
  void count_repeat() { ++report_.repeats; }

  const Contract& contract() const { return report_.contract; }
  size_t size() const { return outcomes_.size(); }
  /// Whether some cases were judged, and nothing stands against a pass.
  bool is_clean() const { return size() > 0 && failing().empty() && doubt().empty(); }
  const Trials& failing() const { return evidence_.failing; }
  const Evidence& evidence() const { return evidence_; }
  const std::vector<Outcome>& outcomes() const { return outcomes_; }

  /// A pass, or inconclusive. Throws InputError if there was no case to run.
  Report passed() const;
  /// `shown` is the failing case that the report prints.
  Report failed(const Diagnosis& diagnosis, const Trial& shown) const;

 private:
  /// Why the run is inconclusive, or nothing.
  std::string doubt() const;

  Report report_;
  std::chrono::steady_clock::time_point last_added_ = std::chrono::steady_clock::now();
  ShapeLimits limits_;
  std::vector<Outcome> outcomes_;
  std::map<std::pair<std::string_view, Trial::Symptom>, size_t> counts_;
  std::string doubt_;
  size_t skipped_for_time_ = 0;
  Evidence evidence_;
  Shortcuts shortcuts_;
  Exposure exposure_;
  Sensitivity sensitivity_;
};

/// Adds a note on the first of the diagnosis's looser contracts under which `run` passes.
void advise(Diagnosis& diagnosis, const Contract& promised, const std::function<Tally(const Contract&)>& run);

}  // namespace resampler
