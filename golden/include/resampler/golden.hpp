#pragma once

#include <functional>

#include "resampler/answer.hpp"
#include "resampler/case_file.hpp"

namespace resampler {

using Engine = std::function<Answer(const Problem&)>;

struct GoldenResult {
  Path file;
  std::vector<std::string> differences;  ///< Between what was stored and the truth; empty if nothing.
  double seconds = 0;
  std::string left_alone = {};  ///< Why `regenerate_goldens` would not rewrite it.
};

using GoldenListener = std::function<void(const GoldenResult&)>;

// All three throw InputError, also for a missing or empty folder. The first two report each file as it is
// done.

/// Never writes.
void verify_goldens(const Path& folder, const Engine& engine, const GoldenListener& report);

/// Rewrites the files that differ, once all have been read and answered. Keeps a user's extra keys, and
/// leaves alone a file that is read-only or has a key that would change the block.
void regenerate_goldens(const Path& folder, const Engine& engine, const GoldenListener& report);

/// Stores a case with its answer, and never replaces another file. Without `why`, the case's own is kept.
GoldenResult add_golden(CaseFile source, const Path& file, std::optional<std::string> why,
                        const Engine& engine);

struct NamedCase {
  std::string name;
  Case arguments;
};

/// The cases in a folder, named by their paths. Throws InputError if a stored answer is not the engine's.
std::vector<NamedCase> read_goldens(const Path& folder, const Engine& engine);

/// The cases of golden/cases, compiled in.
const std::vector<NamedCase>& built_in_goldens();

}  // namespace resampler
