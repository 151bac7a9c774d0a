// The figures that the proof takes from the kernels, against 50-digit arithmetic.
#include <gtest/gtest.h>

#include <numeric>

#include "fast/src/scratch.hpp"
#include "reference/src/ball.hpp"
#include "resampler/fast.hpp"
#include "resampler/simd.hpp"
#include "support.hpp"

namespace resampler {
namespace {

using Real = Ball<50>::Real;

Real value_at(const kernels::Panel& at) {
  return Ball<50>::to_real(*at.hi) + Ball<50>::to_real(at.lo != nullptr ? *at.lo : 0);
}

/// Dense over the range and near 0, at both ends, and on each side of every point where the argument's
/// reduction by ln 2 steps.
std::vector<double> exp_arguments(double lowest) {
  std::vector<double> xs{0, -5e-324, -0x1p-1022, -0x1p-54, std::nextafter(lowest, 0)};
  for (int halves = 1; -halves * M_LN2 / 2 > lowest; ++halves) {
    const double x = -halves * M_LN2 / 2;
    xs.insert(xs.end(), {std::nextafter(x, lowest), x, std::nextafter(x, 0)});
  }
  std::mt19937_64 engine(1);
  std::uniform_real_distribution<double> uniform(0, 1);
  while (xs.size() < 100'000) xs.push_back(lowest * std::pow(uniform(engine), xs.size() % 2 == 0 ? 1 : 8));
  return xs;
}

void expect_exp_within(bool double_double, double lowest, double relative_error) {
  const std::vector<double> xs = exp_arguments(lowest);
  std::vector<Real> expected;
  for (const std::string& target : simd_targets()) {
    const ForcedSimdTarget forced(target);
    kernels::Panel scores;
    kernels::Panel softmax;
    const Scratch scratch([&](Scratch& s) {
      scores = s.take(xs.size(), 1, double_double);
      softmax = s.take(kernels::kSoftmaxRows, 1, double_double);
    });
    for (size_t key = 0; key < xs.size(); ++key) {
      *scores.at(key, 0).hi = xs[key];
      if (double_double) *scores.at(key, 0).lo = xs[key] * 0x1p-57 * (real(key % 15) - 7);
      if (key == expected.size()) expected.push_back(exp(value_at(scores.at(key, 0))));
    }
    kernels::fold_scores(scores, xs.size(), 1, {}, softmax, kernels::Write::kReplace);
    const Real allowed(relative_error);
    for (size_t key = 0; key < xs.size(); ++key) {
      ASSERT_LT(abs(value_at(scores.at(key, 0)) - expected[key]), allowed * expected[key])
          << target << " " << xs[key];
    }
  }
}

TEST(Kernels, ExpUsesUnderHalfOfItsCharge) { expect_exp_within(false, -700, 4 * 0x1p-53); }

TEST(Kernels, DoubleDoubleExpIsWithinItsBound) { expect_exp_within(true, -600, 0x1p-90); }

TEST(Kernels, ARowsExpKeepsSubnormalsAndNaN) {
  for (const std::string& target : simd_targets()) {
    const ForcedSimdTarget forced(target);
    std::vector<double> row(803);
    std::ranges::iota(row, -799);
    row[1] = -HUGE_VAL;
    const std::vector<double> scores = row;
    EXPECT_NEAR(exponentiate(row, 3), 1 / (1 - std::exp(-1)), 1e-14);
    for (size_t i = 0; i < row.size(); ++i) EXPECT_DOUBLE_EQ(row[i], std::exp(scores[i] - 3)) << i;
    row[8] = NAN;
    EXPECT_TRUE(std::isnan(exponentiate(row, 1)));
  }
}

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
    transpose_into(Operand::of(c.feats), b);
    for (size_t k = 0; k < kDepth; ++k) *b.at(k, 0).lo = *b.at(k, 0).hi * 0x1p-55;
    kernels::multiply(Operand::of(c.latents), b, product, 9);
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
