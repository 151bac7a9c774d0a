#include "resampler/answer.hpp"

#include <gtest/gtest.h>

#include <array>
#include <cstdio>

#include "support.hpp"

namespace resampler {
namespace {

TEST(RoundExactly, AgreesWithPrintfBesideBoundaries) {
  std::mt19937_64 engine(1);
  for (int i = 0; i < 20'000; ++i) {
    const double units = static_cast<double>(engine() % (std::uint64_t{1} << (i % 49 + 1)));
    double x = (units + 0.5) / 1e4 * (i % 2 == 0 ? 1 : -1);
    if (i % 3 != 0) x = std::nextafter(x, i % 3 == 1 ? HUGE_VAL : -HUGE_VAL);
    std::array<char, 40> text{};
    std::snprintf(text.data(), text.size(), "%.4f", x);
    ASSERT_EQ(round_exactly(Matrix{{x}}).values(0, 0), std::strtod(text.data(), nullptr)) << x;
  }
}

TEST(RoundExactly, DropsTheSignOfZero) {
  EXPECT_FALSE(std::signbit(round_exactly(Matrix{{-1e-9}}).values(0, 0)));
}

TEST(PartialAnswer, SettlesOnlyAnIntervalThatHoldsNoBoundary) {
  const auto settles = [](const Interval& interval) {
    PartialAnswer answer(1, 1);
    answer.narrow({0, 0}, interval);
    return !answer.is_open({0, 0});
  };
  EXPECT_TRUE(settles({0.03125, 1e-30, 0.9e-30}));
  EXPECT_FALSE(settles({0.03125, 1e-30, 1.1e-30}));
  EXPECT_FALSE(settles({0.03125, 0, 1e-300}));
  EXPECT_FALSE(settles({0.0312, 0, 1e-3}));
  EXPECT_FALSE(settles({0.0312, 0, NAN}));
  EXPECT_FALSE(settles({HUGE_VAL, 0, 0}));
}

}  // namespace
}  // namespace resampler
