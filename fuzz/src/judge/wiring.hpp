#pragma once

#include <cmath>
#include <functional>

#include "resampler/problem.hpp"

namespace resampler {

/// Rounds as an implementation does, in floating point.
inline double to_four_decimals(double x) { return std::nearbyint(x * 1e4) / 1e4; }

/// The case with `f` applied to each of its numbers.
inline Case mapped(Case arguments, const std::function<double(double)>& f) {
  for (const size_t index : arguments.given()) {
    for (double& x : arguments.tensor(index).cells()) x = f(x);
  }
  return arguments;
}

/// `f` on each of many numbers, in place.
template <class F>
auto on_each(F f) {
  return [f](std::span<double> numbers) { std::ranges::transform(numbers, numbers.begin(), f); };
}

/// The intermediates that an implementation might store badly, as bits.
enum Stage : unsigned {
  kProjections = 1,
  kScores = 2,
  kProbabilities = 4,
  kHeads = 8,
  kAttention = 16,
  kAllStages = 31,  ///< Of the plain block.
  kInputs = 32,     ///< What a norm or positions leave.
  kNormSteps = 64,  ///< A norm's mean and gain, and Q and K before their norms.
};

/// The choices that an implementation makes for one case. The defaults are the right ones; a mistake
/// changes one.
struct Wiring {
  explicit Wiring(const Problem& problem)
      : shape(problem.shape()),
        spec(problem->spec),
        features(problem.features()),
        keys(index_range(0, shape.keys())),
        scale(right_scale()) {}

  double right_scale() const { return spec.scale.value_or(1 / std::sqrt(real(shape.head_width))); }
  /// Whether Q, K and V come out otherwise from the same arguments.
  bool changes_projections() const {
    const bool has_early_steps = features.has_norm() || features.has(Feature::kPositions);
    return is_variance_unbiased || is_eps_outside_root || positions_reach_values ||
           (has_early_steps && (stored_stages & (kInputs | kNormSteps)) != 0);
  }

  /// Whether a row of the output can be had from that row's true scores and the true values.
  bool changes_only_weights_by_row() const {
    return !rewrite && !changes_projections() && !split && !merge && !softmax_needs_all_rows &&
           stored_stages == 0 && residual == Residual::kLatents && residual_weight == 1 && !finish;
  }

  using Rearrange = std::function<Matrix(const Matrix&)>;

  // What the case is.
  Shape shape;
  Spec spec;
  Features features;

  /// Changes the arguments before anything else.
  std::function<void(Case&)> rewrite;
  bool is_variance_unbiased = false, is_eps_outside_root = false, positions_reach_values = false;
  /// Rows of [feats; latents] that are attended to, in order, unless the mask hides them. A row past the end
  /// is zero padding.
  std::vector<size_t> keys;
  /// Move entries of Q, K and V before they are cut into contiguous heads, and of the heads once joined.
  Rearrange split, merge;
  double scale;
  /// From scaled scores to weights. Rows are (head, latent); columns are keys.
  Rearrange softmax;
  bool softmax_needs_all_rows = false;
  /// Changes the entries of the `stored_stages` in place.
  std::function<void(std::span<double>)> store;
  unsigned stored_stages = 0;

  enum class Residual { kLatents, kNormed, kQueries, kBeforeProjection } residual = Residual::kLatents;
  double residual_weight = 1;
  /// Replaces the final rounding. It must not decrease.
  std::function<double(double)> finish;
};

}  // namespace resampler
