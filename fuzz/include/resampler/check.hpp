#pragma once

#include "resampler/implementation.hpp"
#include "resampler/report.hpp"

namespace resampler {

struct CheckOptions {
  SuiteOptions suite = {};
  std::optional<Path> only_case = std::nullopt;      ///< Runs this file instead of the suite.
  std::optional<Path> save_dir = "counterexamples";  ///< Where a failing case goes; unset, nowhere.
  double shrink_seconds = 5;
  std::vector<std::string> replay_prefix = {"resampler-oracle", "check"};
  /// Sizes that only kernels reach are not sent to code that would take longer than this over one case. The
  /// report lists them as not tried.
  double patience_seconds = 20;
  std::optional<Path> goldens = std::nullopt;  ///< Runs the cases in this folder instead of the suite.
  double probe_seconds = 8;                    ///< For finding where a failure starts, and its stage.
};

// All of these throw InputError for bad options or files.

Report check(const Implementation& implementation, const CheckOptions& options = {});

/// Checks a callable in this process. An exception from it is a failure; a crash or a hang is the caller's.
Report check(const std::function<Matrix(const Case&)>& forward, const CheckOptions& options = {});

enum class CaseFormat { kJson, kSafetensors };

/// Writes the cases that `check` would run, and some probes, one to a file, and returns how many. Replaces
/// nothing.
size_t generate(const Path& folder, CaseFormat format, const SuiteOptions& options);

/// Judges one saved output, or a folder of them named like their cases.
Report compare(const Path& cases, const Path& outputs, const Contract& contract,
               std::optional<size_t> heads = {});

Report compare(Case arguments, const Reply& reply, const Contract& contract);

}  // namespace resampler
