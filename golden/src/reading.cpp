#include "reading.hpp"

#include <cstring>

namespace resampler {

void CaseParts::claim(std::string_view name) {
  if (!seen_.emplace(name).second) throw InputError(fmt::format("{}: is given twice", name));
}

std::optional<size_t> CaseParts::claim_tensor(std::string_view key) {
  const auto index = tensor_named(key);
  if (index) claim(kTensors[*index].name);
  return index;
}

bool CaseParts::is_scalar(std::string_view key) { return lower_case(key) == "num_heads" || is_setting(key); }

void CaseParts::set_scalar(std::string_view key, std::string_view text) {
  claim(lower_case(key));
  if (is_setting(key)) return apply_setting(arguments_.spec, key, text);
  stored_heads_ = to_head_count(to_number("num_heads", text, "a whole number"));
}

Case CaseParts::finish(std::optional<size_t> given_heads) {
  for (size_t index = 0; index < kRequiredTensors; ++index) {
    if (seen_.contains(std::string(kTensors[index].name))) continue;
    throw InputError(fmt::format("{}: is missing; a case has latents, feats, Wq, Wk, Wv, Wo and num_heads",
                                 kTensors[index].name));
  }
  if (!stored_heads_ && !given_heads) throw InputError("num_heads: is missing; add it, or pass --heads");
  if (stored_heads_ && given_heads && stored_heads_ != given_heads) {
    throw InputError(
        fmt::format("num_heads: the file says {}, but --heads says {}", *stored_heads_, *given_heads));
  }
  arguments_.num_heads = stored_heads_ ? *stored_heads_ : *given_heads;
  if (arguments_.feats.rows() == 0) arguments_.feats = Matrix(0, arguments_.latents.cols());
  // Before the shapes, which another format or an option may explain.
  for (const Field& other : others_) require_harmless(other.key, other.json, arguments_.shape());
  Problem(arguments_).require_finite();
  return std::move(arguments_);
}

bool has_format_1(const std::vector<Field>& fields) {
  return std::ranges::any_of(
      fields, [](const Field& field) { return field.key == "format" && number_in(field.json) == 1; });
}

bool needs_format_2(const Case& arguments) {
  return !Problem(arguments).features().empty() || !settings_of(arguments).empty();
}

void decode_integers(const char* bytes, size_t size, bool is_signed, std::span<double> values) {
  const size_t spare_bits = 64 - 8 * size;
  for (size_t i = 0; i < values.size(); ++i) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, bytes + i * size, size);
    values[i] = is_signed ? static_cast<double>(static_cast<std::int64_t>(bits << spare_bits) >> spare_bits)
                          : static_cast<double>(bits);
  }
}

Layout read_layout(std::span<const size_t> shape, std::optional<size_t> index) {
  try {
    return layout_of(shape, index);
  } catch (const InputError& error) {
    if (index) throw;
    throw NotAMatrix(error.what());
  }
}

}  // namespace resampler
