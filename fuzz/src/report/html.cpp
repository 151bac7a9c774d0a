// The report as one page. Pictures are inline SVG, and all of the user's text goes through `escaped`.
#include <fmt/ranges.h>

#include <boost/property_tree/xml_parser.hpp>
#include <map>
#include <set>

#include "report/sections.hpp"
#include "resampler/text.hpp"

namespace resampler {
namespace {

constexpr const char* kStyle =
#include "page.inc"
    ;

/// From dark blue to yellow. Lightness rises all the way, so they read without telling hues apart.
constexpr std::array kShades{"#0b1f47", "#27406e", "#4f5e78", "#7c7f7d", "#a9a077", "#d6c35f", "#ffe93d"};

/// The least value of each shade but the first.
using Scale = std::array<double, kShades.size() - 1>;

std::string escaped(std::string_view text) {
  constexpr size_t kMostBytes = 100'000;
  return boost::property_tree::xml_parser::encode_char_entities(printable(text.substr(0, kMostBytes)));
}

/// Prose as paragraphs, and runs of indented lines as they are.
std::string paragraphs(std::string_view text) {
  std::string html;
  for (size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1)) {
    const bool is_table = text.starts_with(' ');
    while (is_table && text.substr(end + 1).starts_with(' ')) end = text.find('\n', end + 1);
    html += fmt::format("<{0}>{1}</{0}>\n", is_table ? "pre" : "p", escaped(text.substr(0, end)));
  }
  return html;
}

/// One path for each shade, of strokes along the rows: a few bytes for each cell.
std::string heat_map(const Matrix& values, const Scale& scale, std::string_view label) {
  const auto shade = [&](size_t i, size_t j) {
    return static_cast<size_t>(std::ranges::upper_bound(scale, values(i, j)) - scale.begin());
  };
  std::array<std::string, kShades.size()> paths;
  for (size_t i = 0; i < values.rows(); ++i) {
    for (size_t first = 0, end = 0; first < values.cols(); first = end) {
      while (end < values.cols() && shade(i, end) == shade(i, first)) ++end;
      paths[shade(i, first)] += fmt::format("M{} {}h{}", first, i, end - first);
    }
  }
  std::string svg =
      fmt::format(R"(<svg role="img" aria-label="{}" viewBox="0 -0.5 {} {}" preserveAspectRatio="none">)",
                  label, values.cols(), values.rows());
  for (size_t i = 0; i < paths.size(); ++i) {
    if (!paths[i].empty()) svg += fmt::format(R"(<path stroke="{}" d="{}"/>)", kShades[i], paths[i]);
  }
  return svg + "</svg>";
}

std::string key_to(const Scale& scale) {
  std::string html = R"(<p class="key">)";
  for (size_t i = 0; i < kShades.size(); ++i) {
    html += fmt::format(R"(<span><i style="background:{}"></i>{} {:g}</span> )", kShades[i],
                        i == 0 ? "under" : "from", scale[i == 0 ? 0 : i - 1]);
  }
  return html + "</p>\n";
}

std::string errors_html(const Report& report) {
  constexpr Scale kAllowances{0.3, 1, 3, 10, 100, 1000};
  const Matrix& used = report.error_map;
  return fmt::format(
      "<h2>Error over allowance</h2>\n<p>The {} &times; {} output of {}. Above 1 is wrong.{}</p>\n{}"
      "<figure class=\"wide\">{}<figcaption>Rows run down and columns across.</figcaption></figure>\n",
      used.rows(), used.cols(), escaped(report.mapped_case),
      report.error_pattern.empty() ? "" : fmt::format(" The wrong entries lie in {}.", report.error_pattern),
      key_to(kAllowances), heat_map(largest_in_blocks(used, 96, 256), kAllowances, "error over allowance"));
}

std::string weights_html(const AttentionWeights& weights, const Shape& shape) {
  // About a megabyte at most.
  constexpr size_t kMostCells = 120'000;
  constexpr size_t kMostHeads = 64;
  constexpr size_t kMostCols = 96;
  constexpr Scale kTimesEven{0.02, 0.25, 0.6, 0.95, 1.5, 3};
  const size_t worst_head = weights.worst_row / shape.latents;
  const size_t first = worst_head / kMostHeads * kMostHeads;
  const size_t heads = std::min(shape.heads - first, kMostHeads);
  const size_t keys = weights.cuts.back();
  const size_t cols = std::min(keys, kMostCols);
  // A column of the picture shows one of the runs of keys that it spans: the one that differs most.
  const auto length = [&](size_t run) { return real(weights.cuts[run + 1] - weights.cuts[run]); };
  const auto difference = [&](size_t run) {
    return std::abs(weights.recovered(weights.worst_row, run) - weights.truth(weights.worst_row, run)) /
           length(run);
  };
  const auto run_of = [&](size_t key) {
    return static_cast<size_t>(std::ranges::upper_bound(weights.cuts, key) - weights.cuts.begin()) - 1;
  };
  std::vector<size_t> runs(cols);
  for (size_t col = 0; col < cols; ++col)
    runs[col] = std::ranges::max(
        index_range(run_of(col * keys / cols), run_of((col + 1) * keys / cols - 1) + 1), {}, difference);
  const auto picture = [&](const Matrix& all, size_t head, std::string_view label) {
    const Matrix shares = tabulate(shape.latents, cols, [&](size_t latent, size_t col) {
      return all(head * shape.latents + latent, runs[col]) * real(keys) / length(runs[col]);
    });
    return heat_map(largest_in_blocks(shares, kMostCells / (2 * heads * cols), cols), kTimesEven,
                    fmt::format("{} weights of head {}", label, head + 1));
  };
  std::string html = fmt::format(
      "<h2>Attention weights</h2>\n<p>With {}, as multiples of an even share. In each head the true weights "
      "are on the left, and the "
      "implementation's on the right; {}. Latents run down and the {} keys across.</p>\n{}<div "
      "class=\"row\">\n",
      weights.setting, weights.are_wrong ? "they differ" : "here they agree", keys, key_to(kTimesEven));
  for (size_t head = first; head < first + heads; ++head) {
    html += fmt::format("<figure><div class=\"pair\">{}{}</div><figcaption>head {}</figcaption></figure>\n",
                        picture(weights.truth, head, "true"), picture(weights.recovered, head, "recovered"),
                        head + 1);
  }
  return html + "</div>\n";
}

/// The cases by two sizes, in bands that end at the powers of 4.
std::string size_grid(const Report& report, std::string_view caption, size_t (*down)(const Shape&),
                      size_t (*across)(const Shape&)) {
  constexpr size_t kBase = 4;
  const auto band = [](size_t size) {
    size_t top = 1;
    while (top < size) top *= kBase;
    return top;
  };
  const auto label = [](size_t top) {
    return top == 1 ? "1" : fmt::format("{}&ndash;{}", top / kBase + 1, top);
  };
  std::map<size_t, std::map<size_t, std::pair<size_t, size_t>>> counts;  // Of failures and of cases.
  std::set<size_t> columns;
  for (const CaseResult& result : report.cases) {
    auto& [failed, all] = counts[band(down(result.shape))][*columns.insert(band(across(result.shape))).first];
    failed += result.failure.empty() ? 0 : 1;
    ++all;
  }
  std::string html =
      fmt::format("<div class=\"scroll\"><table><caption>{}</caption>\n<tr><th></th>", caption);
  for (const size_t top : columns) html += fmt::format("<th>{}</th>", label(top));
  for (auto& [top, row] : counts) {
    html += fmt::format("</tr>\n<tr><th>{}</th>", label(top));
    for (const size_t column : columns) {
      const auto [failed, all] = row[column];
      html += all == 0      ? "<td></td>"
              : failed == 0 ? fmt::format("<td class=\"pass\">&check; {}</td>", all)
                            : fmt::format("<td class=\"fail\">&cross; {} of {}</td>", failed, all);
    }
  }
  return html + "</tr></table></div>\n";
}

std::string sizes_html(const Report& report) {
  return fmt::format(
      "<h2>Sizes</h2>\n<p>Cases that passed (&check;) and failed (&cross;). An empty cell was not "
      "tried.</p>\n<div class=\"row\">\n{}{}</div>\n",
      size_grid(
          report, "latents down, keys across", [](const Shape& s) { return s.latents; },
          [](const Shape& s) { return s.keys(); }),
      size_grid(
          report, "heads down, head width across", [](const Shape& s) { return s.heads; },
          [](const Shape& s) { return s.head_width; }));
}

}  // namespace

std::string to_html(const Report& report) {
  std::string body;
  if (const std::string cause = cause_text(report); !cause.empty())
    body += "<div class=\"cause\">\n" + paragraphs(cause) + "</div>\n";
  if (const auto& probing = report.probing) {
    body += paragraphs(probing_text(*probing));
    if (probing->weights) body += weights_html(*probing->weights, probing->shape);
  }
  if (!report.error_map.cells().empty()) body += errors_html(report);
  if (report.coverage) body += "<h2>What it covered</h2>\n" + paragraphs(coverage_text(report));
  if (report.cases.size() > 1) body += sizes_html(report);
  if (const auto& example = report.counterexample) {
    body += "<h2>Smallest case</h2>\n" + paragraphs(counterexample_text(*example));
    if (example->file) body += paragraphs("Case: " + example->file->string() + "\n");
    if (!example->replay.empty())
      body += fmt::format("<p>Replay:</p>\n<pre class=\"command\">{}</pre>\n", escaped(example->replay));
  }
  const char* word = report.passed() ? "PASS" : report.verdict == Verdict::kFail ? "FAIL" : "INCONCLUSIVE";
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="resampler-oracle">
<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,"><title>{0} {1}</title>
<style>
{2}</style></head>
<body><main class="oracle">
<h1><span class="{3}">{0}</span> {1}</h1>
<p class="faint">{4}</p>
{5}</main></body></html>
)",
                     word, escaped(report.subject), kStyle, to_string(report.verdict), summary_text(report),
                     body);
}

}  // namespace resampler
