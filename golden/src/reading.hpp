// What the readers of JSON, safetensors and NumPy files share.
#pragma once

#include <fmt/format.h>

#include <optional>

#include "resampler/case_file.hpp"
#include "resampler/text.hpp"

namespace resampler {

inline constexpr int kGoldenFormat = 1;
inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

[[noreturn]] void refuse_pytorch_file();

/// Collects a case's parts by name, in any letter case.
class CaseParts {
 public:
  /// The index in kMatrixNames, if `key` names a matrix. Throws if it was named before.
  std::optional<size_t> claim_matrix(std::string_view key);
  Matrix& matrix(size_t index) { return *arguments_.matrices().at(index); }
  /// From its text: 2 or 2.0.
  void set_heads(std::string_view text);
  /// Any other key, for `finish` to check.
  void add_other(std::string key, std::string value) {
    others_.push_back({std::move(key), std::move(value)});
  }
  Case finish(std::optional<size_t> given_heads);

 private:
  Case arguments_;
  std::array<bool, 6> seen_{};
  std::optional<size_t> stored_heads_;
  std::vector<Field> others_;
};

/// Throws InputError for a key that asks for another block than ours, or for a later format. `value` is its
/// text, which for an array is "0" if it is all zeros, and else may be empty.
void require_harmless(std::string_view key, std::string_view value, const Shape& shape);
/// Whether that could depend on the value of an array.
bool could_matter(std::string_view key);

/// The rows and columns of an array that is a matrix, or a batch of one. `index` is its place in
/// kMatrixNames, if it is an input. Throws NotAMatrix.
std::pair<size_t, size_t> matrix_shape(std::vector<size_t> shape, std::string_view name,
                                       std::optional<size_t> index);
std::string shape_text(const std::vector<size_t>& shape);

/// Whatever its other keys are.
CaseFile parse_json_case_as_written(std::string_view text, std::optional<size_t> heads = {});

/// Throws InputError unless it is JSON, with no key twice in an object and nested at most this deep.
void require_plain_json(std::string_view text, size_t most_depth);

}  // namespace resampler
