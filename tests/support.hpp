#pragma once

#include <cmath>
#include <random>
#include <string>

#include "resampler/problem.hpp"

namespace resampler {

/// Normal inputs, with weights scaled as in a trained model.
inline Case random_case(const Shape& shape, unsigned seed = 1) {
  std::mt19937_64 engine(seed);
  std::normal_distribution<double> normal;
  const auto matrix = [&](size_t rows, size_t cols, bool is_weight) {
    const double deviation = is_weight ? 1 / std::sqrt(static_cast<double>(rows)) : 1;
    return tabulate(rows, cols, [&](size_t, size_t) { return deviation * normal(engine); });
  };
  const size_t d = shape.width;
  return {matrix(shape.latents, d, false),
          matrix(shape.feats, d, false),
          matrix(d, shape.inner(), true),
          matrix(d, shape.key_inner(), true),
          matrix(d, shape.key_inner(), true),
          matrix(shape.inner(), d, true),
          shape.heads};
}

/// With every optional tensor. The mask hides every third feat, from feat 2.
inline Case with_every_tensor(Case c) {
  std::mt19937_64 engine(2);
  std::normal_distribution<double> normal(0, 0.2);
  const Shape shape = c.shape();
  for (size_t index = kRequiredTensors; index < kTensorCount; ++index) {
    const auto& kind = kTensors[index];
    c.tensor(index) = tabulate(shape[kind.rows], shape[kind.cols], [&](size_t, size_t col) {
      return kind.role == Role::kMask ? real(col % 3 != 2 ? 1 : 0) : kind.neutral() + normal(engine);
    });
  }
  return c;
}

/// d = 1 with flat attention: the output is latent + wo (latent + feat) / 2.
inline Case scalar_case(double latent, double feat, double wo) {
  return {{{latent}}, {{feat}}, {{0.0}}, {{1.0}}, {{1.0}}, {{wo}}, 1};
}

/// The message of the InputError that `f` throws.
template <class F>
std::string refusal(F f) {
  try {
    f();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace resampler
