#include <fmt/color.h>
#include <fmt/ranges.h>

#include <cstring>

#include "report/sections.hpp"
#include "resampler/text.hpp"

namespace resampler {
namespace {

/// Breaks prose at spaces. Indented lines and the command to copy stay whole.
std::string wrapped(std::string text, size_t width) {
  for (size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
    if (end - start <= width || text[start] == ' ' ||
        text.substr(start, end - start).starts_with("Replay:")) {
      continue;
    }
    const size_t space = text.rfind(' ', start + width);
    if (space != std::string::npos && space > start) text[end = space] = '\n';
  }
  return text;
}

/// Neighbouring rows that are all right, or all have errors, share a line.
std::string map_text(const Report& report) {
  constexpr size_t kMostLines = 6;
  const Matrix blocks = largest_in_blocks(report.error_map, SIZE_MAX, 64);
  const auto is_right = [&](size_t row) { return largest_size(blocks.row(row)) <= 1; };
  std::string text =
      fmt::format("In {}, the wrong entries (x) lie in {}:\n", report.mapped_case, report.error_pattern);
  for (size_t first = 0, end = 0, lines = 0; first < blocks.rows() && lines < kMostLines;
       first = end, ++lines) {
    while (end < blocks.rows() && is_right(end) == is_right(first)) ++end;
    text += fmt::format("  {:<14}", end == first + 1 ? fmt::format("row {}", end)
                                                     : fmt::format("rows {}-{}", first + 1, end));
    const Matrix line = largest_in_blocks(take_rows(blocks, index_range(first, end)), 1, SIZE_MAX);
    for (const double used : line.cells()) text += used <= 1 ? '.' : 'x';
    text += '\n';
  }
  return text;
}

}  // namespace

Matrix largest_in_blocks(const Matrix& matrix, size_t most_rows, size_t most_cols) {
  Matrix blocks(std::min(matrix.rows(), most_rows), std::min(matrix.cols(), most_cols));
  for (size_t i = 0; i < matrix.rows(); ++i) {
    for (size_t j = 0; j < matrix.cols(); ++j) {
      double& block = blocks(i * blocks.rows() / matrix.rows(), j * blocks.cols() / matrix.cols());
      block = std::isnan(matrix(i, j)) ? HUGE_VAL : std::max(block, matrix(i, j));
    }
  }
  return blocks;
}

std::string summary_text(const Report& report) {
  const size_t total = report.cases.size();
  return fmt::format(
      "{} {}{} ({}{})",
      report.failures() > 0 ? fmt::format("{} of {}", report.failures(), total) : std::to_string(total),
      total == 1 ? "case" : "cases", report.failures() > 0 ? " failed" : "", report.contract.text(),
      report.seed ? fmt::format(", seed {}", *report.seed) : "");
}

std::string to_text(const Report& report, const TextStyle& style) {
  std::string text = fmt::format(" {}: {}\n{}", report.subject, summary_text(report), cause_text(report));
  if (const std::string probed = report.probing ? probing_text(*report.probing) : ""; !probed.empty())
    text += "\n" + probed;
  if (const auto& example = report.counterexample) {
    text += "\n" + counterexample_text(*example);
    if (!report.error_pattern.empty()) text += "\n" + map_text(report);
    if (!example->replay.empty()) text += fmt::format("\nReplay: {}\n", example->replay);
    if (example->replay.empty() && example->file) {
      text += fmt::format("\nCase: {}\n", example->file->string());
    }
  } else if (report.coverage) {
    text += coverage_text(report);
  }
  using enum fmt::terminal_color;
  const auto [word, tint] = report.passed()                    ? std::pair("PASS", green)
                            : report.verdict == Verdict::kFail ? std::pair("FAIL", red)
                                                               : std::pair("INCONCLUSIVE", yellow);
  text = wrapped(word + printable(text), style.width).substr(std::strlen(word));
  return fmt::format(style.colour ? fmt::fg(tint) | fmt::emphasis::bold : fmt::text_style(), "{}", word) +
         text;
}

}  // namespace resampler
