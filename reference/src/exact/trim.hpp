#pragma once

#include <optional>

#include "exact/linear.hpp"

namespace resampler::exact {

/// Arbitrary: an entry is this near a boundary once in 10^11.
inline constexpr double kTrimmingError = 0x1p-50;

struct Trimmed {
  Linear block;
  long double
      attention_error;  ///< At most kTrimmingError, and small beside the values however tiny they are.
};

/// The block with its negligible numbers set to 0, if it has any. No entry of the output moves by more than
/// kTrimmingError. A blur kernel's tails would otherwise make every integer thousands of bits long.
std::optional<Trimmed> trimmed(const Linear& linear);

}  // namespace resampler::exact
