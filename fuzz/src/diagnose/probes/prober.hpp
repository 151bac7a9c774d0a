// probes/ reads the implementation's insides through its outputs. Each probe is an ordinary case, judged as
// any other, in which one stage of the block has something to do and the stages before it have passed.
// `probes` takes the steps below in order. `reading` and `weights_fault` say what a stage does instead, and
// `follow_ups` tells apart the stages that can give the same wrong weights. No verdict rests on the numbers
// in this folder, and they are arbitrary unless a comment derives them.
#pragma once

#include "cases/probe_cases.hpp"
#include "diagnose/probes/probes.hpp"
#include "diagnose/probes/reading.hpp"

namespace resampler {

using MakeCase = std::function<Case()>;
using Answered = std::shared_ptr<const Trial>;

/// What the steps share. A step returns whether the search is over.
class Prober {
 public:
  Prober(const Case& like, const Contract& contract, const ProbeOptions& options);

  /// Nothing if it cannot be asked.
  Answered run(std::string_view name, const MakeCase& make);
  /// Whether it failed, by more than a lesser fault than the one that is sought.
  bool is_wrong(const Answered& trial) const;
  bool is_right(const Answered& trial) const { return trial && !is_wrong(trial); }
  /// Whether a case's true output is the one that a probe got.
  bool would_give(const MakeCase& make, const Trial& probe) const;

  /// Lists the stage as right, if a probe has been answered since the last one was.
  void passed(std::string_view stage);
  /// Always true.
  bool found(std::string_view stage, std::string instead);
  /// "With `setting`, `subject` are ...", or what became of the probe if it has no output to read.
  bool found(std::string_view stage, std::string_view setting, std::string_view subject, const Trial& trial,
             const std::function<Reading()>& read);
  /// Names the mistake if the probe's error is too large for a lack of precision.
  void blame(std::string name, std::string explanation, const Trial& trial);

  /// The attention term as the heads' outputs, for a Wo that shows them.
  Reading heads_in(const Trial& trial, double unit = ProbeCases::kHeadsGain) const;

  ProbeCases cases;
  Contract contract;
  const ProbeOptions& options;
  ProbeResult result;

 private:
  bool has_answer_ = false;
  double faintest_;
};

inline bool has_values(const Trial& trial) { return !trial.judgement.used.cells().empty(); }
inline bool is_finite(const Trial& trial) {
  return has_values(trial) && trial.symptom() != Trial::kNotFinite;
}

inline constexpr auto kSigns = ProbeCases::balanced_sign;

// The steps.
bool probe_residual(Prober& p);
bool probe_running_sums(Prober& p);
bool probe_values(Prober& p);
bool probe_rows(Prober& p);
bool probe_wv_and_wo(Prober& p);
bool probe_equal_weights(Prober& p);
bool probe_mild_scores(Prober& p);
bool probe_norms_on_heads(Prober& p);
bool probe_scores(Prober& p);
bool probe_wq_and_wk(Prober& p);
bool probe_magnitudes(Prober& p);
bool probe_options(Prober& p);
bool probe_mask(Prober& p);

/// For an optional tensor, by its place in kTensors.
std::pair<const char*, const char*> stage_and_mistake_of(size_t option);

struct FaultyPart {
  std::string text;  ///< To follow a sentence; empty if no part was found.
  bool is_in_each_head = false;
};

/// Whether the fault is in the last rows or columns of one tensor of a failed probe.
FaultyPart part_at_fault(Prober& p, size_t index, const Trial& failed);

}  // namespace resampler
