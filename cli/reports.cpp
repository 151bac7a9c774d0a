#include "reports.hpp"

#include "resampler/case_file.hpp"
#include "resampler/text.hpp"
#include "terminal.hpp"

namespace resampler::cli {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const Path& a, const Path& b) {
  std::error_code missing;
  return fs::is_regular_file(a, missing) && fs::equivalent(a, b, missing);
}

/// Such as a module that the solution imports.
bool is_another_kind_of_file(const Path& file) {
  std::error_code missing;
  const std::string extension = lower_case(file.extension().string());
  return fs::is_regular_file(file, missing) && !fs::is_empty(file) && !is_our_log(file) &&
         !extension.empty() && extension != ".json" && extension != ".xml";
}

std::array<std::string, 3> report_paths(const Settings& settings) {
  return {settings.json_report, settings.junit_report, settings.html_report};
}

}  // namespace

void remove_old_reports(const std::vector<std::string>& words) {
  for (size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    const std::string option = words[i].substr(0, words[i].find('='));
    if (option != "--json" && option != "--junit" && option != "--html") continue;
    const Path file = option != words[i]     ? words[i].substr(option.size() + 1)
                      : i + 1 < words.size() ? words[i + 1]
                                             : "";
    if (is_report(file) && !is_our_log(file)) fs::remove(fs::canonical(file));
  }
}

void require_reports_spare(std::vector<Path> inputs, const Settings& settings) {
  const auto reports = report_paths(settings);
  if (std::ranges::all_of(reports, &std::string::empty)) return;
  for (const std::string& report : reports) {
    if (!report.empty() && report != "-" && std::ranges::count(reports, report) > 1)
      throw InputError(report + ": --json, --junit and --html need a file each");
  }
  std::ranges::replace(inputs, Path("-"), Path("/dev/stdin"));
  for (const Path& input : std::vector(inputs)) {
    if (std::error_code missing; fs::is_directory(input, missing)) {
      inputs.append_range(list_files(input, kOutputExtensions));
    }
  }
  for (const Path report : reports) {
    if (std::ranges::any_of(inputs, [&](const Path& input) { return is_same_file(report, input); })) {
      throw InputError(report.string() + ": a report would overwrite this input");
    }
    if (is_another_kind_of_file(report)) throw InputError(report.string() + ": exists, and is not a report");
  }
}

bool prints_a_report(const Settings& settings) { return std::ranges::contains(report_paths(settings), "-"); }

void publish(const Settings& settings, const std::string& text, const std::function<std::string()>& json,
             const std::function<std::string()>& junit, const std::function<std::string()>& html) {
  if (!prints_a_report(settings)) print(text);
  for (const auto& [file, format] : {std::pair(settings.json_report, json),
                                     {settings.junit_report, junit},
                                     {settings.html_report, html}}) {
    if (file == "-") {
      print(format());
    } else if (!file.empty()) {
      write_atomically(file, format());
    }
  }
}

}  // namespace resampler::cli
