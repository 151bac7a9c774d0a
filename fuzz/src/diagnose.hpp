#pragma once

#include "resampler/report.hpp"
#include "trial.hpp"

namespace resampler {

/// What is remembered of every case.
struct Outcome {
  Shape shape;
  std::string_view family;
  Trial::Symptom symptom;
  double lowest_top, highest_top;  ///< Of the rows' top scores.
};

struct Diagnosis {
  /// A finding is put in the numbers of whichever case is shown, so its sentence is made later.
  struct Cause {
    std::string name;
    std::function<std::string(const Shape&)> explain;
  };
  std::vector<Cause> causes;
  std::vector<std::string> notes;

  void add(const std::string& name, const std::string& explanation) {
    causes.push_back({name, [explanation](const Shape&) { return explanation; }});
  }
};

/// `evidence` holds some of the failing cases, from the smallest up.
Diagnosis diagnose(const Trials& evidence, std::span<const Outcome> outcomes);

/// The mean squared error of an output from a prediction, in allowances, if it is inside them everywhere.
std::optional<double> misfit(const Trial& trial, const Wiring& wiring, Dtype dtype);

/// Solves for the scale. Returns whether some scale reproduces each output.
bool fit_scale(const Trials& wrong_values, Dtype dtype, Diagnosis& diagnosis);

/// Whether the outputs are right but for the rounding errors of a narrower type; if so, says which.
bool fit_precision(const Trials& wrong_values, Diagnosis& diagnosis);

/// If exp overflowed or underflowed, says so, and returns the evidence that this does not explain.
Trials explain_range(const Trials& evidence, std::span<const Outcome> outcomes, Diagnosis& diagnosis);

/// "only above 128 keys", or nothing if the failures share nothing that sets them apart.
std::string shared_trait(std::span<const Outcome> outcomes);

}  // namespace resampler
