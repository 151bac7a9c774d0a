// An exp that overflows or underflows leaves no values to reproduce, so this matches where the failures are.
#include <algorithm>

#include "diagnose/diagnose.hpp"

namespace resampler {
namespace {

bool is_broken(Trial::Symptom symptom) {
  return symptom == Trial::kNotFinite || symptom == Trial::kException;
}

/// A little short of where a sum of exps leaves float16, or else float32.
double reach_of_exp(const Contract& contract, const Shape& shape) {
  return (contract.arithmetic() == Dtype::kFloat16 ? 9.5 : 86) - std::log(static_cast<double>(shape.keys()));
}

/// Whether every failing row has a head whose top score is out of exp's reach, from 0 or from the case's top.
bool only_extreme_rows_fail(const Trial& trial) {
  const double reach = reach_of_exp(trial.contract, trial.shape);
  const Matrix& tops = trial.correct.top_scores;
  const double highest = std::ranges::max(tops.cells());
  const auto extreme = [&](double top) { return std::abs(top) > reach || highest - top > reach; };
  if (trial.symptom() == Trial::kException) return std::ranges::any_of(tops.cells(), extreme);
  if (trial.symptom() != Trial::kNotFinite && trial.symptom() != Trial::kWrongValues) return false;
  for (size_t row = 0; row < tops.rows(); ++row) {
    if (std::ranges::max(trial.judgement.used.row(row)) > 1 && std::ranges::none_of(tops.row(row), extreme)) {
      return false;
    }
  }
  return true;
}

}  // namespace

Trials explain_range(const Trials& failing, std::span<const Outcome> outcomes, Diagnosis& diagnosis) {
  if (failing.empty()) return failing;
  constexpr double kPastEveryType = 750;
  bool overflows = false;
  bool survives_high = false;
  size_t broken = 0;
  for (const Outcome& o : outcomes) {
    const double reach = reach_of_exp(failing[0]->contract, o.shape);
    survives_high |=
        o.highest_top > kPastEveryType && o.lowest_top > o.highest_top - reach && !is_broken(o.symptom);
    if (!is_broken(o.symptom)) continue;
    const bool low = o.lowest_top < -reach || o.highest_top - o.lowest_top > reach;
    if (!low && o.highest_top <= reach) return failing;
    overflows |= !low;
    ++broken;
  }
  size_t all_entries = 0;
  for (const auto& trial : failing) all_entries += trial->expected.values.cells().size();
  // Code that breaks everywhere says nothing about exp.
  // If some huge scores survive and others do not, something other than exp overflows.
  if (broken == 0 || (broken == outcomes.size() && wrong_entries(failing) >= all_entries) ||
      (overflows && survives_high)) {
    return failing;
  }
  Trials unexplained;
  for (const auto& trial : failing) {
    if (only_extreme_rows_fail(*trial)) continue;
    if (is_broken(trial->symptom())) return failing;
    unexplained.push_back(trial);
  }
  if (broken == 1 &&
      std::ranges::any_of(outcomes, [](const Outcome& o) { return o.symptom == Trial::kException; })) {
    return failing;
  }
  diagnosis.add(
      "softmax-range",
      overflows || !survives_high
          ? "it breaks only where a score is beyond the range of exp; subtract each row's maximum before exp"
          : "it breaks only where a row's scores are all far below zero or below another row's; subtract "
            "each row's own maximum, starting from -inf");
  return unexplained;
}

}  // namespace resampler
