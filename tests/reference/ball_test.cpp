#include "reference/src/ball.hpp"

#include <gtest/gtest.h>

#include <cfloat>
#include <random>

namespace resampler {
namespace {

/// The error of `compute` in Coarse, measured against Fine, must be under a fifth of what is charged for it.
template <class Coarse, class Fine, class F>
void expect_margin(F compute) {
  const Coarse coarse = compute(Coarse{});
  const typename Fine::Real error = abs(typename Fine::Real(coarse.mid) - compute(Fine{}).mid);
  // A charge under the smallest Bound is lost, which the floor in Ball::radius makes up for.
  EXPECT_LE(error * 5, typename Fine::Real(std::max(coarse.error, std::numeric_limits<Bound>::min())));
}

/// The ends of the range of doubles, and of the range in which `exp` is called, and where Boost's `exp`
/// changes its method: at 1 and at multiples of ln 2.
const std::vector<double> kEdgeSizes{5e-324, DBL_MIN, 0x1p-53, 1 - 0x1p-53, 1, 1e8, 0x1p53 - 1, DBL_MAX};
const std::vector<double> kEdgeExponents{5e-324,      1e-60,     M_LN2,        1 - 0x1p-53, 1,
                                         1 + 0x1p-52, 2 * M_LN2, 2048 * M_LN2, 8999.999};

template <unsigned Digits>
void expect_operations_within_their_charge(size_t samples) {
  using Coarse = Ball<Digits>;
  using Fine = Ball<Digits + 100>;
  std::mt19937_64 engine(1);
  std::uniform_real_distribution<double> uniform(0.5, 1);
  for (size_t i = 0; i < samples; ++i) {
    const double x = i < kEdgeSizes.size()
                         ? kEdgeSizes[i]
                         : std::ldexp(uniform(engine), static_cast<int>(engine() % 2097) - 1073);
    const double y = i < kEdgeExponents.size()
                         ? kEdgeExponents[i]
                         : std::ldexp(uniform(engine), static_cast<int>(engine() % 24) - 10);
    const size_t width = i == 0 ? 16'384 : 1 + engine() % 16'384;
    // A root fills every digit, as a score does.
    const auto full = [&]<class B>(const B&) { return B::from(y) * B::inverse_sqrt(width); };
    expect_margin<Coarse, Fine>([&]<class B>(const B&) { return B::from(x); });
    expect_margin<Coarse, Fine>([&]<class B>(const B&) { return B::inverse_sqrt(width); });
    expect_margin<Coarse, Fine>([&]<class B>(const B& b) { return B::from(x) * full(b) - B::from(x); });
    expect_margin<Coarse, Fine>([&]<class B>(const B& b) {
      return inverse_sqrt_with(tightened(B::from(x) * full(b)), i % 2 == 0 ? 1e-5 : 5e-324);
    });
    expect_margin<Coarse, Fine>([&]<class B>(const B& b) { return reciprocal(B::one() + full(b)); });
    expect_margin<Coarse, Fine>([&]<class B>(const B& b) {
      return exp(i % 2 == 0 || i < kEdgeExponents.size() ? B::from(-y) : b - full(b));
    });
  }
}

TEST(Ball, BoostStaysWithinTheChargeAt50Digits) { expect_operations_within_their_charge<50>(10'000); }
TEST(Ball, BoostStaysWithinTheChargeAt400Digits) { expect_operations_within_their_charge<400>(1000); }
TEST(Ball, BoostStaysWithinTheChargeAt2600Digits) { expect_operations_within_their_charge<2600>(60); }

TEST(Ball, ANumberMinusItselfIsZero) {
  const auto x = Ball<50>::from(1.5);
  const auto& same = x;
  EXPECT_EQ((x - same).mid, 0);
}

}  // namespace
}  // namespace resampler
