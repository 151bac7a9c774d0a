#pragma once

#include <map>

#include "diagnose/diagnose.hpp"
#include "diagnose/exposure.hpp"
#include "resampler/report.hpp"

namespace resampler {

/// Gathers judged cases into a report. `check` and `compare` differ only in where the cases come from.
class Tally {
 public:
  Tally(std::string subject, const Contract& contract);

  void add(const std::shared_ptr<const Trial>& trial, std::string_view family);

  void skip(size_t cases) { report_.skipped += cases; }

  size_t size() const { return outcomes_.size(); }
  const Trials& failing() const { return evidence_.failing; }
  Diagnosis diagnose() const { return resampler::diagnose(evidence_, outcomes_); }

  Report passed() const;
  /// `shown` is the failing case that the report prints.
  Report failed(const Diagnosis& diagnosis, const Trial& shown) const;

 private:
  Report report_;
  std::vector<Outcome> outcomes_;
  std::map<std::pair<std::string_view, Trial::Symptom>, size_t> counts_;
  std::string unjudged_case_;
  Evidence evidence_;
  Exposure exposure_;
};

}  // namespace resampler
