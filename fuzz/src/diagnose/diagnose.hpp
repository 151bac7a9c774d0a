// diagnose/ says why a run failed, and what a pass is worth. `diagnose` tries the causes in turn, and
// `history` those that lie outside the arguments. `sizes_met`, `planting` and `exposure` make a pass's
// claims.
#pragma once

#include "judge/trial.hpp"

namespace resampler {

/// What is remembered of every case.
struct Outcome {
  Shape shape;
  std::string_view family;
  Trial::Symptom symptom;
  double lowest_top, highest_top;  ///< Of the rows' top scores.
};

/// A varied few of the cases of each kind, from the smallest up.
struct Evidence {
  Trials failing;
  Trials passing;
};

struct Diagnosis {
  /// A finding is put in the numbers of whichever case is shown, so its sentence is made later.
  struct Cause {
    std::string name;
    std::function<std::string(const Case&)> explain;
  };
  std::vector<Cause> causes;
  std::vector<std::string> notes;
  /// Contracts that the outputs seem to keep, the tightest first. One is suggested only if a run under it
  /// passes.
  std::vector<Contract> looser;
  bool is_partial = false;  ///< Some cases pass that the causes should have failed.

  void add(const std::string& name, const std::string& explanation) {
    causes.push_back({name, [explanation](const Case&) { return explanation; }});
  }
};

Diagnosis diagnose(const Evidence& evidence, std::span<const Outcome> outcomes);

// The steps of a diagnosis. Each is given failures with wrong values only, and returns whether it explained
// them.

enum class Search { kCommonest, kEveryVariant, kPairs };

/// Tries catalogued mistakes in the arithmetic of `dtype`.
bool match_catalogue(const Evidence& evidence, Dtype dtype, Search search, Diagnosis& diagnosis);
/// Solves for the scale.
bool fit_scale(const Trials& wrong_values, Dtype dtype, Diagnosis& diagnosis);
/// Sees whether the outputs are right but for the rounding errors of a narrower type.
bool fit_precision(const Trials& wrong_values, Diagnosis& diagnosis);
/// The contracts in narrower types that these outputs keep, and whose own rounding errors they bear.
std::vector<Contract> narrower_contracts(const Trials& wrong_values);
/// Names what the whole-output test finds, if it is the same in every case and leaves only rounding errors.
bool name_bias(const Trials& wrong_values, Diagnosis& diagnosis);

/// If exp overflowed or underflowed, says so, and returns the failures that this does not explain.
Trials explain_range(const Trials& failing, std::span<const Outcome> outcomes, Diagnosis& diagnosis);

/// "only above 128 keys", or nothing if the failures share nothing that sets them apart.
std::string shared_trait(std::span<const Outcome> outcomes);

/// Whether every entry has four decimals, as nearly as the type can hold them.
bool looks_rounded(const Matrix& output, Dtype dtype);

size_t wrong_entries(const Trials& trials);

}  // namespace resampler
