// The commands that judge someone else's implementation.
#include <fmt/format.h>

#include "reports.hpp"
#include "resampler/text.hpp"
#include "terminal.hpp"

namespace resampler::cli {
namespace {

int publish(const Report& report, const Settings& settings) {
  cli::publish(
      settings, to_text(report, stdout_style()), [&] { return to_json(report); },
      [&] { return to_junit(report); }, [&] { return to_html(report); });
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
  std::vector<Path> inputs{settings.input, settings.check.only_case.value_or(""),
                           settings.check.goldens.value_or("")};
  std::ranges::copy_if(settings.command, std::back_inserter(inputs), [](const Path& word) {
    std::error_code missing;
    return is_regular_file(word, missing);
  });
  require_reports_spare(inputs, settings);
  return publish(check_and_clean_up(settings), settings);
}

int run_generate(const Settings& settings) {
  const size_t count =
      generate(settings.folder, settings.format == "json" ? CaseFormat::kJson : CaseFormat::kSafetensors,
               settings.check.suite);
  print(printable(fmt::format("wrote {} {} to {}\n", count, count == 1 ? "case" : "cases", settings.folder)));
  return kExitPass;
}

int run_compare(const Settings& settings) {
  require_reports_spare({settings.input, settings.output}, settings);
  return publish(compare(settings.input, settings.output, settings.check.suite.contract, settings.heads),
                 settings);
}

}  // namespace resampler::cli
