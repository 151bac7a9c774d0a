#pragma once

#include <cstdint>

#include "resampler/dtype.hpp"
#include "resampler/shape_limits.hpp"

namespace resampler {

struct GeneratedCase {
  std::string_view family;
  Case arguments;
};

/// An endless sequence of cases that the type holds exactly and keeps in range. Small shapes take turns with
/// shapes stretched in one dimension, and now and then a shape comes twice with new weights or new inputs.
class Generator {
 public:
  /// Throws InputError for impossible limits.
  Generator(std::uint64_t seed, Dtype dtype, const ShapeLimits& limits);

  /// Depends only on the constructor's arguments and the index.
  GeneratedCase at(size_t index) const;
  Shape shape_at(size_t index) const;

  /// Enough cases to meet every stretch with every edge family, or fewer where even the smallest is large.
  size_t usual_count() const;

 private:
  struct Stretch {
    size_t Shape::*dimension;  ///< None stretches them all a little.
    size_t size;
  };
  struct Recipe;

  Recipe recipe(size_t index) const;

  std::uint64_t seed_;
  Dtype dtype_;
  ShapeLimits limits_;
  Shape smallest_;
  std::vector<Stretch> stretches_;
};

}  // namespace resampler
