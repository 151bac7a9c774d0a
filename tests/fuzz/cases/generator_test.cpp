#include "resampler/generator.hpp"

#include <gtest/gtest.h>

#include <set>

#include "resampler/judge.hpp"
#include "resampler/shrink.hpp"
#include "support.hpp"

namespace resampler {
namespace {

TEST(Generator, CasesAreHeldByTheTypeAndFairToIt) {
  for (const Contract contract :
       {Contract{}, Contract{Dtype::kFloat32}, Contract{Dtype::kFloat16}, Contract{Dtype::kBfloat16}}) {
    const Generator generator(3, contract.arithmetic(), {});
    for (size_t index = 0; index < 140; ++index) {
      const auto [family, c] = generator.at(index);
      ASSERT_EQ(rounded_to(contract.arithmetic(), c), c);
      ASSERT_TRUE(expect(c, contract).is_fair)
          << family << " " << index << " " << traits(contract.arithmetic()).name;
    }
  }
}

TEST(Generator, StaysInsideTheLimitsAndReachesTheirEnds) {
  const ShapeLimits limits{Sizes::parse("1,64", ""), Sizes::parse("0-3, 5000", ""), Sizes(2, 3), Sizes(8),
                           Sizes::parse("5..6", "")};
  const Generator generator(1, Dtype::kFloat32, limits);
  std::set<size_t> feats;
  for (size_t index = 0; index < generator.usual_count(); ++index) {
    ASSERT_TRUE(limits.allows(generator.shape_at(index))) << describe(generator.shape_at(index));
    feats.insert(generator.shape_at(index).feats);
  }
  EXPECT_EQ(feats, (std::set<size_t>{0, 1, 2, 3, 5000}));
}

TEST(Generator, ByDefaultSendsOnlyWhatTheStatementPromises) {
  const Generator generator(1, Dtype::kFloat64, {});
  for (size_t index = 0; index < 2000; ++index) {
    const Shape shape = generator.shape_at(index);
    ASSERT_TRUE(shape.feats >= 1 && shape.width == shape.inner()) << describe(shape);
  }
}

TEST(Generator, RepeatsAShapeWithNewWeights) {
  const Generator generator(1, Dtype::kFloat64, {});
  EXPECT_EQ(generator.at(0).arguments.feats, generator.at(1).arguments.feats);
  EXPECT_NE(generator.at(0).arguments.wv, generator.at(1).arguments.wv);
}

TEST(Sizes, RefusesWhatIsNotASize) {
  for (const char* text : {"", "a", "-1", "4-2", "1,", "1.5", "99999999999999999999"}) {
    EXPECT_THROW(Sizes::parse(text, "--heads"), InputError) << text;
  }
}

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
