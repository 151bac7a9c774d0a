// The commands that keep golden files.
#include <fmt/ranges.h>

#include "reports.hpp"
#include "resampler/junit.hpp"
#include "resampler/text.hpp"
#include "terminal.hpp"

namespace resampler::cli {
namespace {

std::string differences_text(const GoldenResult& result) {
  constexpr size_t kShown = 20;
  const size_t count = result.differences.size();
  std::string text;
  for (size_t i = 0; i < std::min(count, kShown); ++i) {
    text += fmt::format("{}: {}\n", result.file.string(), result.differences[i]);
  }
  if (count > kShown) text += fmt::format("{}: and {} more\n", result.file.string(), count - kShown);
  return printable(text);
}

}  // namespace

int run_golden_verify(const Settings& settings) {
  require_reports_spare({settings.folder}, settings);
  std::vector<JunitCase> files;
  verify_goldens(settings.folder, engine_named(settings.engine), [&](const GoldenResult& result) {
    JunitCase& file =
        files.emplace_back(JunitCase{result.file.lexically_relative(settings.folder), result.seconds});
    if (result.differences.empty()) return;
    file = {file.name, file.seconds, JunitCase::kFailure, result.differences[0], differences_text(result)};
    if (!prints_a_report(settings)) print(file.body);
  });
  const auto wrong = std::ranges::count(files, JunitCase::kFailure, &JunitCase::outcome);
  const std::string text = wrong == 0
                               ? fmt::format("PASS: {} golden files verified\n", files.size())
                               : fmt::format("FAIL: {} of {} golden files are wrong\n", wrong, files.size());
  publish(settings, text, {}, [&] { return format_junit(settings.folder, files, text); });
  return wrong == 0 ? kExitPass : kExitFail;
}

int run_golden_regenerate(const Settings& settings) {
  size_t files = 0;
  size_t changed = 0;
  std::vector<std::string> still_wrong;
  regenerate_goldens(settings.folder, engine_named(settings.engine), [&](const GoldenResult& result) {
    ++files;
    print(differences_text(result));
    if (result.left_alone.empty()) {
      changed += result.differences.empty() ? 0 : 1;
      return;
    }
    const std::string text = fmt::format("{}: left alone: {}", result.file.string(), result.left_alone);
    print(printable(text + "\n"));
    if (!result.differences.empty()) still_wrong.push_back(text);
  });
  print(fmt::format("{} of {} golden files changed\n", changed, files));
  if (still_wrong.empty()) return kExitPass;
  throw InputError(fmt::format("{} could not be corrected; {}", still_wrong.size(), still_wrong[0]));
}

int run_golden_add(const Settings& settings) {
  const bool is_folder = std::filesystem::is_directory(settings.input);
  if (settings.input == "-" && !settings.name) throw InputError("a case from stdin needs --name");
  if (is_folder && settings.name)
    throw InputError("--name is for one case; a folder's cases keep their names");
  std::map<Path, Path> cases{{settings.name.value_or(Path(settings.input).stem()), settings.input}};
  if (is_folder) cases = cases_by_name(settings.input, settings.folder);
  for (const auto& named : cases) {
    const Path& source = named.second;
    CaseFile read = read_case(source, settings.heads);
    const Path file = Path(settings.folder) / (named.first.string() + ".json");
    print(differences_text(naming_file(source, [&] {
      return add_golden(std::move(read), file, settings.why, engine_named(settings.engine));
    })));
    print(printable(fmt::format("added {}\n", file.string())));
  }
  return kExitPass;
}

}  // namespace resampler::cli
