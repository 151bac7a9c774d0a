#include "tally.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "resampler/answer.hpp"

namespace resampler {
namespace {

Outcome outcome_of(const Trial& trial, std::string_view family) {
  const auto [lowest, highest] = std::ranges::minmax(trial.correct.top_scores.cells());
  return {trial.shape, family, trial.symptom(), lowest, highest};
}

Matrix shown_expectation(const Trial& trial) {
  const auto printable = [](double x) { return std::abs(x) < kMaxOutput / 2; };
  const Matrix& values = trial.expected.values;
  return trial.contract.is_rounded() && std::ranges::all_of(values.cells(), printable)
             ? round_exactly(values).values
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
  if (!trial->failed()) {
    report_.allowance_used = std::max(report_.allowance_used, trial->judgement.most_used);
    if (evidence_.empty()) exposure_.add(*trial);
    return;
  }
  constexpr size_t kMostNumbers = 25'000'000;
  const auto alike = std::ranges::count_if(
      outcomes_, [&](const Outcome& o) { return o.family == family && o.symptom == trial->symptom(); });
  const bool smallest = evidence_.empty() || trial->shape.numbers() < evidence_[0]->shape.numbers();
  const bool varied =
      alike <= (family == "golden" || family == "file" ? 12 : 3) && evidence_numbers_ < kMostNumbers;
  if (!smallest && !varied) return;
  evidence_numbers_ += trial->shape.numbers();
  const auto numbers = [](const auto& kept) { return kept->shape.numbers(); };
  evidence_.insert(std::ranges::upper_bound(evidence_, trial->shape.numbers(), {}, numbers), trial);
}

Report Tally::passed() const {
  Report report = report_;
  report.not_exposable = exposure_.unexposed(report.contract);
  if (const std::string shortcut = exposure_.blind_spot(); !shortcut.empty()) {
    report.verdict = Verdict::kInconclusive;
    report.notes.push_back(
        fmt::format("No output is wrong, but {}'s rounding errors are so large here that {} would pass too. "
                    "Use cases where "
                    "attention shows, such as those from `generate`.",
                    traits(report.contract.arithmetic()).name, shortcut));
  }
  return report;
}

Report Tally::failed(const Diagnosis& diagnosis, const Trial& shown) const {
  Report report = report_;
  report.verdict = Verdict::kFail;
  for (const auto& cause : diagnosis.causes)
    report.findings.push_back({cause.name, cause.explain(shown.shape)});
  report.notes = diagnosis.notes;
  if (report.findings.empty()) {
    std::vector<Outcome> outcomes = outcomes_;
    if (outcomes.size() > 1)
      outcomes.push_back(
          outcome_of(shown, std::ranges::find(report.cases, shown.name, &CaseResult::name)->family));
    if (report.notes.empty() && shown.symptom() == Trial::kWrongValues)
      report.notes.emplace_back("No catalogued mistake reproduces these outputs.");
    if (const std::string trait = shared_trait(outcomes); !trait.empty())
      report.notes.push_back("It fails " + trait + ".");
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
  if (const auto mapped = std::ranges::max(evidence_, {}, interest); interest(mapped) > 0) {
    report.mapped_case = mapped->name;
    report.error_map = mapped->judgement.used;
  }
  return report;
}

}  // namespace resampler
