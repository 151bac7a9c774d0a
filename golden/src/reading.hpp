// What the readers of JSON, safetensors and NumPy files share.
#pragma once

#include <fmt/format.h>

#include <optional>
#include <set>

#include "resampler/case_file.hpp"
#include "resampler/text.hpp"

namespace resampler {

/// Format 1 is the plain block, in which no other key counts. Format 2 has the options.
inline constexpr int kLatestFormat = 2;
inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

[[noreturn]] void refuse_pytorch_file();

/// Collects a case's parts by name, in any letter case.
class CaseParts {
 public:
  /// The place in kTensors, if `key` names a tensor. Throws if it was named before.
  std::optional<size_t> claim_tensor(std::string_view key);
  void set_tensor(size_t index, Stack tensor) {
    arguments_.set(index, std::move(tensor.values), tensor.items);
  }
  /// Whether `key` is num_heads or a setting.
  static bool is_scalar(std::string_view key);
  /// From its text, such as 2.0, "rms" or False.
  void set_scalar(std::string_view key, std::string_view text);
  /// Any other key, for `finish` to check.
  void add_other(std::string key, std::string value) {
    others_.push_back({std::move(key), std::move(value)});
  }
  Case finish(std::optional<size_t> given_heads);

 private:
  void claim(std::string_view name);

  Case arguments_;
  std::set<std::string> seen_;
  std::optional<size_t> stored_heads_;
  std::vector<Field> others_;
};

/// Whether `require_harmless` could depend on the value of an array.
bool could_matter(std::string_view key);
/// Like `require_harmless`, for a field of a format-1 file, where it may be one of the options.
void require_harmless_in_format_1(const Field& field, const Shape& shape);
bool has_format_1(const std::vector<Field>& fields);
bool needs_format_2(const Case& arguments);

std::string_view unquoted(std::string_view text);
/// NaN unless all of the text is one.
double number_in(std::string_view text);
bool means_absent(std::string_view text);

/// From little-endian items of `size` bytes.
void decode_integers(const char* bytes, size_t size, bool is_signed, std::span<double> values);

/// `layout_of`, which throws NotAMatrix for an output.
Layout read_layout(std::span<const size_t> shape, std::optional<size_t> index);

/// Whatever its other keys are.
CaseFile parse_json_case_as_written(std::string_view text, std::optional<size_t> heads = {});

/// Throws InputError unless it is JSON, with no key twice in an object and nested at most this deep.
void require_plain_json(std::string_view text, size_t most_depth);

}  // namespace resampler
