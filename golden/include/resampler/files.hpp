#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "resampler/error.hpp"

namespace resampler {

using Path = std::filesystem::path;

/// The whole file; "-" is stdin. Throws InputError.
std::string read_file(const Path& path);

/// Replaces the file in one step, so a kill or a full disk leaves the old one. Keeps its permissions, follows
/// a link and makes missing folders. Throws InputError.
void write_atomically(const Path& path, std::string_view content);

/// The files below `folder` with one of these lower-case extensions, sorted. Hidden ones and reports
/// are left out.
std::vector<Path> list_files(const Path& folder, std::span<const std::string_view> extensions);

/// The same, by their paths inside the folder without the extension. Throws InputError if two share one.
std::map<Path, Path> files_by_name(const Path& folder, std::span<const std::string_view> extensions);

/// Whether it is a JSON or JUnit report, by its start.
bool is_report(const Path& path);

/// Whether stdout or stderr goes to this file.
bool is_our_log(const Path& path);

/// Whether its permissions forbid changing it, though they would not stop root.
bool is_read_only(const Path& path);

/// Runs `f`, and puts the file's name before the message of an InputError or an Undecided.
template <class F>
auto naming_file(const Path& path, F f) {
  const auto named = [&](const std::exception& error) {
    return (path == "-" ? "stdin" : path.string()) + ": " + error.what();
  };
  try {
    return f();
  } catch (const InputError& error) {
    throw InputError(named(error));
  } catch (const Undecided& error) {
    throw Undecided(named(error));
  }
}

}  // namespace resampler
