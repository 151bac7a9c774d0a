// What `check` and `compare` found, and its forms for people and programs. fuzz/src/report/ writes them, and
// decides nothing.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "resampler/coverage.hpp"
#include "resampler/files.hpp"
#include "resampler/judge.hpp"
#include "resampler/probing.hpp"

namespace resampler {

/// The values are the command's exit codes.
enum class Verdict { kPass = 0, kFail = 1, kInconclusive = 3 };

/// A mistake that reproduces the implementation's outputs.
struct Finding {
  std::string name;
  std::string explanation;
};

struct CaseResult {
  std::string name;
  std::string_view family;
  Shape shape;
  std::string failure;  ///< Empty for a pass.
  double seconds = 0;   ///< To make, run and judge it.
};

struct Counterexample {
  std::string origin;  ///< The case that it is, or was shrunk from.
  Case arguments;
  Matrix expected;
  Matrix got;           ///< Empty if there was no output.
  std::string failure;  ///< To follow "it".
  std::string detail;   ///< A traceback, or the end of stderr.
  std::optional<Path> file = std::nullopt;
  std::string replay = {};  ///< A command line.
};

struct Report {
  Verdict verdict = Verdict::kPass;
  std::string subject;
  Contract contract;
  std::optional<std::uint64_t> seed;
  std::vector<CaseResult> cases;
  size_t skipped = 0;  ///< Cases outside the shape limits, or beyond the type.
  size_t repeats = 0;  ///< Calls with a few more cases, each sent many times.

  Features options;  ///< Those that changed the block in some case that was judged.

  std::vector<Finding> findings;
  std::vector<std::string> notes;
  std::vector<Edge> edges;
  std::optional<Probing> probing;
  std::optional<Counterexample> counterexample;
  std::string mapped_case;    ///< The case that `error_map` shows.
  Matrix error_map;           ///< Judgement::used.
  std::string error_pattern;  ///< "latents 65 and up", if its wrong entries lie only there.

  double allowance_used = 0;  ///< The most, over passing cases.
  std::vector<std::string>
      not_exposable;                 ///< After a pass: mistakes that are not shown to fail in every form.
  std::optional<Coverage> coverage;  ///< Unless it failed.

  bool passed() const { return verdict == Verdict::kPass; }
  size_t failures() const;
  std::vector<std::string> mistakes() const;
};

std::string_view to_string(Verdict verdict);

struct TextStyle {
  size_t width = SIZE_MAX;
  bool colour = false;
};

/// For a person; about one screen.
std::string to_text(const Report& report, const TextStyle& style = {});
std::string to_json(const Report& report);
std::string to_junit(const Report& report);
/// One page that needs no network and runs no script.
std::string to_html(const Report& report);

}  // namespace resampler
