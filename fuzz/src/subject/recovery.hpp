#pragma once

#include "resampler/implementation.hpp"

namespace resampler {

/// Some errors, such as CUDA's, make every later call in the process raise too, and innocent cases would be
/// blamed. After an exception this tries a case that was answered before. If that raises as well, it restarts
/// the implementation, or else calls it no more.
Implementation recovering(const Implementation& implementation);

}  // namespace resampler
