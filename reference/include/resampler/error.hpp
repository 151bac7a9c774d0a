#pragma once

#include <stdexcept>

namespace resampler {

/// Bad usage or input. The message names the file, field and position where it knows them.
struct InputError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// An entry could be neither settled nor proved a tie, so there is no answer. The message names the entry.
struct Undecided : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace resampler
