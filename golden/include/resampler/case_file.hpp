#pragma once

#include <optional>
#include <string>
#include <vector>

#include "resampler/dtype.hpp"
#include "resampler/files.hpp"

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
/// One matrix of a case, by its place in kMatrixNames.
Matrix parse_json_matrix(std::string_view text, size_t index);

/// NaN, Infinity and null are read as NaN.
Matrix parse_json_output(std::string_view text);
Matrix parse_safetensors_output(std::string_view bytes);
Matrix parse_npy_output(std::string_view bytes);
Matrix parse_npz_output(std::string_view bytes);
Matrix read_output(const Path& path);

/// One matrix row to a line, between the given fields.
std::string format_case(const Case& arguments, const std::vector<Field>& before = {},
                        const std::vector<Field>& after = {});
/// For the line protocol, with its newline.
std::string format_case_line(const Case& arguments);
/// The type must hold every number of the case.
std::string format_safetensors_case(const Case& arguments, Dtype dtype);

}  // namespace resampler
