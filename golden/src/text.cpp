#include "resampler/text.hpp"

#include <fmt/compile.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace resampler {
namespace {

void append_number(std::string& text, double value) {
  std::array<char, 32> digits;
  char* end = fmt::format_to(digits.data(), FMT_COMPILE("{}"), value);
  text.append(digits.data(), end);
  if (std::all_of(digits.data(), end, [](char c) { return c == '-' || (c >= '0' && c <= '9'); })) {
    text += ".0";
  }
}

struct ArrayWriter {
  Lines lines;
  bool as_booleans;
  std::string text = {};

  void write(std::span<const double> cells, std::span<const size_t> shape, size_t indent) {
    const bool breaks = lines == Lines::kEachRow && shape.size() > 1 && shape[0] > 0;
    text += '[';
    for (size_t i = 0; i < shape[0]; ++i) {
      if (i > 0) text += breaks ? "," : ", ";
      if (breaks) text.append("\n").append(indent + 2, ' ');
      if (shape.size() > 1) {
        write(cells.subspan(i * (cells.size() / shape[0]), cells.size() / shape[0]), shape.subspan(1),
              indent + 2);
      } else if (as_booleans) {
        text += cells[i] != 0 ? "true" : "false";
      } else {
        append_number(text, cells[i]);
      }
    }
    if (breaks) text.append("\n").append(indent, ' ');
    text += ']';
  }
};

}  // namespace

std::string format_number(double value) {
  std::string text;
  append_number(text, value);
  return text;
}

std::string format_array(std::span<const double> cells, std::span<const size_t> shape, Lines lines,
                         bool as_booleans) {
  ArrayWriter writer{lines, as_booleans};
  writer.write(cells, shape, 2);
  return std::move(writer.text);
}

std::string format_matrix(MatrixView matrix, size_t items, Lines lines) {
  const std::array shape{items, matrix.rows() / std::max<size_t>(items, 1), matrix.cols()};
  return format_array(matrix.cells(), std::span(shape).subspan(items > 0 ? 0 : 1), lines);
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string printable(std::string_view text) {
  const std::string valid = nlohmann::json::parse(json_string(text));
  std::string safe;
  for (size_t i = 0; i < valid.size(); ++i) {
    const auto byte = static_cast<unsigned char>(valid[i]);
    if (byte == 0xc2 && static_cast<unsigned char>(valid[i + 1]) < 0xa0) {  // U+0080 to U+009F
      safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(valid[++i]));
    } else if (valid.compare(i, 3, "\xef\xbf\xbe") == 0 || valid.compare(i, 3, "\xef\xbf\xbf") == 0) {
      safe += "\xef\xbf\xbd";  // XML forbids U+FFFE and U+FFFF.
      i += 2;
    } else if ((byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7f) {
      safe += fmt::format("\\x{:02x}", byte);
    } else {
      safe += valid[i];
    }
  }
  return safe;
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLength = 80;
  return printable(text.substr(0, kLength)) + (text.size() > kLength ? "..." : "");
}

std::string shell_word(std::string_view text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+.,/:@").contains(static_cast<char>(c));
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return word + "'";
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

}  // namespace resampler
