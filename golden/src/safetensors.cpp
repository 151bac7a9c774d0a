// An 8-byte header length, a JSON header, then the tensors' bytes with no gap or overlap.
#include <fmt/ranges.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "reading.hpp"
#include "resampler/case_file.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace {

using Json = nlohmann::json;

constexpr size_t kLengthBytes = 8;
constexpr size_t kMaxHeaderBytes = 100'000'000;

struct Tensor {
  std::string name, dtype;
  std::vector<size_t> shape;
  size_t begin, end;
};

struct Archive {
  std::vector<Tensor> tensors;
  std::map<std::string, std::string> metadata;
  std::string_view data;
};

Json parse_header(std::string_view text) {
  if (!text.starts_with('{') || text.find('\0') != std::string_view::npos) {
    throw InputError("the safetensors header is not a JSON object");
  }
  // nlohmann's own way to watch the keys takes time quadratic in their number.
  naming_file("the safetensors header", [&] { require_plain_json(text, 3); });
  return Json::parse(text);
}

Tensor parse_tensor(const std::string& name, const Json& entry) {
  const auto sizes = [&](const char* key) {
    if (!entry.contains(key) || !entry[key].is_array() ||
        !std::ranges::all_of(entry[key], &Json::is_number_unsigned)) {
      throw InputError(fmt::format("{}: '{}' must be a list of whole numbers", excerpt(name), key));
    }
    return entry[key].get<std::vector<size_t>>();
  };
  const std::vector<size_t> offsets = sizes("data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    throw InputError(fmt::format("{}: 'data_offsets' must be [begin, end]", excerpt(name)));
  }
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) {
    throw InputError(fmt::format("{}: 'dtype' must be a string", excerpt(name)));
  }
  return {excerpt(name), entry["dtype"], sizes("shape"), offsets[0], offsets[1]};
}

void require_tiling(Archive& archive) {
  std::ranges::sort(archive.tensors, {}, [](const Tensor& t) { return std::pair(t.begin, t.end); });
  size_t covered = 0;
  for (const Tensor& tensor : archive.tensors) {
    if (tensor.begin != covered) {
      throw InputError(
          fmt::format("{}: its data starts at offset {}, not {}: tensors may not overlap or leave gaps",
                      tensor.name, tensor.begin, covered));
    }
    covered = tensor.end;
  }
  if (covered == archive.data.size()) return;
  throw InputError(fmt::format("the header describes {} bytes of data, but the file has {}{}", covered,
                               archive.data.size(),
                               covered > archive.data.size() ? "; is it cut short?" : ""));
}

Archive parse_archive(std::string_view bytes) {
  if (bytes.size() < kLengthBytes) {
    throw InputError("too short for a safetensors file; is it empty or cut short?");
  }
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  bytes.remove_prefix(kLengthBytes);
  if (length > std::min(kMaxHeaderBytes, bytes.size())) {
    throw InputError(
        fmt::format("the header claims {} bytes and {} follow: the file is cut short or is not safetensors",
                    length, bytes.size()));
  }
  Archive archive{{}, {}, bytes.substr(length)};
  const Json header = parse_header(bytes.substr(0, length));
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") {
      archive.tensors.push_back(parse_tensor(name, entry));
    } else if (entry.is_object() && std::ranges::all_of(entry, &Json::is_string)) {
      entry.get_to(archive.metadata);
    } else if (!entry.is_null()) {
      throw InputError("__metadata__: must map strings to strings");
    }
  }
  require_tiling(archive);
  return archive;
}

/// `index` is the place in kMatrixNames, if the tensor is an input.
Matrix to_matrix(const Archive& archive, const Tensor& tensor, std::optional<size_t> index) {
  const auto* type = std::ranges::find(kDtypes, tensor.dtype, &DtypeTraits::safetensors_name);
  if (type == kDtypes.end()) {
    throw InputError(
        fmt::format("{}: dtype {} is not F64, F32, F16 or BF16", tensor.name, excerpt(tensor.dtype)));
  }
  double needed = static_cast<double>(type->bytes());  // A double cannot wrap round.
  for (const size_t extent : tensor.shape) needed *= static_cast<double>(extent);
  const auto [rows, cols] = matrix_shape(tensor.shape, tensor.name, index);
  if (needed != static_cast<double>(tensor.end - tensor.begin)) {
    throw InputError(fmt::format("{}: shape {} in {} needs {} bytes, but its offsets span {}", tensor.name,
                                 shape_text(tensor.shape), tensor.dtype, needed, tensor.end - tensor.begin));
  }
  const DefaultFloatEnvironment keep_subnormals;
  Matrix matrix(rows, cols);
  decode(type->dtype, archive.data.data() + tensor.begin, matrix.cells());
  return matrix;
}

std::string value_text(const Archive& archive, const Tensor& tensor) {
  const std::string_view bytes = archive.data.substr(tensor.begin, tensor.end - tensor.begin);
  if (tensor.dtype == "BOOL" && tensor.shape.empty()) return bytes == "\1" ? "true" : "false";
  return !bytes.empty() && bytes.find_first_not_of('\0') == std::string_view::npos ? "0" : "";
}

}  // namespace

Case parse_safetensors_case(std::string_view bytes, std::optional<size_t> heads) {
  const Archive archive = parse_archive(bytes);
  CaseParts parts;
  for (const Tensor& tensor : archive.tensors) {
    if (const auto index = parts.claim_matrix(tensor.name)) {
      parts.matrix(*index) = to_matrix(archive, tensor, index);
    } else {
      parts.add_other(tensor.name, value_text(archive, tensor));
    }
  }
  for (const auto& [key, value] : archive.metadata) {
    if (lower_case(key) == "num_heads") parts.set_heads(value);
    parts.add_other(key, value);
  }
  return parts.finish(heads);
}

Matrix parse_safetensors_output(std::string_view bytes) {
  const Archive archive = parse_archive(bytes);
  if (archive.tensors.size() != 1) {
    throw InputError(
        fmt::format("an output file holds one tensor, but this one has {}", archive.tensors.size()));
  }
  return to_matrix(archive, archive.tensors[0], std::nullopt);
}

std::string format_safetensors_case(const Case& arguments, Dtype dtype) {
  const DtypeTraits& type = traits(dtype);
  Json header{{"__metadata__", {{"num_heads", std::to_string(arguments.num_heads)}}}};
  size_t size = 0;
  for (size_t i = 0; i < kMatrixNames.size(); ++i) {
    const Matrix& matrix = *arguments.matrices()[i];
    const size_t begin = std::exchange(size, size + matrix.cells().size() * type.bytes());
    header[std::string(kMatrixNames[i])] = {{"dtype", type.safetensors_name},
                                            {"shape", {matrix.rows(), matrix.cols()}},
                                            {"data_offsets", {begin, size}}};
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // So that readers can map the data aligned.
  const std::uint64_t length = text.size();
  std::string bytes(kLengthBytes + length + size, '\0');
  std::memcpy(bytes.data(), &length, kLengthBytes);
  char* next = std::ranges::copy(text, bytes.data() + kLengthBytes).out;
  for (const Matrix* matrix : arguments.matrices()) {
    encode(dtype, matrix->cells(), next);
    next += matrix->cells().size() * type.bytes();
  }
  return bytes;
}

}  // namespace resampler
