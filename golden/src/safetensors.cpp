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
  if (!text.starts_with('{') || text.contains('\0')) {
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

/// The bytes of a boolean or an integer, or 0 for any other type.
size_t integer_bytes(const std::string& dtype) {
  if (dtype == "BOOL") return 1;
  const double bits =
      dtype.starts_with('I') || dtype.starts_with('U') ? number_in(std::string_view(dtype).substr(1)) : 0;
  return bits == 8 || bits == 16 || bits == 32 || bits == 64 ? static_cast<size_t>(bits) / 8 : 0;
}

Matrix read_cells(const Archive& archive, const Tensor& tensor, size_t rows, size_t cols, bool may_be_whole) {
  const auto* type = std::ranges::find(kDtypes, tensor.dtype, &DtypeTraits::safetensors_name);
  const size_t size = type != kDtypes.end() ? type->bytes() : may_be_whole ? integer_bytes(tensor.dtype) : 0;
  if (size == 0) {
    throw InputError(
        fmt::format("{}: dtype {} is not F64, F32, F16 or BF16", tensor.name, excerpt(tensor.dtype)));
  }
  double needed = real(size);  // A double cannot wrap round.
  for (const size_t extent : tensor.shape) needed *= real(extent);
  if (needed != real(tensor.end - tensor.begin)) {
    throw InputError(fmt::format("{}: shape {} in {} needs {} bytes, but its offsets span {}", tensor.name,
                                 shape_text(tensor.shape), tensor.dtype, needed, tensor.end - tensor.begin));
  }
  const DefaultFloatEnvironment keep_subnormals;
  Matrix matrix(rows, cols);
  const char* bytes = archive.data.data() + tensor.begin;
  if (type == kDtypes.end()) {
    decode_integers(bytes, size, tensor.dtype[0] == 'I', matrix.cells());
  } else {
    decode(type->dtype, bytes, matrix.cells());
  }
  return matrix;
}

/// `index` is the place in kTensors, if the tensor is an input.
Stack to_stack(const Archive& archive, const Tensor& tensor, std::optional<size_t> index) {
  const Layout layout = read_layout(tensor.shape, index);
  return {read_cells(archive, tensor, layout.all_rows(), layout.cols,
                     index && kTensors[*index].role == Role::kMask),
          layout.items};
}

bool has_one_entry(const Tensor& tensor) {
  return std::ranges::count(tensor.shape, 1) == std::ssize(tensor.shape);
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
    if (const auto index = parts.claim_tensor(tensor.name)) {
      parts.set_tensor(*index, to_stack(archive, tensor, index));
    } else if (is_setting(tensor.name) ||
               (CaseParts::is_scalar(tensor.name) && !archive.metadata.contains("num_heads"))) {
      parts.set_scalar(tensor.name, has_one_entry(tensor)
                                        ? fmt::format("{}", read_cells(archive, tensor, 1, 1, true)(0, 0))
                                        : "");
    } else {
      parts.add_other(tensor.name, value_text(archive, tensor));
    }
  }
  for (const auto& [key, value] : archive.metadata) {
    if (CaseParts::is_scalar(key)) {
      parts.set_scalar(key, value);
    } else if (tensor_named(key).value_or(0) >= kRequiredTensors && !means_absent(value)) {
      throw InputError(fmt::format("{}: is in the metadata; save it as a tensor", key));
    } else {
      parts.add_other(key, value);
    }
  }
  return parts.finish(heads);
}

Stack parse_safetensors_output(std::string_view bytes) {
  const Archive archive = parse_archive(bytes);
  if (archive.tensors.size() != 1) {
    throw InputError(
        fmt::format("an output file holds one tensor, but this one has {}", archive.tensors.size()));
  }
  return to_stack(archive, archive.tensors[0], std::nullopt);
}

std::string format_safetensors_case(const Case& arguments, Dtype dtype) {
  const DtypeTraits& type = traits(dtype);
  Json header{{"__metadata__", {{"num_heads", std::to_string(arguments.num_heads)}}}};
  for (const auto& [key, json] : settings_of(arguments)) {
    header["__metadata__"][key] = json.starts_with('"') ? Json::parse(json) : Json(json);
  }
  const auto is_mask = [](size_t index) { return kTensors[index].role == Role::kMask; };
  std::vector<size_t> order = arguments.given();
  std::ranges::stable_partition(order, std::not_fn(is_mask));  // Single bytes would misalign what follows.
  size_t size = 0;
  for (const size_t index : order) {
    const size_t begin = std::exchange(
        size, size + arguments.tensor(index).cells().size() * (is_mask(index) ? 1 : type.bytes()));
    header[std::string(kTensors[index].name)] = {{"dtype", is_mask(index) ? "BOOL" : type.safetensors_name},
                                                 {"shape", array_shape(arguments, index)},
                                                 {"data_offsets", {begin, size}}};
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // So that readers can map the data aligned.
  const std::uint64_t length = text.size();
  std::string bytes(kLengthBytes + length + size, '\0');
  std::memcpy(bytes.data(), &length, kLengthBytes);
  char* next = std::ranges::copy(text, bytes.data() + kLengthBytes).out;
  for (const size_t index : order) {
    const auto cells = arguments.tensor(index).cells();
    if (is_mask(index)) {
      next = std::ranges::transform(cells, next, [](double x) { return static_cast<char>(x); }).out;
    } else {
      encode(dtype, cells, std::exchange(next, next + cells.size() * type.bytes()));
    }
  }
  return bytes;
}

}  // namespace resampler
