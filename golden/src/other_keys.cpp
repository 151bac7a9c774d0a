// A case may hold keys of the user's own. One that a model would take for an option is refused, since an
// answer that ignored it would be the answer to another block.
#include <charconv>

#include "reading.hpp"

namespace resampler {
namespace {

struct Option {
  std::string_view what;
  std::string_view words;  ///< A key asks for the option if it holds one of these.
  std::string_view off;    ///< Values that leave the block as it is, beside null.
};

constexpr std::string_view kOff = " false 0 0.0 ";
constexpr std::array<Option, 13> kOptions{{
    {"a mask", " mask masks masked masking attnmask padding lengths seqlens seq_lens valid_lens ", " false "},
    {"a causal mask", " causal iscausal ", kOff},
    {"a window", " window ", kOff},
    {"biases", " bias biases bq bk bv bo b_q b_k b_v b_o b_out bqkv ", kOff},
    {"another scale", " scale scaling temperature ", " "},
    {"a cap on scores", " softcap softcapping soft_cap logit_cap ", kOff},
    {"dropout", " dropout attn_drop proj_drop pdrop ", kOff},
    {"a norm", " norm norms layernorm layernorms rmsnorm qknorm prenorm ln eps epsilon gamma ", " false "},
    {"positions", " pos positions positional position_ids position_embeddings rope rotary alibi ", " false "},
    {"grouped heads", " kv_heads key_heads key_value_heads kv_groups gqa ", " false "},
    {"no residual", " residual skip_connection ", " true 1 "},
    {"other keys than [feats; latents]", " latents_in_keys latents_in_kv ", " true 1 "},
    {"a gate or a feed-forward layer", " gate ffn mlp sinks ", " false "},
}};

/// A key with one of these is about the case, as "mask_comment" and "expected_norm" are.
constexpr std::string_view kNoteWords =
    " name id comment comments note notes description why source author expected output error tolerance ";

/// "attnMask.weight" and "norm1" as "_attn_mask_weight_" and "_norm_".
std::string words_of(std::string_view key) {
  const auto is_small = [](char c) { return c >= 'a' && c <= 'z'; };
  const std::string lower = lower_case(key);
  std::string words = "_";
  for (size_t i = 0; i < key.size(); ++i) {
    const bool starts_word = i > 0 && key[i] != lower[i] && is_small(key[i - 1]);
    if ((starts_word || !is_small(lower[i])) && words.back() != '_') words += '_';
    if (is_small(lower[i])) words += lower[i];
  }
  return words + '_';
}

bool holds_one_of(const std::string& words, std::string_view list) {
  for (size_t start = 1, end = 0; (end = list.find(' ', start)) != std::string_view::npos; start = end + 1) {
    if (words.find(fmt::format("_{}_", list.substr(start, end - start))) != std::string::npos) return true;
  }
  return false;
}

}  // namespace

void require_harmless(std::string_view key, std::string_view value) {
  if (value.size() >= 2 && value.starts_with('"')) value = value.substr(1, value.size() - 2);
  // safetensors files say "format": "pt", which is no version of ours.
  double format = kGoldenFormat;
  if (lower_case(key) == "format") std::from_chars(value.begin(), value.end(), format);
  if (format != kGoldenFormat) {
    throw InputError(
        fmt::format("format: is {}, and this version reads format {}", excerpt(value), kGoldenFormat));
  }
  const std::string words = words_of(key);
  const std::string spelled = " " + lower_case(excerpt(value)) + " ";
  if (spelled == " null " || spelled == " none " || holds_one_of(words, kNoteWords)) return;
  for (const Option& option : kOptions) {
    if (!holds_one_of(words, option.words) || option.off.find(spelled) != std::string_view::npos) continue;
    throw InputError(fmt::format(
        "{0}: asks for a block with {1}, which this version does not compute. To answer the case without it, "
        "remove the key, or keep it as '{0}_note'",
        excerpt(key), option.what));
  }
}

}  // namespace resampler
