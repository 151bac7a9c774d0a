#include "resampler/dtype.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace resampler {
namespace {

TEST(Dtype, RoundsLikeTheHardware) {
  std::mt19937_64 engine(1);
  for (int i = 0; i < 100'000; ++i) {
    const double x = std::ldexp(static_cast<double>(engine() >> (i % 2 == 0 ? 39 : 11)), i % 240 - 190);
    ASSERT_EQ(rounded_to(Dtype::kFloat32, -x), static_cast<float>(-x)) << x;
  }
  EXPECT_EQ(rounded_to(Dtype::kFloat16, 65519), 65504);
  EXPECT_EQ(rounded_to(Dtype::kFloat16, 65520), HUGE_VAL);
  EXPECT_EQ(rounded_to(Dtype::kBfloat16, 257), 256);
  EXPECT_EQ(rounded_to(Dtype::kBfloat16, 259), 260);
}

}  // namespace
}  // namespace resampler
