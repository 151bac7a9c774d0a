#include <fmt/format.h>

#include "report/sections.hpp"
#include "resampler/case_file.hpp"

namespace resampler {
namespace {

constexpr size_t kLongestQuotedLine = 200;

/// A few rows and columns of each, starting near the largest difference.
std::string side_by_side(const Matrix& expected, const Matrix& got) {
  constexpr size_t kShown = 4;
  const Matrix gap = entrywise(
      [](double a, double b) { return std::isfinite(b) ? std::abs(a - b) : HUGE_VAL; }, expected, got);
  const auto worst = static_cast<size_t>(std::ranges::max_element(gap.cells()) - gap.cells().begin());
  const size_t top = worst / got.cols() / kShown * kShown;
  const size_t left = worst % got.cols() / kShown * kShown;
  int digits = 8;  // More, if that is what it takes to show the difference.
  const auto worst_in = [&](const Matrix& m) { return fmt::format("{:.{}g}", m.cells()[worst], digits); };
  while (digits < 17 && gap.cells()[worst] > 0 && worst_in(expected) == worst_in(got)) ++digits;
  const auto cells = [&](const Matrix& m, size_t row) {
    std::string text;
    for (const double x : m.row(row).subspan(left, std::min(kShown, m.cols() - left))) {
      text += fmt::format("{:>11.{}g} ", x, digits);
    }
    return text;
  };
  const size_t bottom = std::min(top + kShown, got.rows());
  size_t width = 0;
  for (size_t row = top; row < bottom; ++row) width = std::max(width, cells(expected, row).size());
  const bool whole = got.rows() <= kShown && got.cols() <= kShown;
  std::string text = fmt::format("  {:<{}}| got{}\n", "expected", width,
                                 whole ? "" : fmt::format(" (from row {}, column {})", top, left));
  for (size_t row = top; row < bottom; ++row) {
    text += fmt::format("  {:<{}}| {}", cells(expected, row), width, cells(got, row));
    text.back() = '\n';
  }
  return text;
}

/// A Python traceback ends with the exception's type and message. Of a long one, this keeps the start.
std::string with_short_message(const std::string& traceback) {
  constexpr size_t kMostLines = 6;
  size_t end = traceback.rfind("\n  File \"");
  while (end != std::string::npos && traceback[end + 1] == ' ') end = traceback.find('\n', end + 1);
  for (size_t i = 0; i < kMostLines && end != std::string::npos; ++i) end = traceback.find('\n', end + 1);
  return end == std::string::npos || end + 1 == traceback.size() ? traceback
                                                                 : traceback.substr(0, end) + "\n...";
}

std::string last_lines(std::string_view text, size_t count) {
  std::string lines;
  for (; count > 0 && !text.empty(); --count) {
    text = text.substr(0, text.find_last_not_of("\r\n") + 1);
    const size_t start = text.rfind('\n') + 1;
    lines.insert(0, fmt::format("  | {}\n", text.substr(start, kLongestQuotedLine)));
    text = text.substr(0, start);
  }
  return lines;
}

}  // namespace

std::string counterexample_text(const Counterexample& example) {
  const Shape shape = example.arguments.shape();
  std::string text = fmt::format("Smallest failing case ({}), from {}:\n", describe(shape), example.origin);
  if (shape.numbers() <= 100) {
    for (const size_t index : example.arguments.given())
      text += fmt::format("  {:<7} = {}\n", kTensors[index].name, format_tensor(example.arguments, index));
    for (const auto& [key, json] : settings_of(example.arguments))
      text += fmt::format("  {:<7} = {}\n", key, json);
  }
  text += "It " + example.failure + ".\n" + last_lines(with_short_message(example.detail), 12);
  if (example.got.rows() == shape.rows() && example.got.cols() == shape.width) {
    text += side_by_side(example.expected, example.got);
  }
  return text;
}

}  // namespace resampler
