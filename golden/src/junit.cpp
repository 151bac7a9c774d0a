#include "resampler/junit.hpp"

#include <fmt/format.h>

#include <boost/property_tree/ptree.hpp>
#include <boost/property_tree/xml_parser.hpp>
#include <sstream>

#include "resampler/text.hpp"

namespace resampler {

// Numbers go in as text, since the tree would write them in the caller's locale.
std::string format_junit(const std::string& suite, const std::vector<JunitCase>& cases,
                         const std::string& log) {
  using boost::property_tree::ptree;
  const auto count = [&](JunitCase::Outcome outcome) {
    return std::to_string(std::ranges::count(cases, outcome, &JunitCase::outcome));
  };
  ptree document;
  ptree& root = document.put_child("testsuites.testsuite", {});
  root.put("<xmlattr>.name", printable(suite));
  root.put("<xmlattr>.tests", std::to_string(cases.size()));
  root.put("<xmlattr>.failures", count(JunitCase::kFailure));
  root.put("<xmlattr>.errors", count(JunitCase::kError));
  double seconds = 0;
  for (const JunitCase& one : cases) {
    ptree& test = root.add_child("testcase", {});
    test.put("<xmlattr>.classname", "resampler-oracle");
    test.put("<xmlattr>.name", printable(one.name));
    test.put("<xmlattr>.time", fmt::format("{:.6f}", one.seconds));
    seconds += one.seconds;
    if (one.outcome == JunitCase::kPass) continue;
    test.put(one.outcome == JunitCase::kFailure ? "failure" : "error", printable(one.body))
        .put("<xmlattr>.message", printable(one.message));
  }
  root.put("<xmlattr>.time", fmt::format("{:.6f}", seconds));
  root.put("system-out", printable(log));
  std::ostringstream xml;
  write_xml(xml, document, boost::property_tree::xml_writer_make_settings<std::string>(' ', 2));
  return xml.str();
}

}  // namespace resampler
