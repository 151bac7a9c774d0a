// The figures that the proof takes from the kernels, against 50-digit arithmetic.
#include <gtest/gtest.h>

#include "fast/src/scratch.hpp"
#include "reference/src/ball.hpp"
#include "resampler/simd.hpp"
#include "support.hpp"

namespace resampler {
namespace {

using Real = Ball<50>::Real;

Real value_at(const kernels::Panel& at) {
  return Ball<50>::to_real(*at.hi) + Ball<50>::to_real(at.lo != nullptr ? *at.lo : 0);
}

void expect_exp_within(bool double_double, double lowest, double relative_error) {
  constexpr size_t kKeys = 400;
  std::mt19937_64 engine(1);
  std::uniform_real_distribution<double> uniform(0, 1);
  for (const std::string& target : simd_targets()) {
    const ForcedSimdTarget forced(target);
    kernels::Panel scores;
    kernels::Panel softmax;
    const Scratch scratch([&](Scratch& s) {
      scores = s.take(kKeys, 1, double_double);
      softmax = s.take(kernels::kSoftmaxRows, 1, double_double);
    });
    std::vector<Real> expected{1};
    for (size_t key = 1; key < kKeys; ++key) {
      const double x = *scores.at(key, 0).hi = lowest * std::pow(uniform(engine), 4);
      if (double_double) *scores.at(key, 0).lo = x * 0x1p-54 * uniform(engine);
      expected.push_back(exp(value_at(scores.at(key, 0))));
    }
    kernels::fold_scores(scores, kKeys, 1, 1, softmax, kernels::Write::kReplace);
    for (size_t key = 0; key < kKeys; ++key) {
      EXPECT_LT(abs(value_at(scores.at(key, 0)) / expected[key] - 1), relative_error) << target;
    }
  }
}

TEST(Kernels, ExpUsesUnderHalfOfItsCharge) { expect_exp_within(false, -700, 4 * 0x1p-53); }

TEST(Kernels, DoubleDoubleExpIsWithinItsBound) { expect_exp_within(true, -600, 0x1p-90); }

TEST(Kernels, CompensatedProductIsWithinItsBound) {
  constexpr size_t kDepth = 300;
  const Case c = random_case({7, 9, kDepth, 1, 1});
  for (const std::string& target : simd_targets()) {
    const ForcedSimdTarget forced(target);
    kernels::Panel b;
    kernels::Panel product;
    const Scratch scratch([&](Scratch& s) {
      b = s.take(kDepth, 9, true);
      product = s.take(7, 9, true);
    });
    transpose_into(kernels::Operand::of(c.feats), b);
    for (size_t k = 0; k < kDepth; ++k) *b.at(k, 0).lo = *b.at(k, 0).hi * 0x1p-55;
    kernels::multiply(kernels::Operand::of(c.latents), b, product, 9);
    for (size_t i = 0; i < size_t{7} * 9; ++i) {
      Real exact = 0;
      for (size_t k = 0; k < kDepth; ++k) {
        exact += Ball<50>::to_real(c.latents(i / 9, k)) * value_at(b.at(k, i % 9));
      }
      EXPECT_LT(abs(value_at(product.at(i / 9, i % 9)) - exact), 0x1p-84 * kDepth)
          << target;  // |a| |b| is about 300.
    }
  }
}

}  // namespace
}  // namespace resampler
