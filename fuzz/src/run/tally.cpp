#include "run/tally.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "resampler/proven.hpp"

namespace resampler {
namespace {

Outcome outcome_of(const Trial& trial, std::string_view family) {
  const auto [lowest, highest] = std::ranges::minmax(trial.correct.top_scores.cells());
  return {trial.shape, family, trial.symptom(), lowest, highest};
}

size_t numbers(const std::shared_ptr<const Trial>& trial) { return trial->shape.numbers(); }

/// In order of size, while the cases hold at most this many numbers.
void keep(Trials& kept, const std::shared_ptr<const Trial>& trial, size_t most_numbers) {
  size_t total = numbers(trial);
  for (const auto& other : kept) total += numbers(other);
  if (total <= most_numbers) kept.insert(std::ranges::upper_bound(kept, numbers(trial), {}, numbers), trial);
}

Matrix shown_expectation(const Trial& trial) {
  const auto printable = [](double x) { return std::abs(x) < kMaxOutput / 2; };
  const Matrix& values = trial.expected.values;
  return trial.contract.is_rounded() && std::ranges::all_of(values.cells(), printable)
             ? proven_answer(trial.arguments).values
             : values;
}

}  // namespace

Tally::Tally(std::string subject, const Contract& contract) {
  report_.subject = std::move(subject);
  report_.contract = contract;
}

void Tally::add(const std::shared_ptr<const Trial>& trial, std::string_view family) {
  outcomes_.push_back(outcome_of(*trial, family));
  report_.cases.push_back({trial->name, family, trial->shape, trial->failure()});
  const size_t alike = ++counts_[{family, trial->symptom()}];
  const bool varied = alike <= (family == "golden" || family == "file" ? 12 : 3);
  if (trial->failed()) {
    const bool smallest = failing().empty() || numbers(trial) < numbers(failing()[0]);
    if (smallest || varied) keep(evidence_.failing, trial, smallest ? SIZE_MAX : 25'000'000);
    return;
  }
  if (varied) keep(evidence_.passing, trial, 500'000);
  report_.allowance_used = std::max(report_.allowance_used, trial->judgement.most_used);
  if (failing().empty()) exposure_.add(*trial);
  if (proves_nothing(*trial)) unjudged_case_ = trial->name;
}

Report Tally::passed() const {
  Report report = report_;
  report.not_exposable = exposure_.unexposed(report.contract);
  report.exposure_is_complete = exposure_.tried_every_case();
  const std::string shortcut = exposure_.blind_spot();
  if (shortcut.empty() && unjudged_case_.empty()) return report;
  report.verdict = Verdict::kInconclusive;
  report.notes.push_back(
      fmt::format("No output is provably wrong, but {}'s rounding errors are so large {}. Use cases where "
                  "attention shows, such as those from `generate`.",
                  traits(report.contract.arithmetic()).name,
                  unjudged_case_.empty() ? fmt::format("that {} would pass too", shortcut)
                                         : fmt::format("that {} cannot be judged", unjudged_case_)));
  return report;
}

Report Tally::failed(const Diagnosis& diagnosis, const Trial& shown) const {
  Report report = report_;
  report.verdict = Verdict::kFail;
  for (const auto& cause : diagnosis.causes) {
    report.findings.push_back({cause.name, cause.explain(shown.shape)});
  }
  report.notes = diagnosis.notes;
  if (report.findings.empty() || diagnosis.is_partial) {
    std::vector<Outcome> outcomes = outcomes_;
    if (outcomes.size() > 1) {
      outcomes.push_back(
          outcome_of(shown, std::ranges::find(report.cases, shown.name, &CaseResult::name)->family));
    }
    if (report.findings.empty() && report.notes.empty() && shown.symptom() == Trial::kWrongValues) {
      report.notes.emplace_back("No catalogued mistake reproduces these outputs.");
    }
    if (const std::string trait = shared_trait(outcomes); !trait.empty()) {
      report.notes.push_back("It fails " + trait + ".");
    }
  }
  if (!shown.expected.is_fair) {
    report.notes.push_back(
        fmt::format("This case is beyond {}'s range or precision, so correct code can fail it too.",
                    traits(report.contract.arithmetic()).name));
  }
  report.counterexample = {shown.name,         shown.arguments, shown_expectation(shown),
                           shown.reply.output, shown.failure(), shown.reply.detail};

  // The map shows most on a case with many entries, and with right ones among them.
  const auto interest = [](const auto& trial) {
    const size_t entries = trial->judgement.used.cells().size();
    return std::min<size_t>(entries, 200) * (trial->judgement.wrong < entries ? 2 : 1) *
           (trial->judgement.passed() ? 0 : 1);
  };
  if (const auto mapped = std::ranges::max(failing(), {}, interest); interest(mapped) > 0) {
    report.mapped_case = mapped->name;
    report.error_map = mapped->judgement.used;
  }
  return report;
}

}  // namespace resampler
