#include "resampler/files.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <memory>
#include <random>

#include "resampler/text.hpp"

namespace resampler {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

[[noreturn]] void fail(const Path& path, std::string_view action, int error) {
  throw InputError(fmt::format("{}: cannot {}: {}", path.string(), action, std::strerror(error)));
}

bool write_all(std::FILE* file, std::string_view content) {
  return std::fwrite(content.data(), 1, content.size(), file) == content.size() && std::fflush(file) == 0;
}

}  // namespace

std::string read_file(const Path& path) {
  const File file(std::fopen(path == "-" ? "/dev/null" : path.c_str(), "rbe"));
  if (!file) fail(path, "read", errno);
  std::FILE* source = path == "-" ? stdin : file.get();
  std::error_code no_size;
  const auto size = fs::file_size(path, no_size);
  std::string content(no_size ? 1 << 16 : size + 1, '\0');
  std::size_t filled = 0;
  while ((filled += std::fread(&content[filled], 1, content.size() - filled, source)) == content.size()) {
    content.resize(2 * content.size());
  }
  if (std::ferror(source) != 0) fail(path, "read", errno);
  content.resize(filled);
  return content;
}

bool is_report(const Path& path) {
  std::error_code missing;
  if (!fs::is_regular_file(path, missing)) return false;
  std::string start(512, '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  std::erase_if(start, [](char c) { return c == ' ' || c == '\n'; });
  return std::ranges::any_of(
             std::array{"pass", "fail", "inconclusive"},
             [&](const char* verdict) {
               return start.starts_with(fmt::format(R"({{"verdict":"{}","subject":)", verdict));
             }) ||
         (start.starts_with('<') &&
          (start.contains("<testsuite") || start.contains(R"(name="generator"content="resampler-oracle")")));
}

bool is_our_log(const Path& path) {
  std::error_code missing;
  return fs::equivalent(path, "/dev/stdout", missing) || fs::equivalent(path, "/dev/stderr", missing);
}

bool is_read_only(const Path& path) {
  constexpr fs::perms kWrite = fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  return (fs::status(path).permissions() & kWrite) == fs::perms::none || access(path.c_str(), W_OK) != 0;
}

void write_atomically(const Path& path, std::string_view content) {
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  // A pipe, a device, or the log behind /dev/stdout is added to, not replaced.
  if (fs::exists(old) && (!fs::is_regular_file(old) || is_our_log(path))) {
    const File file(std::fopen(path.c_str(), "abe"));
    if (!file || !write_all(file.get(), content)) fail(path, "write", errno);
    return;
  }
  const Path target = fs::weakly_canonical(fs::absolute(path), error);
  if (!error) fs::create_directories(target.parent_path(), error);
  if (error) fail(path, "write", error.value());

  const Path draft = target.parent_path() / fmt::format(".{:08x}.tmp", std::random_device{}());
  const File file(std::fopen(draft.c_str(), "wbxe"));
  if (!file) fail(path, "write", errno);
  if (fs::exists(old)) fs::permissions(draft, old.permissions(), error);
  // Only a replacement has something to lose in a power cut.
  if (!write_all(file.get(), content) || (fs::exists(old) && fsync(fileno(file.get())) != 0) ||
      std::rename(draft.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    fs::remove(draft, error);
    fail(path, "write", cause);
  }
}

std::vector<Path> list_files(const Path& folder, std::span<const std::string_view> extensions) {
  constexpr int kDeepestFolder = 32;  // Ends a loop of links.
  std::vector<Path> files;
  std::error_code error;
  for (fs::recursive_directory_iterator it(folder, fs::directory_options::follow_directory_symlink, error),
       end;
       !error && it != end; it.increment(error)) {
    const Path& path = it->path();
    if (path.filename().string().starts_with('.')) {
      it.disable_recursion_pending();
    } else if (it.depth() >= kDeepestFolder) {
      fail(path, "list the folder", ELOOP);
    } else if (std::ranges::contains(extensions, lower_case(path.extension().string())) && !is_report(path)) {
      files.push_back(path);
    }
  }
  if (error) fail(folder, "list the folder", error.value());
  std::ranges::sort(files);
  return files;
}

std::map<Path, Path> files_by_name(const Path& folder, std::span<const std::string_view> extensions) {
  std::map<Path, Path> files;
  for (const Path& file : list_files(folder, extensions)) {
    const auto [other, is_new] = files.emplace(file.lexically_relative(folder).replace_extension(), file);
    if (!is_new)
      throw InputError(
          fmt::format("{} and {} have one name; keep one", other->second.string(), file.string()));
  }
  return files;
}

}  // namespace resampler
