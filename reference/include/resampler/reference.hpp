#pragma once

#include "resampler/answer.hpp"
#include "resampler/problem.hpp"

namespace resampler {

/// The answer, from the formula in cpp_dec_float. Throws InputError.
Answer reference_answer(const Problem& problem);

/// Settles whatever is still open in `answer`, computing only those rows.
void settle_with_reference(const Problem& problem, PartialAnswer& answer);

/// The unrounded values, to about 30 digits or to the smallest normal double.
Enclosure reference_enclosure(const Problem& problem);

}  // namespace resampler
