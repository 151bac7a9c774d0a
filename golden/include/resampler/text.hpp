#pragma once

#include <string>
#include <string_view>

#include "resampler/matrix.hpp"

namespace resampler {

/// The shortest text that reads back as the same double, always with a point or an exponent: 2.0, 1e-05.
std::string format_number(double value);

enum class Lines {
  kOne,      ///< [[1.0, 0.5], [0.0, 2.0]], as Python prints it.
  kEachRow,  ///< As the value of a key in a file.
};

/// Nested lists of this shape.
std::string format_array(std::span<const double> cells, std::span<const size_t> shape, Lines lines,
                         bool as_booleans = false);

/// With `items`, under a leading axis of that length.
std::string format_matrix(MatrixView matrix, size_t items = 0, Lines lines = Lines::kOne);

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
