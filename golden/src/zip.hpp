#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace resampler {

/// Goes through the files of a zip archive in memory. Everything here throws InputError.
class ZipReader {
 public:
  explicit ZipReader(std::string_view bytes);

  /// Moves to the next file; false after the last.
  bool next();
  const std::string& name() const { return name_; }
  size_t size() const { return size_; }
  /// The file's next bytes. Reading the last one checks the file's checksum.
  void read(std::span<char> bytes);

 private:
  std::string_view bytes_;
  std::unique_ptr<void, int (*)(void*)> archive_;
  bool has_started_ = false;
  std::string name_;
  size_t size_ = 0, unread_ = 0;
};

}  // namespace resampler
