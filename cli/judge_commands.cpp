// The commands that judge someone else's implementation.
#include <fmt/format.h>

#include "commands.hpp"
#include "resampler/text.hpp"
#include "terminal.hpp"

namespace resampler::cli {
namespace {

void require_reports_spare_inputs(const Settings& settings) {
  std::vector<Path> inputs{settings.input, settings.output, settings.check.only_case.value_or("")};
  for (const std::string& folder : {settings.input, settings.output}) {
    if (!std::filesystem::is_directory(settings.input)) break;
    // An old report among the outputs is no input: it has no case of its name.
    for (const Path& file : list_files(settings.input, {".json", ".safetensors"})) {
      inputs.push_back(folder / file.lexically_relative(settings.input).replace_extension(".json"));
    }
  }
  inputs.insert(inputs.end(), settings.command.begin(), settings.command.end());
  for (const Path report : {settings.json_report, settings.junit_report}) {
    std::error_code missing;
    if (std::ranges::any_of(inputs, [&](const Path& input) { return equivalent(report, input, missing); })) {
      throw InputError(report.string() + ": a report would overwrite this input");
    }
  }
}

int publish(const Report& report, const Settings& settings) {
  const auto deliver = [&](const std::string& file, std::string (*format)(const Report&)) {
    if (file == "-") return print(format(report));
    if (!file.empty()) write_atomically(file, format(report));
  };
  if (settings.json_report != "-" && settings.junit_report != "-") print(to_text(report, stdout_style()));
  deliver(settings.json_report, to_json);
  deliver(settings.junit_report, to_junit);
  return static_cast<int>(report.verdict);
}

Report check_and_clean_up(const Settings& settings) {
  defer_signals();
  const DescendantReaper reaper;
  CheckOptions options = settings.check;
  options.replay_prefix = {settings.program, "check"};
  options.patience_seconds = settings.timeout / 2;  // A guess at a case's time may be off by that much.
  const Settings defaults;
  if (settings.timeout != defaults.timeout) {
    options.replay_prefix.insert(options.replay_prefix.end(), {"--timeout", format_number(settings.timeout)});
  }
  if (!settings.command.empty()) {
    return check(command_implementation(settings.command, settings.timeout), options);
  }
  if (settings.python != defaults.python) {
    options.replay_prefix.insert(options.replay_prefix.end(), {"--python", settings.python});
  }
  return check(python_implementation(settings.input, settings.python, settings.timeout), options);
}

}  // namespace

int run_check(const Settings& settings) {
  if (settings.input.empty() == settings.command.empty()) {
    throw InputError("check needs either SOLUTION.py or -- COMMAND...");
  }
  if (!settings.input.empty() && Path(settings.input).extension() != ".py") {
    throw InputError(
        fmt::format("{}: is not a .py file; to check a program, put -- before its command", settings.input));
  }
  require_reports_spare_inputs(settings);
  return publish(check_and_clean_up(settings), settings);
}

int run_generate(const Settings& settings) {
  const size_t count =
      generate(settings.folder, settings.format == "json" ? CaseFormat::kJson : CaseFormat::kSafetensors,
               settings.check.suite);
  print(printable(fmt::format("wrote {} cases to {}\n", count, settings.folder)));
  return kExitPass;
}

int run_compare(const Settings& settings) {
  require_reports_spare_inputs(settings);
  return publish(compare(settings.input, settings.output, settings.check.suite.contract, settings.heads),
                 settings);
}

}  // namespace resampler::cli
