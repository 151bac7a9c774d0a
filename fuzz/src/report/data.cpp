// Reports for programs: JSON and JUnit XML.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "resampler/junit.hpp"
#include "resampler/report.hpp"

namespace resampler {

size_t Report::failures() const {
  return static_cast<size_t>(
      std::ranges::count_if(cases, [](const CaseResult& c) { return !c.failure.empty(); }));
}

std::vector<std::string> Report::mistakes() const { return collect(findings, &Finding::name); }

std::string_view to_string(Verdict verdict) {
  return verdict == Verdict::kPass ? "pass" : verdict == Verdict::kFail ? "fail" : "inconclusive";
}

std::string to_json(const Report& report) {
  using Json = nlohmann::ordered_json;
  const auto& example = report.counterexample;
  Json explanations = Json::object();
  for (const Finding& finding : report.findings) explanations[finding.name] = finding.explanation;
  Json failures = Json::array();
  for (const CaseResult& result : report.cases) {
    if (!result.failure.empty()) {
      failures.push_back(
          {{"case", result.name}, {"shape", describe(result.shape)}, {"failure", result.failure}});
    }
  }
  const Coverage coverage = report.coverage.value_or(Coverage());
  const auto or_null = [](const auto& value) { return value ? Json(*value) : Json(); };
  Json shapes = Json::array();
  std::set<std::string> seen;
  for (const CaseResult& result : report.cases) {
    const Shape& s = result.shape;
    if (!seen.insert(describe(s)).second) continue;
    Json shape{{"latents", s.latents},
               {"feats", s.feats},
               {"d", s.width},
               {"heads", s.heads},
               {"head_width", s.head_width}};
    if (s.batch > 0) shape["batch"] = s.batch;
    if (s.group > 1) shape["key_heads"] = s.key_heads();
    if (s.other_width > 0) shape["feats_width"] = s.other_width;
    shapes.push_back(shape);
  }
  Json edges = Json::array();
  for (const Edge& edge : report.edges) {
    edges.push_back({{"size", edge.size},
                     {"fails", edge.fails},
                     {"passes_below", or_null(edge.passes_below)},
                     {"passes_above", or_null(edge.passes_above)}});
  }
  const bool has_stage = report.probing && !report.probing->stage.empty();
  const Json json{{"verdict", to_string(report.verdict)},
                  {"subject", report.subject},
                  {"dtype", report.contract.dtype ? Json(traits(*report.contract.dtype).name) : Json()},
                  {"compute", report.contract.compute ? Json(traits(*report.contract.compute).name) : Json()},
                  {"rounded", report.contract.is_rounded()},
                  {"options", report.options.names()},
                  {"seed", or_null(report.seed)},
                  {"cases", report.cases.size()},
                  {"failed", report.failures()},
                  {"skipped", report.skipped},
                  {"repeats", report.repeats},
                  {"mistakes", report.mistakes()},
                  {"explanations", explanations},
                  {"stage", has_stage ? Json(report.probing->stage) : Json()},
                  {"instead", has_stage ? Json(report.probing->instead) : Json()},
                  {"edges", edges},
                  {"notes", report.notes},
                  {"counterexample", example && example->file ? Json(example->file->string()) : Json()},
                  {"detail", example && !example->detail.empty() ? Json(example->detail) : Json()},
                  {"replay", example && !example->replay.empty() ? Json(example->replay) : Json()},
                  {"allowance_used", report.allowance_used},
                  {"not_exposable", report.not_exposable},
                  {"smallest_scale_error", or_null(coverage.scale_error)},
                  {"fewest_lost_keys", or_null(coverage.lost_keys)},
                  {"not_tried", coverage.not_tried},
                  {"failures", failures},
                  {"shapes", shapes}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string to_junit(const Report& report) {
  // CI servers merge tests of one name, so the reports of several dtypes need different ones.
  const Contract& contract = report.contract;
  const std::string suffix = contract.dtype ? fmt::format(" [{}]", contract.text()) : "";
  const std::string text = to_text(report);
  std::vector<JunitCase> tests;
  for (const CaseResult& result : report.cases) {
    JunitCase& test = tests.emplace_back(JunitCase{result.name + suffix, result.seconds});
    if (result.failure.empty()) continue;
    test.outcome = JunitCase::kFailure;
    test.message = "It " + result.failure + ".";
    for (const Finding& finding : report.findings) test.message += " Mistake: " + finding.name + ".";
    const bool is_shown = report.counterexample && report.counterexample->origin == result.name;
    test.body = is_shown ? text : describe(result.shape);
  }
  if (report.verdict == Verdict::kInconclusive)
    tests.push_back({"conclusive" + suffix, 0, JunitCase::kError, "inconclusive", text});
  return format_junit(report.subject + suffix, tests, text);
}

}  // namespace resampler
