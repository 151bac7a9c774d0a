#include "resampler/case_file.hpp"

#include <fmt/format.h>

#include "resampler/text.hpp"

namespace resampler {
namespace {

/// A safetensors file starts with a small 64-bit length and a brace.
bool is_safetensors(const Path& path, std::string_view bytes) {
  return lower_case(path.extension().string()) == ".safetensors" ||
         (bytes.size() > 8 && bytes.substr(4, 5) == std::string_view("\0\0\0\0{", 5));
}

}  // namespace

CaseFile read_case(const Path& path, std::optional<size_t> heads) {
  const std::string bytes = read_file(path);
  return naming_file(path, [&] {
    return is_safetensors(path, bytes) ? CaseFile{parse_safetensors_case(bytes, heads), {}}
                                       : parse_json_case(bytes, heads);
  });
}

Matrix read_output(const Path& path) {
  const std::string bytes = read_file(path);
  try {
    return is_safetensors(path, bytes) ? parse_safetensors_output(bytes) : parse_json_output(bytes);
  } catch (const NotAMatrix&) {
    throw;
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

std::string format_case(const Case& arguments, const std::vector<Field>& before,
                        const std::vector<Field>& after) {
  std::string text = "{";
  const auto add = [&](std::string_view key, std::string_view json) {
    text.append(text.size() > 1 ? ",\n  " : "\n  ").append(json_string(key)).append(": ").append(json);
  };
  for (const Field& field : before) add(field.key, field.json);
  add("num_heads", std::to_string(arguments.num_heads));
  for (size_t i = 0; i < kMatrixNames.size(); ++i) {
    add(kMatrixNames[i], format_rows(*arguments.matrices()[i]));
  }
  for (const Field& field : after) add(field.key, field.json);
  return text += "\n}\n";
}

std::string format_case_line(const Case& arguments) {
  std::string line = "{";
  for (size_t i = 0; i < kMatrixNames.size(); ++i) {
    line += fmt::format("\"{}\": {}, ", kMatrixNames[i], format_matrix(*arguments.matrices()[i]));
  }
  return line += fmt::format("\"num_heads\": {}}}\n", arguments.num_heads);
}

}  // namespace resampler
