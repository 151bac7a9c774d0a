#pragma once

#include <string>
#include <vector>

namespace resampler {

struct JunitCase {
  std::string name;
  double seconds = 0;
  enum Outcome { kPass, kFailure, kError } outcome = kPass;
  std::string message = {}, body = {};
};

/// One suite as JUnit XML. Any text is safe.
std::string format_junit(const std::string& suite, const std::vector<JunitCase>& cases,
                         const std::string& log);

}  // namespace resampler
