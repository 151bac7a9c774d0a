// The commands that run our own engines.
#include <fmt/ranges.h>

#include "commands.hpp"
#include "resampler/golden.hpp"
#include "resampler/properties.hpp"
#include "resampler/proven.hpp"
#include "resampler/reference.hpp"
#include "resampler/simd.hpp"
#include "resampler/text.hpp"
#include "terminal.hpp"

namespace resampler::cli {
namespace {

Engine engine_named(const std::string& name) {
  if (name == "proven") return [](const Problem& problem) { return proven_answer(problem); };
  if (name == "fast") return [](const Problem& problem) { return round_exactly(fast_forward(problem)); };
  return reference_answer;
}

void print_differences(const GoldenResult& result) {
  constexpr size_t kShown = 20;
  const size_t count = result.differences.size();
  for (size_t i = 0; i < std::min(count, kShown); ++i) {
    print(printable(fmt::format("{}: {}\n", result.file.string(), result.differences[i])));
  }
  if (count > kShown) {
    print(printable(fmt::format("{}: and {} more\n", result.file.string(), count - kShown)));
  }
}

struct GoldenCounts {
  size_t files = 0;
  size_t differing = 0;

  void operator()(const GoldenResult& result) {
    ++files;
    differing += result.differences.empty() ? 0 : 1;
    print_differences(result);
  }
};

}  // namespace

int run_forward(const Settings& settings) {
  const Case arguments = read_case(settings.input, settings.heads).arguments;
  const Engine engine = engine_named(settings.engine.empty() ? "proven" : settings.engine);
  print(format_matrix(naming_file(settings.input, [&] { return engine(arguments); }).values) + "\n");
  return kExitPass;
}

int run_golden_verify(const Settings& settings) {
  GoldenCounts counts;
  verify_goldens(settings.folder, engine_named(settings.engine), std::ref(counts));
  print(counts.differing == 0
            ? fmt::format("PASS: {} golden files verified\n", counts.files)
            : fmt::format("FAIL: {} of {} golden files are wrong\n", counts.differing, counts.files));
  return counts.differing == 0 ? kExitPass : kExitFail;
}

int run_golden_regenerate(const Settings& settings) {
  GoldenCounts counts;
  regenerate_goldens(settings.folder, engine_named(settings.engine), std::ref(counts));
  print(fmt::format("{} of {} golden files changed\n", counts.differing, counts.files));
  return kExitPass;
}

int run_golden_add(const Settings& settings) {
  if (settings.input == "-" && !settings.name) throw InputError("a case from stdin needs --name");
  const Path file = Path(settings.folder) / (settings.name.value_or(Path(settings.input).stem()) + ".json");
  CaseFile source = read_case(settings.input, settings.heads);
  print_differences(naming_file(settings.input, [&] {
    return add_golden(std::move(source), file, settings.why, engine_named(settings.engine));
  }));
  print(printable(fmt::format("added {}\n", file.string())));
  return kExitPass;
}

int run_fuzz(const Settings& settings) {
  const std::uint64_t seed = settings.check.suite.seed;
  Distribution distribution;
  if (const auto failure = fuzz_engines(seed, settings.fuzz_cases, &distribution)) {
    print(fmt::format("FAIL: case {} of seed {}: {}\n{}", failure->index, seed, failure->message,
                      format_case(failure->arguments)));
    return kExitFail;
  }
  print(fmt::format("PASS: {} cases (seed {}) in both orders on {}\n", settings.fuzz_cases, seed,
                    fmt::join(simd_targets(), ", ")));
  for (const auto& [aspect, counts] : distribution) {
    std::vector<std::string> parts;
    for (const auto& [label, count] : counts) parts.push_back(fmt::format("{} ({})", label, count));
    print(fmt::format("  {}: {}\n", aspect, fmt::join(parts, ", ")));
  }
  print(fmt::format("In {} cases the bound is infinite, so only the proven digits were compared.\n",
                    distribution["bound"]["infinite"]));
  return kExitPass;
}

}  // namespace resampler::cli
