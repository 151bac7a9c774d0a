#include "run/counterexample.hpp"

#include <fmt/ranges.h>

#include "cases/shrink.hpp"
#include "diagnose/exposure.hpp"
#include "resampler/case_file.hpp"
#include "resampler/text.hpp"
#include "run/sending.hpp"

namespace resampler {
namespace {

using Clock = std::chrono::steady_clock;

std::string replay_command(const Implementation& implementation, const CheckOptions& options,
                           const std::optional<Path>& only_case) {
  std::vector<std::string> words = options.replay_prefix;
  const auto append = [&](const std::vector<std::string>& more) { words.append_range(more); };
  if (only_case) append({"--case", only_case->string()});
  if (!only_case && options.goldens) append({"--golden", options.goldens->string()});
  if (!only_case && !options.goldens) append({"--seed", std::to_string(options.suite.seed)});
  if (!only_case && options.suite.cases) append({"--cases", std::to_string(*options.suite.cases)});
  append(options.suite.contract.words());
  append(options.suite.limits.words());
  append(implementation.command_words);
  std::ranges::transform(words, words.begin(), shell_word);
  return fmt::format("{}", fmt::join(words, " "));
}

}  // namespace

std::shared_ptr<const Trial> smallest_failure(const Implementation& implementation, const Trials& evidence,
                                              const ShapeLimits& limits, double seconds) {
  const auto deadline =
      Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
  constexpr size_t kMostStarts = 6;
  // A search through thousands of cases could find one that fails a statistical test by chance.
  Trials starts = evidence;
  std::erase_if(starts, [](const auto& t) {
    return t->symptom() == Trial::kTimeout || t->symptom() == Trial::kBiased;
  });
  starts.resize(std::min(starts.size(), kMostStarts));
  std::shared_ptr<const Trial> best = starts.empty() ? evidence[0] : starts[0];
  for (std::shared_ptr<const Trial> current : starts) {
    // Not down to the very edge of the allowance, where the mistake would be hard to see.
    const double clear = std::min(2.0, current->judgement.most_used);
    const auto still_fails = [&](const Case& simpler) {
      const auto trial = std::make_shared<Trial>(current->name, simpler, current->contract);
      if (!trial->expected.is_fair || send(implementation, trial)->symptom() != current->symptom()) {
        return false;
      }
      if (trial->symptom() == Trial::kWrongValues && trial->judgement.most_used < clear) return false;
      if (!is_conclusive(*trial) && is_conclusive(*current)) return false;  // Fixed code should pass it.
      current = trial;
      return true;
    };
    minimise(
        shrinkable(current->arguments, admitting(limits, current->shape), current->contract.arithmetic()),
        still_fails, deadline);
    if (current->shape.numbers() < best->shape.numbers() ||
        (best == starts[0] && current->name == best->name))
      best = current;
    if (best->shape.keys() <= 4 && best->shape.width <= 4) break;
  }
  return best;
}

void save_counterexample(Report& report, const Implementation& implementation, const CheckOptions& options,
                         bool stands_alone) {
  Counterexample& example = *report.counterexample;
  const Contract& contract = report.contract;
  constexpr size_t kMostNumbersAsText = 1'000'000;
  const bool as_text = example.arguments.shape().numbers() <= kMostNumbersAsText;
  const std::string bytes = as_text ? format_case(example.arguments)
                                    : format_safetensors_case(example.arguments, contract.storage());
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
  example.replay = replay_command(implementation, options, stands_alone ? file : options.only_case);
}

}  // namespace resampler
