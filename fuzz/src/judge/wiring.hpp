#pragma once

#include <cmath>
#include <functional>

#include "resampler/problem.hpp"

namespace resampler {

/// Rounds as an implementation does, in floating point.
inline double to_four_decimals(double x) { return std::nearbyint(x * 1e4) / 1e4; }

/// The case with `f` applied to each of its numbers.
inline Case mapped(Case arguments, const std::function<double(double)>& f) {
  for (Matrix* matrix : arguments.matrices()) {
    for (double& x : matrix->cells()) x = f(x);
  }
  return arguments;
}

/// The intermediates that an implementation might store badly, as bits.
enum Stage : unsigned {
  kProjections = 1,
  kScores = 2,
  kProbabilities = 4,
  kHeads = 8,
  kAttention = 16,
  kAllStages = 31
};

/// The choices that an implementation makes for one shape. The defaults are the statement's; a mistake
/// changes one.
struct Wiring {
  explicit Wiring(const Shape& shape)
      : shape(shape),
        keys(index_range(0, shape.keys())),
        scale(1 / std::sqrt(static_cast<double>(shape.head_width))) {}

  using Rearrange = std::function<Matrix(const Matrix&)>;

  Shape shape;
  /// Changes the arguments before anything else.
  std::function<void(Case&)> rewrite;
  /// Rows of [feats; latents] that are attended to, in order. A row past the end is zero padding.
  std::vector<size_t> keys;
  /// Move entries of Q, K and V before they are cut into contiguous heads, and of the heads once joined.
  Rearrange split, merge;
  double scale;
  /// From scaled scores to weights. Rows are (head, latent); columns are keys.
  Rearrange softmax;
  /// Applied to each entry of the `stored_stages`.
  std::function<double(double)> store;
  unsigned stored_stages = 0;

  enum class Residual { kLatents, kQueries, kBeforeProjection } residual = Residual::kLatents;
  double residual_weight = 1;
  /// Replaces the final rounding. It must not decrease.
  std::function<double(double)> finish;
};

}  // namespace resampler
