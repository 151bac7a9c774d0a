#pragma once

#include <string>
#include <vector>

namespace resampler {

/// The instruction sets that this build has and this CPU runs, best first, such as "AVX2".
const std::vector<std::string>& simd_targets();

/// Makes the whole process use one of them while it lives. For tests and benchmarks; not thread-safe.
class ForcedSimdTarget {
 public:
  explicit ForcedSimdTarget(const std::string& name);
  ~ForcedSimdTarget();
  ForcedSimdTarget(const ForcedSimdTarget&) = delete;
  ForcedSimdTarget& operator=(const ForcedSimdTarget&) = delete;
};

}  // namespace resampler
