// A family makes the plain block, on a narrower core shape. Dressing adds the options of `--block`,
// large enough for their mistakes to show, without undoing what the family steered. `dressing.cpp` has the
// steps, `masks.cpp` the masks and `norms.cpp` the norms.
#pragma once

#include "cases/families.hpp"

namespace resampler {

/// A case being dressed.
struct Dressing {
  Case arguments;
  const Draft& draft;  ///< Without its arguments.
  Shape shape;
  Features block;
  Draw& draw;
  /// Which columns of the latents and of the feats are left at random, so that an option may change them.
  std::vector<bool> free_latents = {}, free_feats = {};
  /// The first of the columns, in both, that no weight reads: two of ballast for the inputs' norm, if there
  /// is one, and then a constant 1 for the heads' norm.
  std::optional<size_t> spare = std::nullopt;
};

/// How many such columns the family needs in order to steer the scores through this block's norms.
size_t spare_columns(const Family& family, const Features& block);
/// Whether a shape leaves room for them, and for ballast in each head.
bool has_room(const Family& family, const Shape& shape, const Features& block);

/// What the family fills in: one head for each key head, and no more columns than either input has to spare.
Shape core_shape(const Family& family, const Shape& shape, const Features& block);

Case dress(Draft draft, const Shape& shape, const BlockChoice& block);

// The steps.
void add_mask(Dressing& d);
void add_norms(Dressing& d);

/// The root mean square, or 1 for zeros.
double typical_size(std::span<const double> numbers);

}  // namespace resampler
