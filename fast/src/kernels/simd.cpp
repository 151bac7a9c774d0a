#include "resampler/simd.hpp"

#include <hwy/targets.h>

#include <algorithm>

#include "resampler/matrix.hpp"

namespace resampler {
namespace {

/// Asked once: while a target is forced, Highway reports only that one.
const std::vector<std::int64_t>& target_bits() {
  static const std::vector<std::int64_t> bits = hwy::SupportedAndGeneratedTargets();
  return bits;
}

}  // namespace

const std::vector<std::string>& simd_targets() {
  static const std::vector<std::string> names =
      collect(target_bits(), [](auto target) { return std::string(hwy::TargetName(target)); });
  return names;
}

ForcedSimdTarget::ForcedSimdTarget(const std::string& name) {
  const auto target = std::ranges::find(target_bits(), name, hwy::TargetName);
  if (target == target_bits().end()) throw InputError("this CPU does not run the SIMD target " + name);
  hwy::SetSupportedTargetsForTest(*target);
}

ForcedSimdTarget::~ForcedSimdTarget() { hwy::SetSupportedTargetsForTest(0); }

}  // namespace resampler
