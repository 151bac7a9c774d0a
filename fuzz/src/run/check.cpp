#include "resampler/check.hpp"

#include <fmt/ranges.h>

#include "cases/block.hpp"
#include "cases/demand.hpp"
#include "diagnose/history.hpp"
#include "resampler/proven.hpp"
#include "run/counterexample.hpp"
#include "run/probing.hpp"
#include "run/sending.hpp"
#include "subject/recovery.hpp"

namespace resampler {
namespace {

/// A replayed case is taken as it is, unless limits were given.
Case read_only_case(const CheckOptions& options) {
  const ShapeLimits& limits = options.suite.limits;
  const bool one_head_count = limits.heads && limits.heads->ends().size() == 1;
  const Case stored =
      read_case(*options.only_case, one_head_count ? std::optional(limits.heads->least()) : std::nullopt)
          .arguments;
  return naming_file(*options.only_case, [&] {
    const std::optional<Case> sent = as_block(stored, limits.block);
    if (!sent) {
      throw InputError(fmt::format(
          "is not a case of {}: its options are [{}], its eps is {} and its scale {}. A norm cannot be added "
          "to a case, and the numbers must agree",
          fmt::join(ShapeLimits{.block = limits.block}.words(), " "),
          fmt::join(Problem(stored).features().names(), ", "), stored.spec.eps,
          Wiring(stored).right_scale()));
    }
    const Shape shape = sent->shape();
    if (!admitting(limits, shape).allows(shape)) {
      throw InputError(
          fmt::format("is outside the shape limits ({}), so no case would run", describe(shape)));
    }
    const auto held = held_by(options.suite.contract.storage(), *sent);
    if (!held) throw InputError("has numbers too large for the dtype");
    return *held;
  });
}

/// A run may prove the user's goldens once, and then send them under several contracts.
using Goldens = std::optional<std::vector<NamedCase>>;

Suite suite_for(const SuiteOptions& options, const Goldens& goldens) {
  return goldens ? Suite(*goldens, options, is_fair_case) : Suite(options, is_fair_case);
}

/// The run again under another contract, for advice. Slow code gets only the cases that it does quickly.
Tally run_under(const Contract& contract, const Implementation& implementation, CheckOptions options,
                const Goldens& goldens) {
  constexpr Patience kBrief{0.2, false};  // Arbitrary.
  options.suite.contract = contract;
  Tally tally(implementation.name, contract, options.suite.limits);
  if (!options.only_case) {
    send_suite(implementation, suite_for(options.suite, goldens), kBrief, tally);
    return tally;
  }
  const Case arguments = read_only_case(options);
  tally.add(send(implementation, std::make_shared<Trial>("", arguments, contract)), "file");
  return tally;
}

/// The cheap case with the most wrong entries, where a rerun is least likely to give the same by chance.
const std::shared_ptr<const Trial>& loudest(const Trials& failing) {
  constexpr double kMostWork = 1e7;  // Arbitrary.
  return *std::ranges::max_element(failing, {}, [](const auto& trial) {
    return work(trial->shape) <= kMostWork ? trial->judgement.wrong : 0;
  });
}

/// The cause, then a small case that shows it.
Report report_failure(const Implementation& implementation, const CheckOptions& options,
                      const Goldens& goldens, const Suite* suite, const Tally& tally, bool passed_before) {
  const Trials& evidence = tally.failing();
  auto history = diagnose_reruns(implementation, suite, *loudest(evidence), passed_before);
  // Without a restart to prove it, state is only a guess from matching outputs, so then it comes last.
  if (!history && suite != nullptr && implementation.restart)
    history = diagnose_state(implementation, *suite, evidence);
  const Evidence further = history ? Evidence() : investigate(implementation, options, suite, tally);
  Diagnosis diagnosis = history ? *history : diagnose(further, tally.outcomes());
  if (!history && suite != nullptr && !implementation.restart && diagnosis.causes.empty()) {
    history = diagnose_state(implementation, *suite, evidence);
    diagnosis = history.value_or(diagnosis);
  }
  if (!history) add_probing(further, diagnosis);

  const auto shown = history ? evidence[0]
                             : smallest_failure(implementation, further.failing, options.suite.limits,
                                                options.shrink_seconds);
  const bool needs_earlier_calls = !history && suite != nullptr && passes_when_fresh(implementation, *shown);
  if (needs_earlier_calls) {
    diagnosis.notes.emplace_back("This case passes in a fresh process: the fault depends on earlier calls.");
  }
  advise(diagnosis, tally.contract(),
         [&](const Contract& looser) { return run_under(looser, implementation, options, goldens); });
  Report report = tally.failed(diagnosis, *shown);
  if (options.save_dir) {
    save_counterexample(report, implementation, options,
                        !history && !needs_earlier_calls && is_conclusive(*shown));
  }
  return report;
}

}  // namespace

Report check(const Implementation& subject, const CheckOptions& options) {
  if (options.goldens && (options.only_case || options.suite.cases)) {
    throw InputError("--golden runs every file in the folder, so it takes neither --case nor --cases");
  }
  options.suite.limits.validate();
  const Implementation implementation = recovering(subject);
  const Contract& contract = options.suite.contract;
  Tally tally(implementation.name, contract, options.suite.limits);
  if (options.only_case) {
    const auto trial =
        std::make_shared<Trial>(options.only_case->string(), read_only_case(options), contract);
    tally.add(send(implementation, trial), "file");
    return tally.failing().empty() ? tally.passed()
                                   : report_failure(implementation, options, {}, nullptr, tally, false);
  }

  Goldens goldens;
  if (options.goldens) {
    goldens = read_goldens(*options.goldens, [](const Problem& problem) { return proven_answer(problem); });
  }
  const Suite suite = suite_for(options.suite, goldens);
  const Patience patience{options.patience_seconds};
  tally.skip(suite.skipped());
  send_suite(implementation, suite, patience, tally);
  const bool passed_before = tally.is_clean() && send_repeats(implementation, suite, patience, tally);
  Report report = tally.failing().empty()
                      ? tally.passed()
                      : report_failure(implementation, options, goldens, &suite, tally, passed_before);
  if (report.coverage && suite.is_short())
    report.coverage->not_tried.emplace_back(
        "the rest of a default run, whose other inputs show other faults (see --cases)");
  if (!options.goldens) report.seed = options.suite.seed;
  return report;
}

Report check(const std::function<Matrix(const Case&)>& forward, const CheckOptions& options) {
  const auto call = [&](const Case& arguments) -> Reply {
    try {
      return {Reply::kOutput, forward(arguments)};
    } catch (const std::exception& error) {
      return {Reply::kException, {}, "threw an exception", error.what()};
    }
  };
  return check(Implementation{"the callable", call}, options);
}

}  // namespace resampler
