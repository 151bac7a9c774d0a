// report/ turns a Report into text, JSON, JUnit and HTML, and decides nothing. These are the parts of the
// text that the page shows too. They may hold any bytes of the user's.
#pragma once

#include "resampler/report.hpp"

namespace resampler {

/// To follow the verdict and the subject: "3 of 200 cases failed (float32, seed 1)".
std::string summary_text(const Report& report);
/// The cause, a sentence to a line.
std::string cause_text(const Report& report);
/// Its evidence from the probes.
std::string probing_text(const Probing& probing);
std::string counterexample_text(const Counterexample& example);
std::string coverage_text(const Report& report);

/// Each entry stands for a block of the matrix's, and is the largest of them. NaN counts as infinite.
Matrix largest_in_blocks(const Matrix& matrix, size_t most_rows, size_t most_cols);

}  // namespace resampler
