// The ways in which likely mistakes move a whole output.
#pragma once

#include "judge/model.hpp"

namespace resampler {

struct ScaleSlope {
  Matrix direction;  ///< The derivative of the output by the logarithm of the scale.
  /// The same, with each head's share times the scale error that its scores can mimic if each is off by its
  /// own size. That is large where the scores lie close together and far from 0. Only in a narrow type.
  Matrix mimicked;
  /// How many attention weights can err apart from each other: a row that k keys share evenly has k - 1.
  double free_weights = 0;
};

ScaleSlope scale_slope(const Model& model);

/// Keys `first` to `end` - 1 of [feats; latents].
struct KeyRun {
  size_t first = 0, end = 0;
  double score_size = 0;  ///< The mean size of their scores, where they have weight.

  size_t size() const { return end - first; }
  Wiring dropped_from(const Problem& problem) const;
};

/// Rows x heads: the weight that an entry of a head's output has through Wo, on average.
Matrix weights_by_head(const Case& arguments, const Matrix& weights);

/// The run of keys whose loss best explains `errors`, by least squares with these weights on the entries.
/// Empty if none is worth a closer look. Every run is weighed, in about the time of one more pass.
KeyRun likeliest_lost_keys(const Model& model, const Matrix& errors, const Matrix& weights,
                           const Matrix& head_weights);

enum class Rounding { kNearest, kTowardZero };

/// The output when the operands of products are rounded to the type. Whatever else code in that type does, it
/// makes these very errors.
Matrix with_rounded_operands(const Model& model, Dtype type, Rounding rounding);

}  // namespace resampler
