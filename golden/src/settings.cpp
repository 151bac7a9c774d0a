// The keys of a case that are not tensors, to and from text.
#include <charconv>

#include "reading.hpp"

namespace resampler {
namespace {

[[noreturn]] void refuse(std::string_view key, std::string_view expected, std::string_view text) {
  throw InputError(fmt::format("{}: expected {}, found {}", key, expected,
                               text.empty() ? "an array or nothing" : excerpt(text)));
}

bool to_flag(std::string_view key, std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || number_in(word) == 1) return true;
  if (word == "false" || number_in(word) == 0) return false;
  refuse(key, "true or false", text);
}

}  // namespace

std::string_view unquoted(std::string_view text) {
  return text.size() >= 2 && text.starts_with('"') && text.ends_with('"') ? text.substr(1, text.size() - 2)
                                                                          : text;
}

double number_in(std::string_view text) {
  double value = NAN;
  return std::from_chars(text.begin(), text.end(), value).ptr == text.end() ? value : NAN;
}

double to_number(std::string_view key, std::string_view text, std::string_view expected) {
  const double value = number_in(text);
  if (std::isnan(value)) refuse(key, expected, text);
  return value;
}

std::optional<size_t> tensor_named(std::string_view key) {
  const std::string lower = lower_case(key);
  for (size_t index = 0; index < kTensorCount; ++index) {
    if (lower == lower_case(kTensors[index].name)) return index;
  }
  return std::nullopt;
}

bool is_setting(std::string_view key) { return std::ranges::contains(kSettingNames, lower_case(key)); }

bool means_absent(std::string_view text) { return text == "null" || text == "None"; }

void apply_setting(Spec& spec, std::string_view key, std::string_view text) {
  const std::string name = lower_case(key);
  if (means_absent(text)) return;
  if (name == "eps") spec.eps = to_number(name, text);
  if (name == "scale") spec.scale = to_number(name, text);
  if (name == "residual") spec.residual = to_flag(name, text);
  if (name == "latents_in_keys") spec.latents_in_keys = to_flag(name, text);
  if (name != "norm") return;
  const std::string kind = lower_case(unquoted(text));
  if (kind != "layer" && kind != "rms") refuse(name, R"("layer" or "rms")", text);
  spec.norm = kind == "rms" ? Norm::kRms : Norm::kLayer;
}

std::vector<Field> settings_of(const Case& arguments) {
  const Spec& spec = arguments.spec;
  std::vector<Field> fields;
  const auto is_norm = [](size_t index) { return kTensors[index].role == Role::kNormWeight; };
  if (std::ranges::any_of(arguments.given(), is_norm) || spec.norm != Norm::kLayer ||
      spec.eps != kDefaultEps) {
    fields = {{"norm", spec.norm == Norm::kRms ? R"("rms")" : R"("layer")"},
              {"eps", format_number(spec.eps)}};
  }
  if (spec.scale) fields.push_back({"scale", format_number(*spec.scale)});
  if (!spec.residual) fields.push_back({"residual", "false"});
  if (!spec.latents_in_keys) fields.push_back({"latents_in_keys", "false"});
  return fields;
}

}  // namespace resampler
