#pragma once

#include "cases/draw.hpp"
#include "resampler/dtype.hpp"

namespace resampler {

/// A case being made. It starts as normal random numbers with scores and outputs of size 1.
struct Draft {
  Case arguments;
  Shape shape;
  Dtype dtype;
  size_t level;  ///< Counts a family's turns, so that it can go through its magnitudes in order.
  Draw& draw;
};

/// A kind of values that makes some kind of mistake loud.
struct Family {
  std::string_view name;
  void (*shape_values)(Draft&);
  bool sets_scores;  ///< Then it needs d >= 3.
};

/// For small shapes.
std::span<const Family> all_families();
/// For stretched shapes: the ones that show a lost key, padding or a bad tile.
std::span<const Family> edge_families();

}  // namespace resampler
