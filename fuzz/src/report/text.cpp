#include <fmt/color.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "resampler/case_file.hpp"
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

std::string sizes_text(const Coverage& coverage) {
  const std::vector<Shape>& shapes = coverage.largest_shapes;
  if (coverage.pairs.possible == 0) return line("Shape: " + describe(shapes[0]) + ".");
  std::vector<std::string> shown;
  const auto show = [&](auto size) {
    const Shape s = std::ranges::max(shapes, {}, size);
    const std::string text = fmt::format("{} x {} x {} x {}", s.latents, s.keys(), s.heads, s.head_width);
    if (std::ranges::count(shown, text) == 0) shown.push_back(text);
  };
  show([](const Shape&) { return 0; });  // The dearest.
  show(&Shape::latents);
  show(&Shape::keys);
  show(&Shape::heads);
  show(&Shape::head_width);
  return fmt::format(
      "Sizes that met: {} of {} pairs and {} of {} triples of size classes.\n"
      "Largest (latents x keys x heads x head width): {}.\n",
      coverage.pairs.met, coverage.pairs.possible, coverage.triples.met, coverage.triples.possible,
      fmt::join(shown, ", "));
}

std::string faults_text(const Coverage& coverage) {
  std::vector<std::string> failing;
  std::vector<std::string> unseen = coverage.hidden_mistakes;
  if (!unseen.empty()) unseen = {fmt::format("some form of {}", fmt::join(unseen, ", "))};
  if (coverage.scale_error) {
    failing.push_back(fmt::format("a scale off by {:.2g}%{}", 100 * *coverage.scale_error,
                                  coverage.largest_shapes.size() > 1 ? " in all cases" : ""));
  } else {
    unseen.emplace_back("a wrong scale");
  }
  if (coverage.lost_keys) {
    failing.push_back(
        fmt::format("{} of {} keys lost at either end", *coverage.lost_keys, coverage.most_keys));
  } else {
    unseen.push_back(fmt::format("lost keys among {}", coverage.most_keys));
  }
  if (coverage.forms_planted > 0) {
    failing.push_back(fmt::format("{} of {} planted forms of the catalogued mistakes", coverage.forms_failed,
                                  coverage.forms_planted));
  }
  return (failing.empty() ? "" : fmt::format("Would have failed: {}.\n", fmt::join(failing, "; "))) +
         (unseen.empty() ? "" : fmt::format("Could have passed: {}.\n", fmt::join(unseen, "; ")));
}

std::string coverage_text(const Report& report) {
  std::string text = sizes_text(*report.coverage);
  if (!report.options.empty()) text += fmt::format("Options: {}.\n", fmt::join(report.options.names(), ", "));
  std::set<std::string_view> families;
  for (const CaseResult& result : report.cases) families.insert(result.family);
  if (!families.contains("file")) {
    text += fmt::format("Inputs: {}{}.\n", fmt::join(families, ", "),
                        report.repeats > 0 ? fmt::format("; and {} repeated calls", report.repeats) : "");
  }
  if (report.skipped > 0) {
    text += fmt::format(
        "Skipped: {} cases of another block, outside the shape limits or beyond the arithmetic.\n",
        report.skipped);
  }
  return text + fmt::format("Allowance used: at most {:.0f}%.\n{}Not tried: {}.\n",
                            100 * report.allowance_used, faults_text(*report.coverage),
                            fmt::join(report.coverage->not_tried, "; "));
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

std::string counterexample_text(const Counterexample& example) {
  const Shape shape = example.arguments.shape();
  std::string text = fmt::format("Smallest failing case ({}), from {}:\n", describe(shape), example.origin);
  if (shape.numbers() <= 100) {
    for (const size_t index : example.arguments.given())
      text += fmt::format("  {:<7} = {}\n", kTensors[index].name, format_tensor(example.arguments, index));
    for (const auto& [key, json] : settings_of(example.arguments))
      text += fmt::format("  {:<7} = {}\n", key, json);
  }
  text += line("It " + example.failure + ".") + last_lines(with_short_message(example.detail), 12);
  if (example.got.rows() == shape.rows() && example.got.cols() == shape.width) {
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
      report.contract.text(), report.seed ? fmt::format(", seed {}", *report.seed) : "");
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
