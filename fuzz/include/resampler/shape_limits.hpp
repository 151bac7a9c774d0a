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

/// The shapes that an implementation supports. What is not set is as the statement promises: any size from 1,
/// and square weights.
struct ShapeLimits {
  std::optional<Sizes> latents = std::nullopt;
  std::optional<Sizes> feats = std::nullopt;
  std::optional<Sizes> heads = std::nullopt;
  std::optional<Sizes> head_width = std::nullopt;
  std::optional<Sizes> width = std::nullopt;  ///< d; unset, it is heads x head_width.

  bool allows(const Shape& shape) const;
  /// Throws InputError if the limits go past the product's, or allow nothing.
  Shape smallest() const;
  /// By the command's option, such as "--head-width". "--preset" fills only what is not set. Throws
  /// InputError.
  void set(std::string_view option, std::string_view text);
  /// The command's options that say the same.
  std::vector<std::string> words() const;

 private:
  void apply_preset(std::string_view name);
};

struct Preset {
  std::string_view name;
  Shape shape;
};

inline constexpr std::array<Preset, 4> kPresets{{{"ip-adapter-plus", {16, 257, 1280, 20, 64}},
                                                 {"flamingo", {64, 256, 1536, 16, 96}},
                                                 {"open-flamingo", {64, 256, 1024, 8, 64}},
                                                 {"idefics", {64, 257, 1280, 16, 96}}}};

}  // namespace resampler
