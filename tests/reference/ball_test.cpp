#include "reference/src/ball.hpp"

#include <gtest/gtest.h>

#include <random>

namespace resampler {
namespace {

/// The error of `compute` in Coarse, measured against Fine, must be under a fifth of what is charged for it.
template <class Coarse, class Fine, class F>
void expect_margin(F compute) {
  const Coarse coarse = compute(Coarse{});
  const typename Fine::Real error = abs(typename Fine::Real(coarse.mid) - compute(Fine{}).mid);
  EXPECT_LE(error * 5, typename Fine::Real(coarse.error));
}

template <class Coarse, class Fine>
void expect_operations_within_their_charge(int samples) {
  std::mt19937_64 engine(1);
  std::uniform_real_distribution<double> uniform(0.5, 1);
  for (int i = 0; i < samples; ++i) {
    const double x = std::ldexp(uniform(engine), static_cast<int>(engine() % 2097) - 1073);
    const double y = std::ldexp(uniform(engine), static_cast<int>(engine() % 24) - 10);
    expect_margin<Coarse, Fine>([&]<class B>(const B&) { return B::from(x); });
    expect_margin<Coarse, Fine>([&]<class B>(const B&) { return B::from(x) * B::from(y) - B::from(x); });
    expect_margin<Coarse, Fine>([&]<class B>(const B&) { return reciprocal(B::one() + B::from(y)); });
    expect_margin<Coarse, Fine>([&]<class B>(const B&) { return exp(B::from(-y)); });
    expect_margin<Coarse, Fine>(
        [&]<class B>(const B&) { return B::inverse_sqrt(static_cast<std::size_t>(i) * 37 + 2); });
  }
}

TEST(Ball, BoostStaysWithinTheChargeAt50Digits) {
  expect_operations_within_their_charge<Ball<50>, Ball<400>>(100);
}

TEST(Ball, BoostStaysWithinTheChargeAt400Digits) {
  expect_operations_within_their_charge<Ball<400>, Ball<2600>>(3);
}

TEST(Ball, ANumberMinusItselfIsZero) {
  const auto x = Ball<50>::from(1.5);
  const auto& same = x;
  EXPECT_EQ((x - same).mid, 0);
}

}  // namespace
}  // namespace resampler
