#pragma once

#include <optional>
#include <string>
#include <vector>

#include "resampler/shape_limits.hpp"

namespace resampler {

/// Arbitrary: the columns under a norm that the value families need in order to steer the scores through it.
inline constexpr size_t kRoomyUnderANorm = 16;

inline bool is_roomy(const Shape& shape, const Features& block) {
  return !block.has_norm() ||
         (block.has(Feature::kQkNorm) ? shape.head_width : shape.width) >= kRoomyUnderANorm;
}

/// The sizes from `least` to `most`.
struct Band {
  size_t least = 0;
  size_t most = SIZE_MAX;

  static Band only(size_t size) { return {size, size}; }
  bool holds(size_t size) const { return least <= size && size <= most; }
  bool is_any() const { return least == 0 && most == SIZE_MAX; }
};

/// Sizes that some case should have together.
struct Demand {
  Band latents = {}, feats = {}, keys = {}, heads = {}, head_width = {}, width = {};

  bool is_met_by(const Shape& shape) const;
  /// The shape inside the limits that meets it with the least work, if there is one.
  std::optional<Shape> cheapest_shape(const ShapeLimits& limits) const;
  /// "above 64 latents with 2 to 11 heads".
  std::string text() const;
};

/// One of the four sizes by which kernels choose a path.
struct Axis {
  Band Demand::* band;
  std::vector<Band> classes;
  /// The sizes that stand for the classes: on and beside the edges of common tiles.
  std::vector<size_t> sizes;
};

const std::vector<Axis>& axes();

/// Every way to take one class from each of `strength` axes. Shapes that meet them all are a covering array.
std::vector<Demand> class_combinations(size_t strength);

/// What a case costs to make, send and run, in multiply-adds.
double work(const Shape& shape);

}  // namespace resampler
