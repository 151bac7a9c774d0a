#pragma once

#include "resampler/answer.hpp"
#include "resampler/problem.hpp"

namespace resampler {

/// The answer, from the formula in cpp_dec_float, and from exact arithmetic for entries that are too near a
/// boundary for that. Throws InputError or Undecided.
Answer reference_answer(const Problem& problem);

/// Settles what is still open in one item's answer in the same way. The inputs must be finite, and the
/// floating-point environment the default one.
void settle_by_reference(const Problem& item, PartialAnswer& answer);

/// The unrounded values, to about 30 digits or to the smallest normal double.
Enclosure reference_enclosure(const Problem& problem);

}  // namespace resampler
