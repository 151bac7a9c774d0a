#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "resampler/answer.hpp"
#include "resampler/case_file.hpp"
#include "resampler/check.hpp"
#include "resampler/execution.hpp"
#include "run/probing.hpp"

namespace resampler {
namespace {

namespace fs = std::filesystem;

std::shared_ptr<Trial> trial_for(const std::string& name, Case arguments, const Contract& contract) {
  for (const size_t index : arguments.given()) {
    if (std::isfinite(rounded_to(contract.storage(), largest_size(arguments.tensor(index).cells()))))
      continue;
    Problem(arguments).require_finite();
    throw InputError(fmt::format("{}: has numbers too large for {}", kTensors[index].name,
                                 traits(contract.storage()).name));
  }
  auto trial = std::make_shared<Trial>(name, std::move(arguments), contract);
  if (contract.is_rounded()) {
    // Refuses an output too large to have four decimals.
    round_exactly(
        entrywise([](double x) { return std::clamp(x, -kMaxOutput, kMaxOutput); }, trial->expected.values));
  }
  return trial;
}

Reply saved_reply(const Path& file, const Shape& shape) {
  if (file != "-" && !fs::exists(file)) {
    return {Reply::kNoOutput, {}, fmt::format("has no output: {} is missing", file.string())};
  }
  try {
    return reply_with(read_output(file), shape, true);
  } catch (const NotAMatrix& error) {
    return {Reply::kNoOutput,
            {},
            fmt::format("saved something other than a matrix in {}: {}", file.string(), error.what())};
  }
}

/// Each case with the output that has its name, in any format.
std::vector<std::pair<Path, Path>> pair_folders(const Path& cases, const Path& outputs) {
  auto saved = files_by_name(outputs, kOutputExtensions);
  saved.merge(files_by_name(outputs, std::array<std::string_view, 1>{".pt"}));  // To be told how to save it.
  std::vector<std::pair<Path, Path>> pairs;
  for (const auto& [name, file] : cases_by_name(cases, outputs)) {
    pairs.emplace_back(file,
                       saved.contains(name) ? saved.at(name) : outputs / file.lexically_relative(cases));
  }
  return pairs;
}

/// `judge_all` judges the outputs under a contract: the promised one, and any that might be suggested. It
/// fills `probes` with those among them.
Report conclude(const Contract& contract, const std::function<Tally(const Contract&)>& judge_all,
                const Trials& probes = {}) {
  const Tally tally = judge_all(contract);
  if (tally.failing().empty()) return tally.passed();
  const Evidence evidence = with_saved_probes(tally, probes);
  Diagnosis diagnosis = diagnose(evidence, tally.outcomes());
  add_probing(evidence, diagnosis);
  advise(diagnosis, contract, judge_all);
  return tally.failed(diagnosis, *tally.failing()[0]);
}

}  // namespace

Report compare(const Path& cases, const Path& outputs, const Contract& contract,
               std::optional<size_t> heads) {
  if (!fs::is_directory(cases) && fs::is_directory(outputs)) {
    throw InputError(fmt::format("{} is a folder and {} is not; give two files or two folders",
                                 outputs.string(), cases.string()));
  }
  const auto pairs =
      fs::is_directory(cases) ? pair_folders(cases, outputs) : std::vector{std::pair(cases, outputs)};
  Trials probes;
  const auto judge_all = [&](const Contract& tried) {
    probes.clear();
    Tally tally(outputs.string(), tried);
    for (size_t i = 0; i < pairs.size(); ++i) {
      checkpoint({"cases", i, pairs.size()});
      const Path& file = pairs[i].first;
      Case arguments = read_case(file, heads).arguments;
      Reply reply = saved_reply(pairs[i].second, arguments.shape());
      const auto trial =
          naming_file(file, [&] { return trial_for(file.string(), std::move(arguments), tried); });
      trial->receive(std::move(reply));
      tally.add(trial, "file");
      if (file.filename().string().contains("-probe-")) probes.push_back(trial);
    }
    return tally;
  };
  Report report = conclude(contract, judge_all, probes);
  if (report.counterexample) report.counterexample->file = report.counterexample->origin;
  return report;
}

Report compare(Case arguments, const Reply& reply, const Contract& contract) {
  std::shared_ptr<const Trial> first;  // It takes the arguments over.
  return conclude(contract, [&](const Contract& tried) {
    Tally tally("the output", tried);
    const auto trial = trial_for("the case", first ? Case(first->arguments) : std::move(arguments), tried);
    if (!first) first = trial;
    trial->receive(reply);
    tally.add(trial, "file");
    return tally;
  });
}

}  // namespace resampler
