#include <fmt/color.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "cases/dimensions.hpp"
#include "resampler/report.hpp"
#include "resampler/text.hpp"

namespace resampler {
namespace {

constexpr size_t kLongestQuotedLine = 200;

std::string line(std::string_view text) { return std::string(text) + "\n"; }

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

std::string contract_text(const Contract& contract) {
  if (!contract.dtype) return "4 decimals";
  return fmt::format("{}{}", traits(*contract.dtype).name, contract.rounded ? ", rounded" : "");
}

std::string coverage(const Report& report) {
  std::vector<std::string> spans;
  for (const Dimension& dimension : kDimensions) {
    const auto size = [&](const CaseResult& result) { return result.shape.*dimension.size; };
    const auto [least, most] = std::ranges::minmax_element(report.cases, {}, size);
    spans.push_back(size(*least) == size(*most)
                        ? fmt::format("{} {}", dimension.name, size(*most))
                        : fmt::format("{} {}-{}", dimension.name, size(*least), size(*most)));
  }
  std::string text = line(fmt::format("Covered: {}.", fmt::join(spans, ", ")));
  std::set<std::string_view> families;
  for (const CaseResult& result : report.cases) families.insert(result.family);
  if (!families.contains("file")) text += line(fmt::format("Inputs: {}.", fmt::join(families, ", ")));
  if (report.skipped > 0) {
    text +=
        fmt::format("Skipped: {} cases outside the shape limits or beyond the arithmetic.\n", report.skipped);
  }
  text += fmt::format("Allowance used: at most {:.0f}%.\n", 100 * report.allowance_used);
  if (!report.exposure_is_complete && !report.not_exposable.empty()) {
    return text + "Some cases are too large to work out which mistakes they would expose.\n";
  }
  return text + (report.not_exposable.empty() ? "Every catalogued mistake would have been exposed.\n"
                                              : line(fmt::format("These cases could not have exposed: {}.",
                                                                 fmt::join(report.not_exposable, ", "))));
}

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

std::string counterexample_text(const Counterexample& example) {
  const Shape shape = example.arguments.shape();
  std::string text = fmt::format("Smallest failing case ({}), from {}:\n", describe(shape), example.origin);
  for (size_t m = 0; m < kMatrixNames.size() && shape.numbers() <= 100; ++m) {
    text += fmt::format("  {:<7} = {}\n", kMatrixNames[m], format_matrix(*example.arguments.matrices()[m]));
  }
  text += line("It " + example.failure + ".") + last_lines(example.detail, 12);
  if (example.got.rows() == shape.latents && example.got.cols() == shape.width) {
    text += side_by_side(example.expected, example.got);
  }
  return text;
}

/// Each character stands for a block of entries.
std::string map_text(const Report& report) {
  const Matrix& used = report.error_map;
  Matrix blocks(std::min<size_t>(used.rows(), 5), std::min<size_t>(used.cols(), 64));
  for (size_t i = 0; i < used.rows(); ++i) {
    for (size_t j = 0; j < used.cols(); ++j) {
      double& block = blocks(i * blocks.rows() / used.rows(), j * blocks.cols() / used.cols());
      block = std::max(block, used(i, j));
    }
  }
  std::string text = fmt::format("Errors in {} ({} x {}; . right, x wrong, X over 10 allowances):\n",
                                 report.mapped_case, used.rows(), used.cols());
  for (size_t i = 0; i < blocks.rows(); ++i) {
    text += fmt::format("  row {:<4} ", (i * used.rows() + blocks.rows() - 1) / blocks.rows());
    for (const double x : blocks.row(i)) text += x <= 1 ? '.' : x <= 10 ? 'x' : 'X';
    text += '\n';
  }
  return text;
}

}  // namespace

std::string to_text(const Report& report, const TextStyle& style) {
  const size_t total = report.cases.size();
  std::string text = fmt::format(
      " {}: {} {} ({}{})\n", report.subject,
      report.failures() > 0 ? fmt::format("{} of {}", report.failures(), total) : std::to_string(total),
      fmt::format("{}{}", total == 1 ? "case" : "cases", report.failures() > 0 ? " failed" : ""),
      contract_text(report.contract), report.seed ? fmt::format(", seed {}", *report.seed) : "");
  for (const Finding& finding : report.findings) {
    text += line(fmt::format("Mistake [{}]: {}.", finding.name, finding.explanation));
  }
  for (const std::string& note : report.notes) text += line(note);
  if (const auto& example = report.counterexample) {
    text += "\n" + counterexample_text(*example);
    if (!report.error_map.cells().empty()) text += "\n" + map_text(report);
    if (!example->replay.empty()) text += fmt::format("\nReplay: {}\n", example->replay);
    if (example->replay.empty() && example->file) {
      text += fmt::format("\nCase: {}\n", example->file->string());
    }
  } else {
    text += coverage(report);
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
