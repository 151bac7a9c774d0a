// diagnose/ says why a run failed, and what a pass is worth. `diagnose` matches the outputs against the
// catalogue, and `history` looks for causes that lie outside the arguments. `edges` and `probes/` send
// further cases, to find where a failure starts and which stage makes it. `sizes_met`, `planting` and
// `exposure` make a pass's claims.
#pragma once

#include "diagnose/probes/probes.hpp"
#include "mistakes/catalogue.hpp"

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
  std::vector<Edge> edges = {};
  Trials with_more_keys = {};  ///< They differ from a failing case in no other size.
  std::optional<ProbeResult> probes = std::nullopt;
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
  std::vector<Edge> edges = {};
  std::optional<Probing> probing = std::nullopt;
  bool is_partial = false;  ///< Some cases pass that the causes should have failed.

  void add(const std::string& name, const std::string& explanation) {
    causes.push_back({name, [explanation](const Case&) { return explanation; }});
  }
};

Diagnosis diagnose(const Evidence& evidence, std::span<const Outcome> outcomes);

/// Adds what the edges and the probes showed, unless the fault is one of rounding everywhere. A name
/// that rests on a probe alone is given only where there is no other.
void add_probing(const Evidence& evidence, Diagnosis& diagnosis);

// The steps of a diagnosis. Each is given failures with wrong values only, and returns whether it explained
// them.

enum class Search { kCommonest, kEveryVariant, kPairs };

/// Tries catalogued mistakes in the arithmetic of `dtype`.
bool match_catalogue(const std::vector<Mistake>& mistakes, const Evidence& evidence, Dtype dtype,
                     Search search, Diagnosis& diagnosis);
/// Whether a variant that must hold with more keys does not.
bool is_refuted(const Mistake& mistake, const Variant& variant, const Evidence& evidence, Dtype dtype);
/// Solves for the scale.
bool fit_scale(const Trials& wrong_values, Dtype dtype, Diagnosis& diagnosis);
/// Spares a large case the other searches, where a scale explains its worst row.
bool name_plain_scale(const Evidence& evidence, Diagnosis& diagnosis);
/// Solves for a cap, a clamp or an epsilon in the softmax.
bool fit_softmax(const Evidence& evidence, Dtype dtype, Diagnosis& diagnosis);
/// Sees whether the outputs are right but for the rounding errors of a narrower type.
bool fit_precision(const Trials& wrong_values, Diagnosis& diagnosis);
/// The contracts in narrower types that these outputs keep, and whose own rounding errors they bear.
std::vector<Contract> narrower_contracts(const Trials& wrong_values);
/// Names what the whole-output test finds, if it is the same in every case and leaves only rounding errors.
bool name_bias(const Evidence& evidence, Diagnosis& diagnosis);

/// The tiles by which cutting off or padding the keys comes near to these outputs.
std::vector<size_t> solve_tiles(const Trials& wrong_values);

/// If exp overflowed or underflowed, says so, and returns the failures that this does not explain.
Trials explain_range(const Trials& failing, std::span<const Outcome> outcomes, Diagnosis& diagnosis);

/// "only with 129 keys or more; all 212 other cases passed", or nothing if the failures share nothing that
/// sets them apart. A threshold is not worth giving where an edge has been found.
std::string shared_trait(std::span<const Outcome> outcomes, bool with_thresholds);

struct ErrorPattern {
  std::shared_ptr<const Trial> trial;  ///< The failing case whose errors show most, if any has an output.
  std::string text;                    ///< "latents 65 and up", if its wrong entries lie only there.
};
ErrorPattern find_pattern(const Trials& failing);

/// Whether every entry has four decimals, as nearly as the type can hold them.
bool looks_rounded(const Matrix& output, Dtype dtype);

size_t wrong_entries(const Trials& trials);

}  // namespace resampler
