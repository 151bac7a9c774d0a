#pragma once

#include <filesystem>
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

/// The files below `folder` with one of these lower-case extensions, sorted. Hidden ones are left out.
std::vector<Path> list_files(const Path& folder, std::initializer_list<std::string_view> extensions);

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
