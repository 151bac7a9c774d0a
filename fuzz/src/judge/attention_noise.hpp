#pragma once

#include "judge/noise.hpp"

namespace resampler {

/// One head, for some of the latents.
struct HeadView {
  const Noisy& scores;  ///< Scaled.
  const Matrix& weights;
  const Matrix& values;
  bool is_softmax;  ///< False for a mistake's weights, which may not sum to 1.
};

/// What noise in the scores and in the softmax does to a head's output.
struct SoftmaxNoise {
  Matrix sigma;
  /// One signed error that it could cause. Columns of V that move together show in this and not in sigma.
  Matrix sample;
};

SoftmaxNoise softmax_noise(const Noise& noise, const HeadView& head, const Matrix& output);

}  // namespace resampler
