#include "run/tally.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "diagnose/edges.hpp"
#include "diagnose/sizes_met.hpp"
#include "resampler/proven.hpp"

namespace resampler {
namespace {

Outcome outcome_of(const Trial& trial, std::string_view family) {
  const auto [lowest, highest] = std::ranges::minmax(trial.correct.top_scores.cells());
  return {trial.shape, family, trial.symptom(), lowest, highest};
}

/// Not a mask that hides nothing, zeros that are added, or a batch of one.
Features options_at_work(const Case& arguments) {
  Arguments<MatrixView> at_work = *Problem(arguments);
  for (const size_t index : arguments.given()) {
    const auto& kind = kTensors[index];
    const auto cells = arguments.tensor(index).cells();
    const bool is_neutral = std::ranges::count(cells, kind.neutral()) == std::ssize(cells);
    if (is_neutral && (kind.role == Role::kMask || kind.role == Role::kAddend)) at_work.tensor(index) = {};
  }
  if (arguments.spec.batch.feats == 1) at_work.spec.batch = {};
  return Problem(at_work).features();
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

void lead_with_a_wrong_shape(const Trials& failing, Report& report) {
  const auto found = std::ranges::find(failing, Trial::kWrongShape, &Trial::symptom);
  const bool is_alone = report.cases.size() == 1;  // A square output then has only its values to show it.
  if (found == failing.end() && !(is_alone && failing[0]->symptom() == Trial::kWrongValues)) return;
  const Trial& trial = is_alone ? *failing[0] : **found;
  const bool is_transposed = trial.accepts(transposed(trial.reply.output));
  if (is_transposed) report.probing.reset();  // Only square probes could be read, and they were misread.
  if (is_alone && !is_transposed) return;     // The counterexample comes next, and says the same.
  report.notes.insert(report.notes.begin(),
                      fmt::format("In {} it {}.{}", trial.name, trial.failure(),
                                  is_transposed ? " Transposed, that output is right." : ""));
}

std::string too_noisy(const Contract& contract, const std::string& consequence) {
  return fmt::format(
      "No output is provably wrong, but {}'s rounding errors are so large that {}. Use cases where "
      "attention shows, such as those from `generate`.",
      traits(contract.arithmetic()).name, consequence);
}

}  // namespace

Tally::Tally(std::string subject, const Contract& contract, ShapeLimits limits) : limits_(std::move(limits)) {
  contract.validate();
  report_.subject = std::move(subject);
  report_.contract = contract;
}

void Tally::add(const std::shared_ptr<const Trial>& trial, std::string_view family) {
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> taken = now - std::exchange(last_added_, now);
  report_.cases.push_back({trial->name, family, trial->shape, trial->failure(), taken.count()});
  if (trial->symptom() == Trial::kOverflow) {
    doubt_ = fmt::format(
        "{} cannot be judged: it has an input or intermediate of {:.3g}, and {} ends at {:.5g}, so "
        "correct code can overflow on it. Scale the case down, or use a wider type.",
        trial->name, trial->correct.largest, traits(contract().arithmetic()).name,
        traits(contract().arithmetic()).largest());
    return;
  }
  outcomes_.push_back(outcome_of(*trial, family));
  report_.options.bits |= options_at_work(trial->arguments).bits;
  const size_t alike = ++counts_[{family, trial->symptom()}];
  const bool varied = alike <= (family == "golden" || family == "file" ? 12 : 3);
  if (trial->failed()) {
    const bool smallest = failing().empty() || numbers(trial) < numbers(failing()[0]);
    if (smallest || varied) keep(evidence_.failing, trial, smallest ? SIZE_MAX : 25'000'000);
    return;
  }
  if (varied) keep(evidence_.passing, trial, 500'000);
  report_.allowance_used = std::max(report_.allowance_used, trial->judgement.most_used);
  if (!failing().empty()) return;
  Planting planting(*trial);
  sensitivity_.add(planting);  // First, since it knows best which entries to sample.
  shortcuts_.add(planting);
  exposure_.add(planting);
  if (proves_nothing(*trial)) doubt_ = too_noisy(contract(), trial->name + " cannot be judged");
}

void Tally::run_out_of_time(const Trial& trial) {
  doubt_ = fmt::format(
      "No output is wrong, but the code is too slow for {} ({}): it did not finish in time. Raise "
      "--timeout, or give the sizes that the code is for, such as --heads and --n-feats.",
      trial.name, describe(trial.shape));
}

std::string Tally::doubt() const {
  const std::string shortcut = shortcuts_.blind_spot();
  return !doubt_.empty() || shortcut.empty() ? doubt_ : too_noisy(contract(), shortcut + " would pass too");
}

Report Tally::passed() const {
  Report report = report_;
  if (const std::string why = doubt(); !why.empty()) {
    report.verdict = Verdict::kInconclusive;
    report.notes.push_back(why);
  } else if (size() == 0) {
    throw InputError("no case is inside both the shape limits and the dtype's range");
  }
  report.not_exposable = exposure_.not_cleared(report.contract);
  if (size() == 0) return report;
  Coverage& coverage = report.coverage.emplace();
  if (skipped_for_time_ > 0) {
    coverage.not_tried.push_back(
        fmt::format("{} large cases that the code is too slow for (see --timeout)", skipped_for_time_));
  }
  std::vector<Shape> shapes = collect(outcomes_, &Outcome::shape);
  note_sizes_met(shapes, limits_, coverage);
  if (report.repeats == 0) coverage.not_tried.emplace_back("repeated calls");
  sensitivity_.note_in(coverage);
  exposure_.note_in(coverage);
  return report;
}

Report Tally::failed(const Diagnosis& diagnosis, const Trial& shown) const {
  Report report = report_;
  report.verdict = Verdict::kFail;
  for (const auto& cause : diagnosis.causes) {
    report.findings.push_back({cause.name, cause.explain(shown.arguments)});
  }
  report.notes = diagnosis.notes;
  report.edges = diagnosis.edges;
  // Shrinking can find a failure below an edge.
  std::erase_if(report.edges, [&](const Edge& edge) { return !is_past({&edge, 1}, shown.shape); });
  report.probing = diagnosis.probing;
  lead_with_a_wrong_shape(failing(), report);
  const bool has_stage = report.probing && !report.probing->stage.empty();
  if (report.findings.empty() || diagnosis.is_partial) {
    std::vector<Outcome> outcomes = outcomes_;
    if (outcomes.size() > 1) {
      outcomes.push_back(
          outcome_of(shown, std::ranges::find(report.cases, shown.name, &CaseResult::name)->family));
    }
    if (report.findings.empty() && report.notes.empty() && !has_stage &&
        shown.symptom() == Trial::kWrongValues) {
      report.notes.emplace_back("No catalogued mistake reproduces these outputs.");
    }
    // Saved outputs cannot be searched for an edge, so there the sizes that were sent must tell.
    const bool with_thresholds = report.edges.empty() && (!has_stage || outcomes[0].family == "file");
    std::erase_if(outcomes, [&](const Outcome& o) { return !is_past(report.edges, o.shape); });
    if (const std::string trait = shared_trait(outcomes, with_thresholds); !trait.empty()) {
      report.notes.push_back(fmt::format("Among the cases sent{}, it fails {}.",
                                         report.edges.empty() ? "" : " at such sizes", trait));
    }
  }
  if (!shown.expected.is_fair) {
    report.notes.push_back(
        fmt::format("This case is beyond {}'s range or precision, so correct code can fail it too.",
                    traits(report.contract.arithmetic()).name));
  }
  report.counterexample = {shown.name,         shown.arguments, shown_expectation(shown),
                           shown.reply.output, shown.failure(), shown.reply.detail};

  if (const ErrorPattern pattern = find_pattern(failing()); pattern.trial) {
    report.mapped_case = pattern.trial->name;
    report.error_map = pattern.trial->judgement.used;
    report.error_pattern = pattern.text;
  }
  return report;
}

void advise(Diagnosis& diagnosis, const Contract& promised,
            const std::function<Tally(const Contract&)>& run) {
  for (const Contract& looser : diagnosis.looser) {
    size_t cases = 0;
    try {
      const Tally tally = run(looser);
      cases = tally.is_clean() ? tally.size() : 0;
    } catch (const InputError&) {  // The case has numbers that the narrower type does not reach.
      continue;
    }
    if (cases == 0) continue;
    const bool only_rounding = looser.dtype == promised.dtype && looser.compute == promised.compute;
    diagnosis.notes.push_back(fmt::format("If that is intended, {}: run so, it passed {} {}.",
                                          only_rounding && looser.rounded
                                              ? "add --rounded"
                                              : fmt::format("pass {}", fmt::join(looser.words(), " ")),
                                          cases, cases == 1 ? "case" : "cases"));
    return;
  }
}

}  // namespace resampler
