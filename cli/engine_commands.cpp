// The commands that run our own engines.
#include <fmt/ranges.h>

#include "commands.hpp"
#include "resampler/properties.hpp"
#include "resampler/proven.hpp"
#include "resampler/reference.hpp"
#include "resampler/simd.hpp"
#include "resampler/text.hpp"
#include "terminal.hpp"

namespace resampler::cli {

Engine engine_named(const std::string& name) {
  if (name == "reference") return reference_answer;
  if (name == "fast") return [](const Problem& problem) { return round_exactly(fast_forward(problem)); };
  return [is_chosen = !name.empty()](const Problem& problem) {
    constexpr double kQuickForTheReference = 2e5;  // Arbitrary: about 20 ms.
    const bool is_small = multiply_adds(problem.shape(), Order::kDirect) <= kQuickForTheReference;
    return is_small && !is_chosen ? reference_answer(problem) : proven_answer(problem);
  };
}

int run_forward(const Settings& settings) {
  const Case arguments = read_case(settings.input, settings.heads).arguments;
  const Engine engine = engine_named(settings.engine.empty() ? "proven" : settings.engine);
  print(format_matrix(naming_file(settings.input, [&] { return engine(arguments); }).values,
                      arguments.shape().batch) +
        "\n");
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
