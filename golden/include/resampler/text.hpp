#pragma once

#include <string>
#include <string_view>

#include "resampler/matrix.hpp"

namespace resampler {

/// The shortest text that reads back as the same double, always with a point or an exponent: 2.0, 1e-05.
std::string format_number(double value);

/// [[1.0, 0.5], [0.0, 2.0]], as Python prints it.
std::string format_matrix(MatrixView matrix);

/// One row to a line, as the value of a key in a file.
std::string format_rows(MatrixView matrix);

/// A JSON string. Invalid UTF-8 is replaced.
std::string json_string(std::string_view text);

/// Text that is safe in a terminal and in XML: valid UTF-8, with no control character but newline and tab.
std::string printable(std::string_view text);

/// The start of someone's text, for quoting in a message.
std::string excerpt(std::string_view text);

/// One word for a POSIX shell.
std::string shell_word(std::string_view text);

std::string lower_case(std::string_view text);

}  // namespace resampler
