// Reports for programs: JSON and JUnit XML.
#include <algorithm>
#include <boost/property_tree/ptree.hpp>
#include <boost/property_tree/xml_parser.hpp>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "resampler/report.hpp"
#include "resampler/text.hpp"

namespace resampler {

size_t Report::failures() const {
  return static_cast<size_t>(
      std::ranges::count_if(cases, [](const CaseResult& c) { return !c.failure.empty(); }));
}

std::vector<std::string> Report::mistakes() const {
  std::vector<std::string> names;
  std::ranges::transform(findings, std::back_inserter(names), &Finding::name);
  return names;
}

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
  std::set<std::array<size_t, 5>> seen;
  for (const CaseResult& result : report.cases) {
    const auto [latents, feats, width, heads, head_width] = result.shape;
    if (!seen.insert({latents, feats, width, heads, head_width}).second) continue;
    shapes.push_back(
        {{"latents", latents}, {"feats", feats}, {"d", width}, {"heads", heads}, {"head_width", head_width}});
  }
  const Json json{{"verdict", to_string(report.verdict)},
                  {"subject", report.subject},
                  {"dtype", report.contract.dtype ? Json(traits(*report.contract.dtype).name) : Json()},
                  {"compute", report.contract.compute ? Json(traits(*report.contract.compute).name) : Json()},
                  {"rounded", report.contract.is_rounded()},
                  {"seed", or_null(report.seed)},
                  {"cases", report.cases.size()},
                  {"failed", report.failures()},
                  {"skipped", report.skipped},
                  {"repeats", report.repeats},
                  {"mistakes", report.mistakes()},
                  {"explanations", explanations},
                  {"notes", report.notes},
                  {"counterexample", example && example->file ? Json(example->file->string()) : Json()},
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
  using boost::property_tree::ptree;
  ptree document;
  ptree& suite = document.put_child("testsuites.testsuite", {});
  const auto add_test = [&](const std::string& name, const char* outcome, const std::string& message,
                            const std::string& body) {
    ptree& test = suite.add_child("testcase", {});
    test.put("<xmlattr>.classname", "resampler-oracle");
    test.put("<xmlattr>.name", printable(name));
    if (outcome != nullptr) test.put(outcome, printable(body)).put("<xmlattr>.message", printable(message));
  };
  const bool inconclusive = report.verdict == Verdict::kInconclusive;
  const std::string text = to_text(report);
  suite.put("<xmlattr>.name", printable(report.subject));
  suite.put("<xmlattr>.tests", report.cases.size() + (inconclusive ? 1 : 0));
  suite.put("<xmlattr>.failures", report.failures());
  suite.put("<xmlattr>.errors", inconclusive ? 1 : 0);
  for (const CaseResult& result : report.cases) {
    std::string message = "It " + result.failure + ".";
    for (const Finding& finding : report.findings) message += " Mistake: " + finding.name + ".";
    const bool is_shown = report.counterexample && report.counterexample->origin == result.name;
    add_test(result.name, result.failure.empty() ? nullptr : "failure", message,
             is_shown ? text : describe(result.shape));
  }
  if (inconclusive) add_test("conclusive", "error", "inconclusive", text);
  suite.put("system-out", text);
  std::ostringstream xml;
  write_xml(xml, document, boost::property_tree::xml_writer_make_settings<std::string>(' ', 2));
  return xml.str();
}

}  // namespace resampler
