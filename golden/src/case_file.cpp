#include "resampler/case_file.hpp"

#include <fmt/format.h>

#include "reading.hpp"

namespace resampler {
namespace {

using namespace std::string_view_literals;

enum class Format { kJson, kSafetensors, kNpy, kNpz };

/// By the first bytes, and then by the extension.
Format format_of(const Path& path, std::string_view bytes) {
  const std::string extension = lower_case(path.extension().string());
  if (bytes.starts_with(kNpyMagic)) return Format::kNpy;
  if (bytes.starts_with("PK\3\4")) return Format::kNpz;  // Or PyTorch's zip, which that reader tells apart.
  if (bytes.size() > 8 && bytes.substr(4, 5) == "\0\0\0\0{"sv) return Format::kSafetensors;
  if (bytes.starts_with('\x80')) refuse_pytorch_file();  // A bare pickle.
  return extension == ".safetensors" ? Format::kSafetensors
         : extension == ".npy"       ? Format::kNpy
         : extension == ".npz"       ? Format::kNpz
                                     : Format::kJson;
}

}  // namespace

void refuse_pytorch_file() {
  throw InputError(
      "is a pickle, as torch.save writes, and reading one can run code. Save it as safetensors: "
      "safetensors.torch.save_file({name: tensor.contiguous(), ...}, \"file.safetensors\"), with "
      "metadata={\"num_heads\": \"8\"} for a case");
}

CaseFile read_case(const Path& path, std::optional<size_t> heads) {
  const std::string bytes = read_file(path);
  return naming_file(path, [&]() -> CaseFile {
    const Format format = format_of(path, bytes);
    if (format == Format::kJson) return parse_json_case(bytes, heads);
    if (format == Format::kNpy) {
      throw InputError(
          "an .npy file holds one array; save a case as numpy.savez(file, latents=..., feats=...)");
    }
    return {(format == Format::kNpz ? parse_npz_case : parse_safetensors_case)(bytes, heads), {}};
  });
}

Stack read_output(const Path& path) {
  const std::string bytes = read_file(path);
  constexpr std::array kReaders{parse_json_output, parse_safetensors_output, parse_npy_output,
                                parse_npz_output};
  try {
    return kReaders.at(static_cast<size_t>(format_of(path, bytes)))(bytes);
  } catch (const NotAMatrix&) {
    throw;
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

std::map<Path, Path> cases_by_name(const Path& folder, const Path& except) {
  namespace fs = std::filesystem;
  std::map<Path, Path> cases = files_by_name(folder, kCaseExtensions);
  std::erase_if(cases, [&](const auto& named) {
    std::error_code missing;
    for (Path inside = named.first.parent_path(); !inside.empty(); inside = inside.parent_path()) {
      if (fs::equivalent(folder / inside, except, missing)) return true;
    }
    return false;
  });
  if (cases.empty()) throw InputError(folder.string() + ": holds no cases (*.json, *.safetensors or *.npz)");
  return cases;
}

std::string format_tensor(const Case& arguments, size_t index, Lines lines) {
  return format_array(arguments.tensor(index).cells(), array_shape(arguments, index), lines,
                      kTensors[index].role == Role::kMask);
}

std::string format_case(const Case& arguments, const std::vector<Field>& before,
                        const std::vector<Field>& after) {
  std::string text = "{";
  const auto add = [&](std::string_view key, std::string_view json) {
    text.append(text.size() > 1 ? ",\n  " : "\n  ").append(json_string(key)).append(": ").append(json);
  };
  for (const Field& field : before) add(field.key, field.json);
  add("num_heads", std::to_string(arguments.num_heads));
  for (const Field& field : settings_of(arguments)) add(field.key, field.json);
  for (const size_t index : arguments.given())
    add(kTensors[index].name, format_tensor(arguments, index, Lines::kEachRow));
  for (const Field& field : after) add(field.key, field.json);
  return text += "\n}\n";
}

std::string format_case_line(const Case& arguments) {
  std::string line = "{";
  for (const size_t index : arguments.given())
    line += fmt::format("\"{}\": {}, ", kTensors[index].name, format_tensor(arguments, index));
  for (const Field& field : settings_of(arguments))
    line += fmt::format("\"{}\": {}, ", field.key, field.json);
  return line += fmt::format("\"num_heads\": {}}}\n", arguments.num_heads);
}

}  // namespace resampler
