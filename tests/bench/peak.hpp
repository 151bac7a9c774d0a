#pragma once

#include <cstddef>

namespace resampler {

/// Returns how many floating-point operations it did.
double spin_at_peak(std::size_t rounds);

}  // namespace resampler
