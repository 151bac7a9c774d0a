// The ways in which likely mistakes move a whole output.
#pragma once

#include "judge/model.hpp"

namespace resampler {

/// The derivative of the output by the logarithm of the scale.
Matrix scale_slope(const Model& model);

/// Keys `first` to `end` - 1 of [feats; latents].
struct KeyRun {
  size_t first = 0, end = 0;

  size_t size() const { return end - first; }
  Wiring dropped_from(const Shape& shape) const;
};

/// The run of keys whose loss best explains `errors`, by least squares with these weights on the entries.
/// Empty if none is worth a closer look. Every run is weighed, in about the time of one more pass.
KeyRun likeliest_lost_keys(const Model& model, const Matrix& errors, const Matrix& weights);

/// The output when the inputs, and then Q, K and V, go through `round`. Whatever else code in a narrow type
/// does, it makes these very errors.
Matrix with_rounded_operands(const Model& model, const std::function<double(double)>& round);

}  // namespace resampler
