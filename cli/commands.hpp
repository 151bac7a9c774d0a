#pragma once

#include <optional>
#include <string>
#include <vector>

#include "resampler/check.hpp"
#include "resampler/golden.hpp"

namespace resampler::cli {

inline constexpr int kExitPass = 0;
inline constexpr int kExitFail = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitInconclusive = 3;

/// Everything that a command line can say.
struct Settings {
  std::string program;
  std::string input;  ///< The case, or the solution.
  std::string output;
  std::string folder = "golden/cases";
  std::vector<std::string> command;  ///< The words after "--".
  std::string engine;
  std::optional<size_t> heads;
  CheckOptions check;
  std::string python = "python3";
  double timeout = 20;
  std::string json_report, junit_report, html_report;
  std::string format = "json";
  std::optional<std::string> why, name;
  size_t fuzz_cases = 1000;
  size_t threads = 0;
};

/// Without a name: the reference for small cases, and the proven engine for the others.
Engine engine_named(const std::string& name);

// Each returns the exit code, or throws InputError.
int run_forward(const Settings& settings);
int run_check(const Settings& settings);
int run_generate(const Settings& settings);
int run_compare(const Settings& settings);
int run_golden_verify(const Settings& settings);
int run_golden_regenerate(const Settings& settings);
int run_golden_add(const Settings& settings);
int run_fuzz(const Settings& settings);

}  // namespace resampler::cli
