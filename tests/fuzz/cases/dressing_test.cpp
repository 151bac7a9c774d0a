#include "fuzz/src/cases/dressing.hpp"

#include <gtest/gtest.h>

#include <set>

#include "fuzz/src/cases/block.hpp"
#include "fuzz/src/cases/demand.hpp"
#include "fuzz/src/cases/shrink.hpp"
#include "fuzz/src/cases/suite.hpp"
#include "fuzz/src/judge/trial.hpp"

namespace resampler {
namespace {

constexpr const char* kEverything = "batch,mask,grouped-heads,bias,layer-norm,qk-norm,positions,scale";
constexpr const char* kTheRest = "mask,rms-norm,qk-norm,no-residual,feats-width";

ShapeLimits limits_for(const char* block) {
  ShapeLimits limits;
  limits.set("--block", block);
  return limits;
}

TEST(Dressing, EveryCaseHasEveryKeyOfItsBlockAndNearlyAllAreFair) {
  for (const char* block : {kEverything, kTheRest, "mask,bias,batch"}) {
    const ShapeLimits limits = limits_for(block);
    for (const Contract contract : {Contract{}, Contract{Dtype::kFloat16}}) {
      const Suite suite({contract, 2, {}, limits}, is_fair_case);
      size_t unfair = 0;
      for (size_t index = 0; index < 150; ++index) {
        const Case c = suite.at(index).arguments;
        ASSERT_EQ(as_block(c, limits.block), c) << block << " " << index;
        ASSERT_EQ(rounded_to(contract.arithmetic(), c), c);
        ASSERT_TRUE(limits.allows(Problem(c).shape()));
        ASSERT_EQ(c.shape(), suite.shape_at(index));
        unfair += is_fair_case(c, contract) ? 0 : 1;
      }
      EXPECT_LE(unfair, 5U) << block;
    }
  }
}

TEST(Dressing, FamiliesReachTheirScoresThroughTheNorms) {
  for (const char* block :
       {"layer-norm", "rms-norm", "qk-norm", "layer-norm,qk-norm,bias,positions,scale", "rms-norm,qk-norm"}) {
    for (const auto& [family, level, top] :
         {std::tuple("huge-negative", 1, -1500.0), {"huge-positive", 2, 2e4}, {"below-zero", 0, -7.0}}) {
      const Case c =
          Recipe{{5, 50, 32, 2, 16},     &family_named(family), static_cast<size_t>(level), 1, 1, 1,
                 limits_for(block).block}
              .make(Dtype::kFloat32);
      const Trial trial("", c, {Dtype::kFloat32});
      const auto [lowest, highest] = std::ranges::minmax(trial.correct.top_scores.cells());
      EXPECT_NEAR(lowest, top, 6 + std::abs(top) / 50) << block << " " << family;
      EXPECT_NEAR(highest, top, 8 + std::abs(top) / 50) << block << " " << family;
    }
  }
}

TEST(Dressing, TheFirstCaseOfAShapeStillExposesALostKeyAtEitherEnd) {
  const Contract contract{Dtype::kBfloat16};
  for (const char* block : {kEverything, kTheRest, "idefics", "idefics2", "qwen-vl"}) {
    for (const std::uint64_t seed : {1, 2, 3}) {
      const Plan plan({contract, seed, {}, limits_for(block)}, std::nullopt);
      size_t tried = 0;
      for (size_t index = 0; index < plan.size(); ++index) {
        const Recipe recipe = plan.at(index).recipe;
        const Shape& shape = recipe.shape;
        if (recipe.family->name != "by-head" || recipe.level != 0 || shape.keys() < 2 ||
            !is_roomy(shape, recipe.block.features) || work(shape) > 3e7)
          continue;
        const Trial trial("", recipe.make(contract.arithmetic()), contract);
        for (const KeyRun lost : {KeyRun{0, 1}, KeyRun{shape.keys() - 1, shape.keys()}}) {
          EXPECT_FALSE(
              trial.accepts(trial.model.predict(lost.dropped_from(trial.arguments), Detail::kValues).values))
              << block << ": " << describe(shape) << ", key " << lost.first;
        }
        ++tried;
      }
      EXPECT_GT(tried, 15U);
    }
  }
}

TEST(Dressing, SendsEachKindOfMaskAndGroupAndEveryNamedSize) {
  ShapeLimits limits = limits_for("batch,mask,grouped-heads,feats-width");
  const Suite suite({{Dtype::kFloat32}, 1, {}, limits}, is_fair_case);
  std::set<std::string> seen;
  for (size_t index = 0; index < suite.size() && work(suite.shape_at(index)) < 2e7; ++index) {
    const Case c = suite.at(index).arguments;
    const Shape shape = c.shape();
    seen.insert(shape.key_heads() == 1 && shape.heads > 3 ? "all heads"
                                                          : "groups of " + std::to_string(shape.group));
    seen.insert("batch of " + std::to_string(shape.batch));
    const auto mask = c.mask.row(0);
    if (shape.batch > 1 && !std::ranges::equal(mask, c.mask.row(1))) seen.insert("one for each item");
    if (shape.feats < 5) continue;
    if (std::ranges::count(mask, 1.0) == 1) seen.insert("one visible");
    if (mask.front() != mask.back() && std::ranges::is_sorted(mask)) seen.insert("left padding");
    if (mask.front() != mask.back() && std::ranges::is_sorted(mask, std::greater()))
      seen.insert("right padding");
    if (shape.feats > 128 && std::ranges::max(mask.first(128)) == 0) seen.insert("first tile hidden");
  }
  for (const char* kind :
       {"all heads", "groups of 2", "groups of 3", "batch of 1", "batch of 2", "batch of 67",
        "one for each item", "one visible", "left padding", "right padding", "first tile hidden"}) {
    EXPECT_TRUE(seen.contains(kind)) << kind;
  }

  for (const auto& [option, sizes] :
       {std::pair("--batch", "1,6"), {"--key-heads", "2,3"}, {"--feats-width", "5,70"}, {"--heads", "6"}})
    limits.set(option, sizes);
  const Suite named({{}, 1, {}, limits}, is_fair_case);
  std::set<std::array<size_t, 3>> combinations;
  for (size_t index = 0; index < named.size(); ++index) {
    const Shape shape = named.shape_at(index);
    combinations.insert({shape.batch, shape.key_heads(), shape.feats_width()});
  }
  EXPECT_EQ(combinations.size(), 8U);
}

TEST(Shrink, KeepsTheKeysOfTheBlockAtTheirNeutralValues) {
  const ShapeLimits limits = limits_for(kEverything);
  const Case c = Recipe{{3, 6, 12, 4, 3, 2, 0, 3}, &family_named("plain"), 0, 1, 1, 1, limits.block}.make(
      Dtype::kFloat64);
  const auto has_a_value_bias = [&](const Case& candidate) {
    EXPECT_TRUE(limits.allows(Problem(candidate).shape()));
    return largest_size(candidate.bv.cells()) > 0;
  };
  const Case smallest = minimise(shrinkable(c, limits, Dtype::kFloat64), has_a_value_bias,
                                 std::chrono::steady_clock::time_point::max());
  EXPECT_EQ(smallest.shape(), (Shape{1, 1, 1, 1, 1, 1, 0, 1}));
  for (size_t index = kRequiredTensors; index < kTensorCount; ++index) {
    EXPECT_EQ(smallest.tensor(index) == Matrix(1, 1, kTensors[index].neutral()), kTensors[index].name != "bv")
        << kTensors[index].name;
  }
}

}  // namespace
}  // namespace resampler
