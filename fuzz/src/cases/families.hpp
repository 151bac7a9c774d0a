#pragma once

#include "cases/draw.hpp"
#include "resampler/dtype.hpp"
#include "resampler/shape_limits.hpp"

namespace resampler {

struct Family;

/// What the rows are like that go into a norm.
enum class RowStyle { kUsual, kLargeMean, kNearEps };

/// Columns 1 and 2 of a head lie between the two that are steered.
inline constexpr size_t kHeadWidthForBallast = 4;

/// A case being made. It starts as random numbers with scores and outputs of size 1.
struct Draft {
  Case arguments;
  Shape shape;
  Dtype dtype;
  size_t level;  ///< Counts a family's turns, so that it can go through its magnitudes in order.
  Draw& draw;
  const Family& family;
  Features block;
  std::optional<double> scale;  ///< The one that it will be given.

  // What the family tells the dressing.
  size_t carriers = 0;  ///< Column 0 of the inputs, and so many at their end, steer both ends of each head.
  bool steers_all = false;
  RowStyle row_style = RowStyle::kUsual;

  bool steers_input(size_t col) const {
    return steers_all || (carriers > 0 && (col == 0 || col + carriers >= shape.width));
  }
  /// Of a head.
  bool steers_column(size_t col) const {
    return steers_all || (carriers > 0 && (col == 0 || (col + 1 == shape.head_width && col > 1)));
  }
  double at_level(std::initializer_list<double> levels) const {
    return std::data(levels)[level % levels.size()];
  }
};

/// A kind of values that makes some kind of mistake loud.
struct Family {
  std::string_view name;
  void (*shape_values)(Draft&);
  size_t least_width = 1;  ///< The d that it needs to do its job.
  /// Its weights start with few entries that are not zero. Short sums keep the allowance narrow at any d,
  /// and Wo shows each head's output apart.
  bool is_sparse = false;
};

/// A block with a norm has two more than the others.
std::span<const Family> all_families(const Features& block = {});
const Family& family_named(std::string_view name);

/// The levels of "by-head" that it takes for each of its score profiles to reach a head of this shape.
size_t levels_by_head(const Shape& shape);

/// All that a generated case depends on.
struct Recipe {
  Shape shape;
  const Family* family;
  size_t level = 0;
  std::uint64_t input_seed = 0, weight_seed = 0, detail_seed = 0;
  BlockChoice block = {};

  /// The type holds every number of the case, and every intermediate is inside its range.
  Case make(Dtype dtype) const;
};

}  // namespace resampler
