// The cause of a failure, and its evidence.
#include <fmt/ranges.h>

#include <map>

#include "diagnose/places.hpp"
#include "report/sections.hpp"

namespace resampler {
namespace {

std::string size_text(std::string_view size, size_t count) {
  static const std::map<std::string_view, const char*> patterns{{"head_width", "head width {}"},
                                                                {"d", "d = {}"},
                                                                {"feats_width", "feats of width {}"},
                                                                {"group", "groups of {}"}};
  if (patterns.contains(size)) return fmt::format(fmt::runtime(patterns.at(size)), count);
  return fmt::format("{} {}", count, count == 1 ? size.substr(0, size.size() - 1) : size);
}

std::string edges_text(const std::vector<Edge>& edges) {
  std::vector<std::string> starts;
  std::vector<std::string> below;
  std::string text;
  for (const Edge& edge : edges) {
    if (edge.passes_above) {
      text += fmt::format("It fails at {}, and passes at {}{}.\n", size_text(edge.size, edge.fails),
                          edge.passes_below ? fmt::format("{} and at ", *edge.passes_below) : "",
                          *edge.passes_above);
    } else {
      starts.push_back(size_text(edge.size, edge.fails));
      // A bare 1 does not show which size it belongs to.
      const size_t passes = edge.passes_below.value_or(0);
      below.push_back(
          "at " + (passes == 1 && edges.size() > 1 ? size_text(edge.size, passes) : std::to_string(passes)));
    }
  }
  return starts.empty() ? text
                        : fmt::format("It fails from {}; it passes {}.\n{}", listed(starts),
                                      fmt::join(below, ", and "), text);
}

/// A few keys of the worst row.
std::string weights_table(const AttentionWeights& weights, const Shape& shape) {
  constexpr size_t kShown = 8;
  const size_t cols = weights.truth.cols();
  const size_t first = std::min(weights.telling_col - std::min(weights.telling_col, kShown / 2 - 1),
                                cols - std::min(cols, kShown));
  std::array<std::string, 3> lines{"  key ", "  true", "  its "};
  int digits = 3;  // More, if that is what it takes to show a difference.
  const auto row_of = [&](const Matrix& m) {
    return fmt::format("{:.{}g}",
                       fmt::join(m.row(weights.worst_row).subspan(first, std::min(cols, kShown)), " "),
                       digits - 1);
  };
  while (digits < 8 && row_of(weights.truth) == row_of(weights.recovered)) ++digits;
  for (size_t col = first; col < std::min(cols, first + kShown); ++col) {
    const size_t start = weights.cuts[col] + 1;
    const size_t end = weights.cuts[col + 1];
    const std::array cells{start == end ? std::to_string(start) : fmt::format("{}-{}", start, end),
                           fmt::format("{:.{}g}", weights.truth(weights.worst_row, col), digits),
                           fmt::format("{:.{}g}", weights.recovered(weights.worst_row, col) + 0.0, digits)};
    const size_t width = std::ranges::max(cells, {}, &std::string::size).size() + 2;
    for (size_t i = 0; i < lines.size(); ++i) lines[i] += fmt::format("{:>{}}", cells[i], width);
  }
  return fmt::format("Attention weights of latent {} in head {}, with {}:\n{}\n",
                     weights.worst_row % shape.latents + 1, weights.worst_row / shape.latents + 1,
                     weights.setting, fmt::join(lines, "\n"));
}

}  // namespace

std::string cause_text(const Report& report) {
  std::string text;
  for (const Finding& finding : report.findings)
    text += fmt::format("Mistake [{}]: {}.\n", finding.name, finding.explanation);
  if (report.probing && !report.probing->stage.empty())
    text += fmt::format("First wrong stage: {}.\n{}.\n", report.probing->stage, report.probing->instead);
  text += edges_text(report.edges);
  for (const std::string& note : report.notes) text += note + "\n";
  return text;
}

std::string probing_text(const Probing& probing) {
  if (probing.stage.empty() && probing.right.empty()) return {};
  return fmt::format(
      "Probed at {}.\nProbes count from 1{}.{}\n{}", describe(probing.shape),
      probing.shape.latents_in_keys ? "; keys are the feats, then the latents" : "",
      probing.right.empty() ? ""
                            : fmt::format("\nProbes that passed: {}.{}", fmt::join(probing.right, "; "),
                                          probing.ran_out_of_time && probing.stage.empty()
                                              ? " There was no time for the others at this shape."
                                              : ""),
      probing.weights && probing.weights->are_wrong ? weights_table(*probing.weights, probing.shape) : "");
}

}  // namespace resampler
