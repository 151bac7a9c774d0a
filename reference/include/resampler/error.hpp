#pragma once

#include <stdexcept>

namespace resampler {

/// Bad usage or input. The message names the file, field and position where it knows them.
struct InputError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

}  // namespace resampler
