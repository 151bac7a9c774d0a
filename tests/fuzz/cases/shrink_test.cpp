#include "fuzz/src/cases/shrink.hpp"

#include <gtest/gtest.h>

#include "support.hpp"

namespace resampler {
namespace {

TEST(Shrink, StaysInsideTheLimitsAndKeepsWhatMatters) {
  Case c = random_case({5, 40, 12, 3, 4});
  c.feats(17, 5) = 1000;
  const ShapeLimits limits{.latents = Sizes(2, 9), .head_width = Sizes(4)};
  const auto has_a_large_feat = [&](const Case& candidate) {
    EXPECT_TRUE(limits.allows(Problem(candidate).shape()));
    return std::ranges::any_of(candidate.feats.cells(), [](double x) { return x > 500; });
  };
  const Case smallest = minimise(shrinkable(c, limits, Dtype::kFloat64), has_a_large_feat,
                                 std::chrono::steady_clock::time_point::max());
  EXPECT_EQ(smallest.shape(), (Shape{2, 1, 4, 1, 4}));
  EXPECT_EQ(smallest.wq, Matrix(4, 4));
}

}  // namespace
}  // namespace resampler
