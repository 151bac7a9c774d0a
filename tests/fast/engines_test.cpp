#include <gtest/gtest.h>

#include <cfenv>

#include "properties.hpp"
#include "resampler/golden.hpp"
#include "resampler/proven.hpp"
#include "resampler/reference.hpp"
#include "resampler/simd.hpp"
#include "support.hpp"

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace resampler {
namespace {

RC_GTEST_PROP(Engines, AgreeOnEveryTargetAndInBothOrders, ()) {
  const Case c = tagged_case("heads");
  RC_ASSERT(engines_agree(c, *rc::gen::elementOf(std::array<size_t, 5>{kMaxKeyBlock, 1, 3, 8, 17})) == "");
}

RC_GTEST_PROP(Engines, AgreeWithAnyMixOfOptions, ()) {
  const Case c = tagged_case("options", arbitrary_case_with_options());
  RC_ASSERT(engines_agree(c, *rc::gen::elementOf(std::array<size_t, 4>{kMaxKeyBlock, 1, 3, 8})) == "");
}

RC_GTEST_PROP(Fast, ObeysTheLawsOfTheOptions, ()) {
  RC_ASSERT(obeys_laws([](const Case& c) { return fast_forward(c); },
                       tagged_case("options", arbitrary_case_with_options())) == "");
}

RC_GTEST_PROP(Fast, StaysWithinItsBoundOfTheReference, ()) {
  RC_ASSERT(agrees_with_reference([](const Case& c) { return fast_forward(c); }, tagged_case("twist")) == "");
}

RC_GTEST_PROP(Fast, ObeysTheLaws, ()) {
  RC_ASSERT(obeys_laws([](const Case& c) { return fast_forward(c); }, tagged_case("feats")) == "");
}

TEST(Engines, AgreeOnTheGoldens) {
  for (const auto& [name, arguments] : built_in_goldens()) EXPECT_EQ(engines_agree(arguments, 2), "") << name;
}

TEST(Engines, AgreeAcrossEveryBlockEdge) {
  // Past the depth block, the key block, the queries taken at once, the column block and a strip of rows.
  for (const Shape& shape : {Shape{2, 3, 131, 1, 3}, Shape{1, 2, 3, 1, 257}, Shape{3, 400, 2, 2, 1},
                             Shape{197, 1, 2, 1, 2}, Shape{5, 2, 4, 30, 1}, Shape{9, 44, 50, 2, 3}}) {
    EXPECT_EQ(engines_agree(random_case(shape), kMaxKeyBlock), "") << describe(shape);
    Case with_options = with_every_tensor(random_case(shape));
    if (shape.feats % 2 == 0) with_options.k_norm_weight = with_options.k_norm_bias = {};  // Both orders.
    EXPECT_EQ(engines_agree(with_options, kMaxKeyBlock), "") << describe(shape);
  }
}

TEST(Engines, ShareGroupedHeadsAmongAnyNumberOfThreads) {
  for (const size_t group : {2, 3, 6}) {
    const Case c = with_every_tensor(random_case({9, 200, 20, 6, 50, group}));
    const Matrix alone = fast_forward(c, {.threads = 1});
    for (const size_t threads : {2, 4, 5}) EXPECT_EQ(fast_forward(c, {.threads = threads}), alone);
  }
}

TEST(Engines, DoNotDependOnTheThreadCount) {
  const Case c = random_case({37, 300, 200, 6, 50});
  for (const Order order : {Order::kDirect, Order::kReordered}) {
    const Matrix alone = fast_forward(c, {order, 1});
    const Answer answer = proven_answer(c, {order, 1});
    for (const size_t threads : {2, 5, 16}) {
      EXPECT_EQ(fast_forward(c, {order, threads}), alone);
      EXPECT_EQ(proven_answer(c, {order, threads}), answer);
    }
  }
}

TEST(Engines, ForcingATargetChangesTheKernel) {
  if (!simd_targets().front().contains("AVX")) {
    GTEST_SKIP() << "needs targets with and without FMA";
  }
  const Case c = random_case({4, 9, 16, 2, 8});
  const Matrix fused = fast_forward(c);
  const ForcedSimdTarget plainest(simd_targets().back());
  EXPECT_NE(fast_forward(c), fused);
}

TEST(Engines, NameANonFiniteNumberInAnyTensorEvenWhereItIsHidden) {
  for (size_t index = 0; index < kTensorCount; ++index) {
    for (const double bad : {std::nan(""), -HUGE_VAL}) {
      Case c = random_case({3, 5, 4, 2, 2});
      if (index >= kRequiredTensors || bad < 0) c = with_every_tensor(c);
      const bool is_vector = kTensors[index].is_vector();
      c.tensor(index)(is_vector ? 0 : 2, 1) = bad;
      const std::string place = std::string(kTensors[index].name) + (is_vector ? "[1]" : "[2][1]");
      for (const Order order : {Order::kDirect, Order::kReordered}) {
        EXPECT_TRUE(refusal([&] { fast_forward(c, {order}); }).starts_with(place)) << place;
        EXPECT_TRUE(refusal([&] { proven_answer(c, {order}); }).starts_with(place)) << place;
      }
    }
  }
}

TEST(Fast, RefusesAScoreThatOverflowsDownwards) {
  const Case c{{{1e-200}}, {{-1e200}}, {{1e300}}, {{1e100}}, {{1.0}}, {{1.0}}, 1};
  EXPECT_NE(refusal([&] { fast_forward(c); }).find("overflows"), std::string::npos);
}

TEST(Fast, ChoosesTheOrderWithFewerOperations) {
  EXPECT_EQ(cheaper_order({4, 257, 768, 12, 64}), Order::kReordered);
  EXPECT_EQ(cheaper_order({512, 64, 256, 16, 16}), Order::kDirect);
}

TEST(Proven, LooksCloserOnlyAtColumnsThatAreNotSharp) {
  const Case c = random_case({16, 257, 256, 4, 64});
  const Enclosure usual = enclose(c, Precision::kDouble);
  const Enclosure sharp =
      enclose_sharply(c, [](Entry e, const Interval&) { return e.row != 5 || e.col != 3; });
  EXPECT_EQ(sharp(5, 3).hi, usual(5, 3).hi);
  EXPECT_LT(sharp(5, 3).radius, usual(5, 3).radius / 4);
  EXPECT_EQ(sharp(5, 4).radius, usual(5, 4).radius);
}

TEST(Proven, LeavesLittleToTheSlowerStages) {
  const Case plain = random_case({16, 257, 256, 4, 64});
  for (const Case& c : {plain, with_every_tensor(plain)}) {
    const auto widest = [&](Precision precision, const FastOptions& options) {
      const Enclosure enclosure = enclose(c, precision, options);
      return std::ranges::max(enclosure.cells(), {}, &Interval::radius).radius;
    };
    // With a norm on K, the reordered pass is the cheaper one but relies on the closer look.
    EXPECT_LT(
        widest(Precision::kDouble, {.order = is_given(c.k_norm_weight) ? Order::kDirect : Order::kReordered}),
        1e-9);
    EXPECT_LT(widest(Precision::kDoubleByEntry, {}), 1e-10);
    EXPECT_LT(widest(Precision::kDoubleByStretch, {Order::kReordered}),
              widest(Precision::kDouble, {Order::kReordered}) / 2);
    if (is_given(c.k_norm_weight)) {
      EXPECT_LT(widest(Precision::kKeptGains, {}), widest(Precision::kDoubleByEntry, {}) / 10);
    }
    EXPECT_LT(widest(Precision::kDoubleDouble, {}), 1e-18);
  }
}

TEST(Proven, KeepsItsDigitsInAnyFloatingPointMode) {
  std::vector<Case> cases{random_case({3, 9, 6, 2, 3}),
                          {{{0.0}}, {{4e-310}}, {{0.0}}, {{1.0}}, {{1e300}}, {{1e9}}, 1}};
  for (const auto& golden : built_in_goldens()) cases.push_back(golden.arguments);
  for (const Case& c : cases) {
    const Answer expected = proven_answer(c);
    for (const int mode : {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
      std::fesetround(mode);
#ifdef __SSE2__
      _mm_setcsr(_mm_getcsr() | 0x8040);  // Flush to zero, and read subnormals as zero.
#endif
      const Answer got = proven_answer(c, {.threads = 2});
      const int mode_after = std::fegetround();
      std::fesetenv(FE_DFL_ENV);
      EXPECT_EQ(got, expected);
      EXPECT_EQ(mode_after, mode);
    }
  }
}

}  // namespace
}  // namespace resampler
