#include "zip.hpp"

#include <minizip/unzip.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "resampler/error.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace {

constexpr size_t kMostCompression = 1032;  // Of deflate.
constexpr size_t kLongestRead = 1 << 24;

void require(bool is_sound) {
  if (!is_sound)
    throw InputError("the zip archive is damaged or cut short, or is not stored as NumPy stores it");
}

void* open_in_memory(std::string_view& bytes) {
  zlib_filefunc64_def files{};
  fill_fopen64_filefunc(&files);
  files.opaque = &bytes;
  files.zopen64_file = [](void* view, const void* /*name*/, int /*mode*/) -> void* {
    const auto& memory = *static_cast<std::string_view*>(view);
    return fmemopen(const_cast<char*>(memory.data()), memory.size(), "rb");
  };
  return unzOpen2_64("", &files);
}

}  // namespace

ZipReader::ZipReader(std::string_view bytes) : bytes_(bytes), archive_(open_in_memory(bytes_), unzClose) {
  require(archive_ != nullptr);
}

bool ZipReader::next() {
  const int status = has_started_ ? unzGoToNextFile(archive_.get()) : unzGoToFirstFile(archive_.get());
  has_started_ = true;
  if (status == UNZ_END_OF_LIST_OF_FILE) return false;
  unz_file_info64 info{};
  std::array<char, 256> name{};
  require(status == UNZ_OK && unzGetCurrentFileInfo64(archive_.get(), &info, name.data(), name.size() - 1,
                                                      nullptr, 0, nullptr, 0) == UNZ_OK);
  require(info.uncompressed_size / kMostCompression <= bytes_.size());
  name_ = name.data();
  size_ = unread_ = info.uncompressed_size;
  return true;
}

void ZipReader::read(std::span<char> bytes) {
  if (bytes.empty()) return;
  require(bytes.size() <= unread_ && (unread_ < size_ || unzOpenCurrentFile(archive_.get()) == UNZ_OK));
  while (!bytes.empty()) {
    checkpoint();
    const int count = unzReadCurrentFile(archive_.get(), bytes.data(),
                                         static_cast<unsigned>(std::min(bytes.size(), kLongestRead)));
    require(count > 0);
    bytes = bytes.subspan(static_cast<size_t>(count));
    unread_ -= static_cast<size_t>(count);
  }
  require(unread_ > 0 || unzCloseCurrentFile(archive_.get()) == UNZ_OK);
}

}  // namespace resampler
