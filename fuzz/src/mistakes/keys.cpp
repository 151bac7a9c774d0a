// Mistakes in which keys are attended to.
#include <fmt/format.h>

#include <algorithm>

#include "mistakes/catalogue.hpp"

namespace resampler {
namespace {

using Tiles = std::vector<size_t>;

Variant drops(bool (*is_dropped)(size_t key, const Shape&), const char* text) {
  return [=](Wiring& w, const Contract&) {
    return std::erase_if(w.keys, [&](size_t key) { return is_dropped(key, w.shape); }) > 0 ? text : "";
  };
}

/// Tiles may run over all the keys, or over the feats with the latents handled apart.
template <class F>
std::vector<Variant> for_each_tile(const Tiles& tiles, F change) {
  std::vector<Variant> over_keys;
  std::vector<Variant> over_feats;
  for (const size_t tile : tiles) {
    over_keys.emplace_back([=](Wiring& w, const Contract&) { return change(w.keys, tile, "keys"); });
    over_feats.emplace_back([=](Wiring& w, const Contract&) {
      std::vector<size_t> feats = index_range(0, w.shape.feats);
      std::string text = change(feats, tile, "feats");
      w.keys = index_range(w.shape.feats, w.shape.keys());
      w.keys.append_range(feats);
      return text;
    });
  }
  std::vector<Variant> variants = in_both_key_orders(over_keys);
  variants.append_range(over_feats);
  return variants;
}

std::vector<Variant> dropped_tails(const Tiles& tiles) {
  std::vector<Variant> variants;
  for (const bool keeps_one_tile : {false, true}) {
    const auto drop_tail = [=](std::vector<size_t>& keys, size_t tile, const char* noun) -> std::string {
      if (keys.size() % tile == 0 || (keeps_one_tile && keys.size() < tile)) return {};
      keys.resize(keys.size() / tile * tile);
      return fmt::format(
          "{} after the last whole tile of {} are ignored; see how the last, partial tile is counted, stored "
          "and read",
          noun, tile);
    };
    variants.append_range(for_each_tile(tiles, drop_tail));
  }
  return variants;
}

std::string keep_first_tile(std::vector<size_t>& keys, size_t tile, const char* noun) {
  if (keys.size() <= tile) return {};
  keys.resize(tile);
  return fmt::format("only the first {} {} are attended to; loop over all of them", tile, noun);
}

std::vector<Variant> attended_padding(const Tiles& tiles) {
  std::vector<Variant> variants;
  for (const bool zeros : {true, false}) {
    const auto pad = [=](std::vector<size_t>& keys, size_t tile, const char* noun) -> std::string {
      if (keys.size() % tile == 0) return {};
      const size_t padding = zeros ? SIZE_MAX : keys.back();
      keys.resize(keys.size() + tile - keys.size() % tile, padding);
      return fmt::format(
          "{} are padded to a multiple of {} with {}, and the padding gets weight; set its scores to -inf",
          noun, tile, zeros ? "zeros" : "the last one");
    };
    variants.append_range(for_each_tile(tiles, pad));
  }
  return variants;
}

Variant drops_end(bool last) {
  return [=](Wiring& w, const Contract&) -> std::string {
    if (w.keys.empty()) return {};
    const auto end = last ? w.keys.end() - 1 : w.keys.begin();
    const char* kind = *end < w.shape.feats ? "feat" : "latent";
    w.keys.erase(end);
    return fmt::format("the {} {} is ignored as a key; there are n_feats{} = {} keys",
                       last ? "last" : "first", kind, w.shape.latents_in_keys ? " + n_latents" : "",
                       w.shape.keys());
  };
}

}  // namespace

std::vector<Mistake> key_mistakes(const Numbers& numbers) {
  return {
      {"latents-not-in-kv",
       {drops([](size_t key, const Shape& s) { return key >= s.feats; },
              "keys and values come from the feats alone; build them from [feats; latents]")}},
      {"feats-not-in-kv",
       {drops([](size_t key, const Shape& s) { return key < s.feats; },
              "keys and values come from the latents alone; build them from [feats; latents]")}},
      {"key-dropped", in_both_key_orders({drops_end(true), drops_end(false)})},
      {"tile-dropped", dropped_tails(numbers.key_tiles), true},
      {"keys-capped", for_each_tile(numbers.key_tiles, keep_first_tile), true},
      {"padding-attended", attended_padding(numbers.key_tiles)},
  };
}

}  // namespace resampler
