// The files that --json, --junit and --html name.
#pragma once

#include "commands.hpp"

namespace resampler::cli {

/// Removes what an earlier run left at the report paths among these words, so that no old pass outlives an
/// error. Only our own reports are removed. It reads the words itself, since they may not parse.
void remove_old_reports(const std::vector<std::string>& words);

/// Throws InputError if a report would replace the other one, one of `inputs`, or a case or output in a
/// folder among them.
void require_reports_spare(std::vector<Path> inputs, const Settings& settings);

/// Prints the text, unless a report goes to stdout, and writes the reports that were asked for.
void publish(const Settings& settings, const std::string& text, const std::function<std::string()>& json,
             const std::function<std::string()>& junit, const std::function<std::string()>& html = {});

bool prints_a_report(const Settings& settings);

}  // namespace resampler::cli
