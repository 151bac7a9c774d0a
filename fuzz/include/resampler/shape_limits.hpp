#pragma once

#include <optional>
#include <string_view>

#include "resampler/problem.hpp"

namespace resampler {

/// The sizes allowed in one dimension.
class Sizes {
 public:
  Sizes(size_t only) : Sizes(only, only) {}
  Sizes(size_t least, size_t most);

  /// "64", "32,64", "1-8" or "1..8", or a mix; ranges include both ends. `name` is for the InputError.
  static Sizes parse(std::string_view text, std::string_view name);

  bool contains(size_t size) const { return nearest(size) == size; }
  size_t nearest(size_t size) const;
  std::optional<size_t> at_least(size_t size) const;
  std::optional<size_t> at_most(size_t size) const;
  size_t least() const { return nearest(0); }
  size_t most() const { return nearest(SIZE_MAX); }
  /// Both ends of each range.
  std::vector<size_t> ends() const;
  /// As `parse` reads it.
  std::string text() const;

 private:
  std::vector<std::pair<size_t, size_t>> ranges_;
};

/// The block that an implementation computes.
struct BlockChoice {
  Features features = {};
  std::optional<double> scale = std::nullopt;  ///< Unset, it varies from case to case.
  std::optional<double> eps = std::nullopt;    ///< Unset, it is kDefaultEps.
};

/// The shapes that an implementation supports, and its block. What is not set is as in the plain block:
/// any size from 1, and square weights.
struct ShapeLimits {
  std::optional<Sizes> latents = std::nullopt;
  std::optional<Sizes> feats = std::nullopt;
  std::optional<Sizes> heads = std::nullopt;
  std::optional<Sizes> head_width = std::nullopt;
  std::optional<Sizes> width = std::nullopt;  ///< d; unset, it is heads x head_width.
  BlockChoice block = {};
  // Each of these needs its feature in the block.
  std::optional<Sizes> batch = std::nullopt;
  std::optional<Sizes> key_heads = std::nullopt;
  std::optional<Sizes> feats_width = std::nullopt;

  /// Throws InputError if a limit or a setting is for a feature that the block lacks.
  void validate() const;
  bool allows(const Shape& shape) const;
  /// Throws InputError if the limits go past the product's, or allow nothing.
  Shape smallest() const;
  /// By the command's option, such as "--head-width". "--preset" fills only what is not set, and must follow
  /// "--block". Throws InputError.
  void set(std::string_view option, std::string_view text);
  /// The command's options that say the same.
  std::vector<std::string> words() const;

 private:
  void apply_preset(std::string_view name);
  void apply_block(std::string_view list);
};

struct Preset {
  std::string_view name;
  Shape shape;
};

inline constexpr std::array<Preset, 7> kPresets{{{"ip-adapter-plus", {16, 257, 1280, 20, 64}},
                                                 {"flamingo", {64, 256, 1536, 16, 96}},
                                                 {"open-flamingo", {64, 256, 1024, 8, 64}},
                                                 {"idefics", {64, 257, 1280, 16, 96}},
                                                 {"idefics2", {64, 4900, 4096, 16, 96, 4}},
                                                 {"perceiver-io", {256, 2048, 1280, 8, 96, 1, 768}},
                                                 {"qwen-vl", {256, 1024, 4096, 32, 128}}}};

/// A model's name for its features. docs/clients.md says where each comes from.
struct NamedBlock {
  std::string_view name, features;
  double eps;
};

inline constexpr std::array<NamedBlock, 5> kNamedBlocks{
    {{"idefics", "batch,layer-norm,qk-norm", 1e-5},
     {"idefics2", "batch,mask,grouped-heads,rms-norm", 1e-6},
     {"perceiver-io", "batch,mask,bias,layer-norm,feats-width", 1e-5},
     {"qwen-vl", "batch,bias,layer-norm,positions,no-residual,feats-only", 1e-6},
     {"ip-adapter-plus", "batch,layer-norm", 1e-5}}};

}  // namespace resampler
