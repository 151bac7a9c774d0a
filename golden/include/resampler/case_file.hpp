#pragma once

#include <optional>
#include <string>
#include <vector>

#include "resampler/dtype.hpp"
#include "resampler/files.hpp"
#include "resampler/text.hpp"

namespace resampler {

/// A key of a JSON object, with its value as JSON text.
struct Field {
  std::string key;
  std::string json;
};

struct CaseFile {
  Case arguments;
  std::vector<Field> other_fields;  ///< In the file's order. The keys of a golden file are lower-cased.
};

/// A readable output that is not a matrix: a failure of the implementation, not bad input.
struct NotAMatrix : InputError {
  using InputError::InputError;
};

inline constexpr std::array<std::string_view, 3> kCaseExtensions{".json", ".safetensors", ".npz"};
inline constexpr std::array<std::string_view, 4> kOutputExtensions{".json", ".safetensors", ".npz", ".npy"};

/// `files_by_name` for the cases in a folder, but for any in its subfolder `except`. Throws InputError if
/// there are none.
std::map<Path, Path> cases_by_name(const Path& folder, const Path& except = {});

// Readers return valid, finite cases or throw InputError, also for a key that would change the block. `heads`
// stands in for a missing num_heads.
CaseFile parse_json_case(std::string_view text, std::optional<size_t> heads = {});
Case parse_safetensors_case(std::string_view bytes, std::optional<size_t> heads = {});
Case parse_npz_case(std::string_view bytes, std::optional<size_t> heads = {});
/// Any of those formats; "-" is stdin.
CaseFile read_case(const Path& path, std::optional<size_t> heads = {});
/// One tensor of a case, by its place in kTensors.
Stack parse_json_tensor(std::string_view text, size_t index);

// Keys are known in any letter case.
std::optional<size_t> tensor_named(std::string_view key);
inline constexpr std::array<std::string_view, 5> kSettingNames{"norm", "eps", "scale", "residual",
                                                               "latents_in_keys"};
bool is_setting(std::string_view key);
/// From the value as JSON, or as a safetensors file's metadata has it. Throws InputError.
void apply_setting(Spec& spec, std::string_view key, std::string_view text);
/// Throws InputError, which names the key, unless all of the text is a number.
double to_number(std::string_view key, std::string_view text, std::string_view expected = "a number");
/// The settings that code needs to be told.
std::vector<Field> settings_of(const Case& arguments);

/// Throws InputError for another key that asks for another block than the case's, or for a later format.
/// `value` is its text, which for an array is "0" if it is all zeros, and else may be empty.
void require_harmless(std::string_view key, std::string_view value, const Shape& shape);
/// The same for a keyword of a call, where a misspelling must not pass: it must also be an option that is
/// off, a golden file's key, or about the case, as "id" and "mask_comment" are.
void require_a_note(const Field& keyword, const Shape& shape);

/// NaN, Infinity and null are read as NaN.
Stack parse_json_output(std::string_view text);
Stack parse_safetensors_output(std::string_view bytes);
Stack parse_npy_output(std::string_view bytes);
Stack parse_npz_output(std::string_view bytes);
Stack read_output(const Path& path);

/// A tensor that is given, as JSON.
std::string format_tensor(const Case& arguments, size_t index, Lines lines = Lines::kOne);
/// One matrix row to a line, between the given fields.
std::string format_case(const Case& arguments, const std::vector<Field>& before = {},
                        const std::vector<Field>& after = {});
/// For the line protocol, with its newline.
std::string format_case_line(const Case& arguments);
/// The type must hold every number of the case.
std::string format_safetensors_case(const Case& arguments, Dtype dtype);

}  // namespace resampler
