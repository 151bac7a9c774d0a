#include "resampler/check.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "cases/suite.hpp"
#include "diagnose/state.hpp"
#include "resampler/execution.hpp"
#include "resampler/shrink.hpp"
#include "resampler/text.hpp"
#include "run/tally.hpp"

namespace resampler {
namespace {

using Clock = std::chrono::steady_clock;

std::shared_ptr<Trial> run(const Implementation& implementation, std::shared_ptr<Trial> trial) {
  trial->receive(implementation.run(trial->arguments));
  return trial;
}

/// Runs on after wrong outputs until their spread can tell the cause, but not after a hang or a few crashes.
void run_suite(const Implementation& implementation, const Suite& suite, const Contract& contract,
               Tally& tally) {
  constexpr size_t kMostCrashes = 4;
  constexpr size_t kEnoughCases = 200;
  constexpr size_t kEnoughFailures = 50;
  size_t crashes = 0;
  size_t failures = 0;
  for (size_t index = 0; index < suite.size() && crashes < kMostCrashes; ++index) {
    checkpoint({"cases", index, suite.size()});
    auto [family, arguments] = suite.at(index);
    const auto trial = std::make_shared<Trial>(suite.name(index, family), std::move(arguments), contract);
    if (!trial->expected.is_fair) {  // Unusual limits can push a generated case out of the type's range.
      tally.skip(1);
      continue;
    }
    tally.add(run(implementation, trial), family);
    if (trial->failed() && ++failures >= kEnoughFailures && index + 1 >= kEnoughCases) return;
    crashes += trial->symptom() == Trial::kTimeout ? kMostCrashes : trial->symptom() == Trial::kCrash ? 1 : 0;
  }
}

/// A replayed case is taken as it is, unless limits were given.
Case read_only_case(const CheckOptions& options, ShapeLimits& limits) {
  const bool one_head_count = limits.heads && limits.heads->ends().size() == 1;
  const Case stored =
      read_case(*options.only_case, one_head_count ? std::optional(limits.heads->least()) : std::nullopt)
          .arguments;
  const Shape shape = stored.shape();
  if (!limits.feats && shape.feats == 0) limits.feats = Sizes(0);
  if (!limits.width && shape.width != shape.inner()) limits.width = Sizes(1, shape.width);
  return naming_file(*options.only_case, [&] {
    if (!limits.allows(shape)) {
      throw InputError(
          fmt::format("is outside the shape limits ({}), so no case would run", describe(shape)));
    }
    const auto held = held_by(options.suite.contract.arithmetic(), stored);
    if (!held) throw InputError("has numbers too large for the dtype");
    return *held;
  });
}

/// Shrinks a few failing cases, until one is small enough to read at a glance.
std::shared_ptr<const Trial> smallest_failure(const Implementation& implementation, const Trials& evidence,
                                              const ShapeLimits& limits, double seconds) {
  const auto deadline =
      Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
  constexpr size_t kMostStarts = 6;
  std::shared_ptr<const Trial> best = evidence[0];
  for (size_t i = 0; i < std::min(evidence.size(), kMostStarts); ++i) {
    std::shared_ptr<const Trial> current = evidence[i];
    if (current->symptom() == Trial::kTimeout) continue;
    // Not down to the very edge of the allowance, where the mistake would be hard to see.
    const double clear = std::min(2.0, current->judgement.most_used);
    const auto still_fails = [&](const Case& simpler) {
      const auto trial = std::make_shared<Trial>(current->name, simpler, current->contract);
      if (!trial->expected.is_fair || run(implementation, trial)->symptom() != current->symptom()) {
        return false;
      }
      if (trial->symptom() == Trial::kWrongValues && trial->judgement.most_used < clear) return false;
      current = trial;
      return true;
    };
    minimise(shrinkable(current->arguments, limits, current->contract.arithmetic()), still_fails, deadline);
    if (i == 0 || current->shape.numbers() < best->shape.numbers()) best = current;
    if (best->shape.keys() <= 4 && best->shape.width <= 4) break;
  }
  return best;
}

void save(Report& report, const Implementation& implementation, const CheckOptions& options) {
  Counterexample& example = *report.counterexample;
  const Contract& contract = report.contract;
  constexpr size_t kMostNumbersAsText = 1'000'000;
  const bool as_text = example.arguments.shape().numbers() <= kMostNumbersAsText;
  const std::string bytes = as_text ? format_case(example.arguments)
                                    : format_safetensors_case(example.arguments, contract.arithmetic());
  // Named after its content, so that no other case is replaced.
  const Path file = *options.save_dir / fmt::format("case-{:012x}.{}", std::hash<std::string>{}(bytes) >> 16,
                                                    as_text ? "json" : "safetensors");
  try {
    write_atomically(file, bytes);
  } catch (const InputError& error) {
    report.notes.push_back(fmt::format("The case was not saved: {}.", error.what()));
    return;
  }
  example.file = file;
  if (implementation.command_words.empty()) return;
  std::vector<std::string> words = options.replay_prefix;
  words.insert(words.end(), {"--case", file.string()});
  if (contract.dtype) words.insert(words.end(), {"--dtype", std::string(traits(*contract.dtype).name)});
  if (contract.rounded) words.emplace_back("--rounded");
  words.insert(words.end(), implementation.command_words.begin(), implementation.command_words.end());
  std::ranges::transform(words, words.begin(), shell_word);
  example.replay = fmt::format("{}", fmt::join(words, " "));
}

}  // namespace

Report check(const Implementation& implementation, const CheckOptions& options) {
  const Contract& contract = options.suite.contract;
  ShapeLimits limits = options.suite.limits;
  Tally tally(implementation.name, contract);
  std::optional<Suite> suite;
  if (options.only_case) {
    tally.add(run(implementation, std::make_shared<Trial>(options.only_case->string(),
                                                          read_only_case(options, limits), contract)),
              "file");
  } else {
    run_suite(implementation, suite.emplace(options.suite), contract, tally);
    tally.skip(suite->skipped());
    if (tally.size() == 0) throw InputError("no case is inside both the shape limits and the dtype's range");
  }

  Report report = tally.passed();
  if (const Trials& evidence = tally.failing(); !evidence.empty()) {
    Diagnosis diagnosis = tally.diagnose();
    // Without a restart to prove it, state is only a guess from matching outputs, so it comes last.
    const bool suspect_state = suite && (implementation.restart || diagnosis.causes.empty());
    const auto state = suspect_state ? diagnose_state(implementation, *suite, evidence) : std::nullopt;
    if (state) diagnosis = *state;
    auto shown =
        state ? evidence[0] : smallest_failure(implementation, evidence, limits, options.shrink_seconds);

    if (!state && suite && passes_when_fresh(implementation, *shown)) {
      diagnosis.notes.emplace_back(
          "This case passes in a fresh process: the fault depends on earlier calls.");
    }
    report = tally.failed(diagnosis, *shown);
    if (options.save_dir) save(report, implementation, options);
  }
  if (suite) report.seed = options.suite.seed;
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
