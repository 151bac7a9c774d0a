// A case may hold keys of the user's own. One that a model would take for an option is refused, since an
// answer that ignored it would be the answer to another block.
#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "reading.hpp"

namespace resampler {
namespace {

struct Option {
  std::string_view what;
  std::string_view words;  ///< A key asks for the option if it holds one of these; with "=", if it is one.
  std::string_view off;    ///< Values that leave the block as it is, beside null.
  double (*usual)(const Shape&) = nullptr;  ///< And this number does.
  std::string_view real_keys = {};          ///< Those that a case has for this, if any.
};

constexpr std::string_view kOff = " false no off 0 ";
constexpr std::string_view kOn = " true yes on 1 ";
constexpr auto kHeads = [](const Shape& shape) { return real(shape.heads); };
constexpr auto kOne = [](const Shape&) { return 1.0; };

constexpr std::array<Option, 20> kOptions{{
    {"a mask", " mask masks masked masking attnmask padding lengths lens seqlens kv_len is_pad ",
     " false no off ", nullptr, " mask "},
    {"a mask", " =valid =keep =visible =attend ", " false no off 0 true yes on 1 ", nullptr, " mask "},
    {"a causal mask", " causal iscausal ", kOff, nullptr, " mask "},
    {"fewer keys", " window top_k topk ", kOff},
    {"a norm",
     " norm norms layernorm layernorms rmsnorm rms_weight qknorm qnorm knorm prenorm ln eps epsilon gamma "
     "beta ",
     " false no off ", nullptr,
     " norm eps latents_norm_weight latents_norm_bias feats_norm_weight feats_norm_bias q_norm_weight "
     "q_norm_bias k_norm_weight k_norm_bias "},
    {"biases",
     " bias biases qbias kbias vbias bout bq bk bv bo bqkv b_q b_k b_v b_o b_out q_b k_b v_b o_b wq_b wk_b "
     "wv_b wo_b qkv_b =b ",
     kOff, nullptr, " bq bk bv bo "},
    {"another scale", " scale scaling scaled ", " true yes on ",
     [](const Shape& s) { return 1 / std::sqrt(real(s.head_width)); }, " scale "},
    {"another scale", " temperature =tau ", " ", kOne, " scale "},
    {"a cap on scores", " softcap softcapping soft_cap logit_cap clip_qkv ", kOff},
    {"dropout", " dropout attn_drop proj_drop pdrop p_drop drop_p drop_rate ", kOff},
    {"positions",
     " pos positions positional position_ids position_embeddings time_emb time_embs time_embed posemb "
     "feats_pe latents_pe =pe ",
     kOff, nullptr, " latents_pos feats_pos "},
    {"rotary or relative positions", " rope rotary freqs_cis =cos =sin alibi ", kOff},
    {"grouped heads", " n_kv kv_head kv_heads key_heads key_value_heads gqa ", " false no off ",
     [](const Shape& s) { return real(s.key_heads()); }, " Wk "},
    {"another number of heads", " =heads =n_head =n_heads =nhead =nheads =num_head attention_heads ", " ",
     kHeads, " num_heads "},
    {"another head width", " head_dim dim_head head_width head_size d_head ", " ",
     [](const Shape& s) { return real(s.head_width); }, " num_heads "},
    {"no residual", " residual =residuals skip_connection ", kOn, nullptr, " residual "},
    {"other keys than [feats; latents]",
     " latents_in_keys latent_in_keys latents_in_key latents_as_keys latents_in_kv concat_latents "
     "include_latents ",
     kOn, nullptr, " latents_in_keys "},
    {"other keys than [feats; latents]", " feats_only ", kOff, nullptr, " latents_in_keys "},
    {"several layers", " =depth layers ", " ", kOne},
    {"more parts", " gate ff ffn mlp sinks zero_attn lora proj_in proj_out =w wq wk wv wo ", kOff},
}};

/// A key with one of these is about the case, as "mask_comment" and "expected_norm" are.
constexpr std::string_view kNoteWords =
    " name id comment comments note notes description why source author expected output error tolerance init "
    "loss grad shape dtype ";
/// The keys inside one of these count as the case's own.
constexpr std::string_view kSettingsWords =
    " config cfg kwargs args options opts params hparams settings block ";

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
  return words.back() == '_' ? words : words + '_';
}

bool holds_one_of(const std::string& words, std::string_view list) {
  const std::string_view bare = std::string_view(words).substr(1, words.size() - 2);
  for (size_t start = 1, end = 0; (end = list.find(' ', start)) != std::string_view::npos; start = end + 1) {
    const std::string_view word = list.substr(start, end - start);
    if (word[0] == '=' && word.substr(1) == bare) return true;
    for (size_t at = 0; (at = words.find(word, at + 1)) != std::string::npos;) {
      if (words[at - 1] == '_' && words[at + word.size()] == '_') return true;
    }
  }
  return false;
}

/// The words by which models know the parts of our keys.
constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kSynonyms{{
    {" q bq ", " q bq wq query queries "},
    {" k bk ", " k bk wk key keys "},
    {" bv ", " v bv wv value values "},
    {" bo ", " o bo wo out dense "},
    {" latents ", " latents latent query queries ln_q "},
    {" feats ", " feats feat features context media kv image inputs key keys "},
    {" weight ", " weight gamma gain "},
    {" bias ", " bias beta "},
    {" eps ", " eps epsilon "},
    {" =norm ", " type kind "},
}};

/// Those of the real keys that have the most in common with a key: 'bq', or 'latents_pos' or 'feats_pos'.
std::string nearest_keys(const std::string& words, std::string_view real_keys) {
  std::vector<std::string> nearest;
  std::ptrdiff_t most = 0;
  for (size_t start = 1, end = 0; (end = real_keys.find(' ', start)) != std::string_view::npos;
       start = end + 1) {
    const std::string_view key = real_keys.substr(start, end - start);
    const auto shared = std::ranges::count_if(kSynonyms, [&](const auto& part) {
      return holds_one_of(words_of(key), part.first) && holds_one_of(words, part.second);
    });
    if (shared > most) nearest.clear();
    most = std::max(most, shared);
    if (shared == most) nearest.push_back(fmt::format("'{}'", key));
  }
  return fmt::format("{}", fmt::join(nearest, " or "));
}

/// What "no_residual" says of the residual.
std::string_view negated(std::string_view flag) {
  const std::string spelled = " " + lower_case(excerpt(flag)) + " ";
  if (kOn.contains(spelled)) return "false";
  return kOff.contains(spelled) ? "true" : flag;
}

bool is_off(const Option& option, std::string_view value, const Shape& shape) {
  const bool is_zeros = value.contains('0') && value.find_first_not_of("[], -.0") == std::string_view::npos;
  const std::string spelled = is_zeros ? " 0 " : " " + lower_case(excerpt(value)) + " ";
  constexpr double kRoundings = 1e-15;
  return spelled == " null " || spelled == " none " || option.off.contains(spelled) ||
         (option.usual != nullptr && std::abs(number_in(value) / option.usual(shape) - 1) < kRoundings);
}

std::vector<std::string_view> option_keys() {
  std::vector<std::string_view> keys(std::from_range, kSettingNames);
  for (size_t index = kRequiredTensors; index < kTensorCount; ++index) keys.push_back(kTensors[index].name);
  return keys;
}

/// The option that a key spells with one letter left out, added or moved by a place. A changed letter is not
/// enough, since "task" is no "mask".
std::optional<std::string_view> misspelt_option(std::string_view key) {
  const std::string lower = lower_case(key);
  const auto is_near = [&](std::string_view real) {
    const auto [ours, theirs] = std::ranges::mismatch(real, lower);
    const std::string_view a(ours, real.end());
    const std::string_view b(theirs, lower.end());
    if (real.size() < 4 || a == b) return false;
    const bool is_swap =
        a.size() == b.size() && a.size() > 1 && a[0] == b[1] && a[1] == b[0] && a.substr(2) == b.substr(2);
    return is_swap || (!a.empty() && a.substr(1) == b) || (!b.empty() && b.substr(1) == a);
  };
  const std::vector<std::string_view> keys = option_keys();
  const auto found = std::ranges::find_if(keys, is_near);
  return found == keys.end() ? std::nullopt : std::optional(*found);
}

}  // namespace

bool could_matter(std::string_view key) {
  const std::string words = words_of(key);
  return words == "_format_" || misspelt_option(key) ||
         std::ranges::any_of(kOptions, [&](const Option& o) { return holds_one_of(words, o.words); });
}

void require_harmless(std::string_view key, std::string_view value, const Shape& shape) {
  value = unquoted(value);
  // safetensors files say "format": "pt", which is no version of ours.
  if (const double format = number_in(value);
      lower_case(key) == "format" && !std::isnan(format) && format != 1 && format != kLatestFormat) {
    throw InputError(
        fmt::format("format: is {}, and this version reads formats 1 to {}", excerpt(value), kLatestFormat));
  }
  const std::string words = words_of(key);
  if (holds_one_of(words, kNoteWords)) return;
  if (value.starts_with("{\"") && holds_one_of(words, kSettingsWords)) {
    constexpr size_t kMostDepth = 64;
    naming_file(excerpt(key), [&] { require_plain_json(value, kMostDepth); });
    const auto settings = nlohmann::json::parse(value);
    for (const auto& setting : settings.items()) {
      naming_file(excerpt(key), [&] { require_harmless(setting.key(), setting.value().dump(), shape); });
    }
  }
  const auto is_feature = [&](std::string_view name) { return value.contains(name); };
  if (words == "_block_" && !value.starts_with('{') && std::ranges::any_of(kFeatureNames, is_feature))
    throw InputError(
        fmt::format("{}: is an option of check and generate; a case has each option's own keys", key));
  const bool is_negated = holds_one_of(words, " no without disable ");
  for (const Option& option : kOptions) {
    const std::string_view meant = is_negated && option.off == kOn ? negated(value) : value;
    if (!holds_one_of(words, option.words) || is_off(option, meant, shape)) continue;
    std::string instead = option.real_keys.empty() ? "which this version does not compute"
                                                   : "but is not one of our keys; the nearest is " +
                                                         nearest_keys(words, option.real_keys);
    if (instead.ends_with("'mask'")) instead += ", where true attends";
    throw InputError(
        fmt::format("{0}: asks for a block with {1}, {2}. To answer the case without it, remove the key, or "
                    "keep it as '{0}_note'",
                    excerpt(key), option.what, instead));
  }
  // A key that an option's words account for has been judged by its value above.
  const auto has_its_words = [&](const Option& option) { return holds_one_of(words, option.words); };
  if (const auto real = misspelt_option(key);
      real && !means_absent(value) && std::ranges::none_of(kOptions, has_its_words)) {
    throw InputError(
        fmt::format("{0}: is not one of our keys; the nearest is '{1}'. To answer the case without it, "
                    "remove the key, or keep it as '{0}_note'",
                    excerpt(key), *real));
  }
}

void require_a_note(const Field& keyword, const Shape& shape) {
  require_harmless(keyword.key, keyword.json, shape);
  if (keyword.key == "ties" || could_matter(keyword.key) || holds_one_of(words_of(keyword.key), kNoteWords))
    return;
  throw InputError(fmt::format("{}: is not an option; those are {}", excerpt(keyword.key),
                               fmt::join(option_keys(), ", ")));
}

void require_harmless_in_format_1(const Field& field, const Shape& shape) {
  try {
    require_harmless(field.key, field.key == "expected" ? "" : field.json, shape);
  } catch (const InputError&) {
    if (!is_setting(field.key) && !tensor_named(field.key)) throw;
    throw InputError(fmt::format(
        R"({0}: changes the block, but a file of format 1 was answered without it. To apply it, set "format": 2 and run `golden regenerate`; to keep it, rename it to '{0}_note')",
        field.key));
  }
}

}  // namespace resampler
