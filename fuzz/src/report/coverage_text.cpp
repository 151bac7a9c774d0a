// What a pass covered.
#include <fmt/ranges.h>

#include <set>

#include "report/sections.hpp"

namespace resampler {
namespace {

std::string sizes_text(const Coverage& coverage) {
  const std::vector<Shape>& shapes = coverage.largest_shapes;
  if (coverage.pairs.possible == 0) return "Shape: " + describe(shapes[0]) + ".\n";
  std::vector<std::string> shown;
  const auto show = [&](auto size) {
    const Shape s = std::ranges::max(shapes, {}, size);
    const std::string text = fmt::format("{} x {} x {} x {}", s.latents, s.keys(), s.heads, s.head_width);
    if (!std::ranges::contains(shown, text)) shown.push_back(text);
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

}  // namespace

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

}  // namespace resampler
