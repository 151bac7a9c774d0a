#include "resampler/judge.hpp"

#include <gtest/gtest.h>

#include "fuzz/src/cases/suite.hpp"
#include "fuzz/src/judge/trial.hpp"
#include "resampler/check.hpp"
#include "resampler/fast.hpp"
#include "support.hpp"

namespace resampler {
namespace {

Judgement::Kind verdict(const Case& c, const Matrix& output, const Contract& contract = {}) {
  return judge(expect(c, contract), output, contract).kind;
}

TEST(Judge, TheStatementAllowsBothNeighboursOnlyAtABoundary) {
  const Case tie = scalar_case(0, 0.0625, 1);
  EXPECT_EQ(verdict(tie, {{0.0312}}), Judgement::kPass);
  EXPECT_EQ(verdict(tie, {{0.0313}}), Judgement::kPass);
  EXPECT_EQ(verdict(tie, {{0.0314}}), Judgement::kWrongValues);
  const Case beside = scalar_case(0, 0.0625 + 1e-14, 1);
  EXPECT_EQ(verdict(beside, {{0.0313}}), Judgement::kPass);
  EXPECT_EQ(verdict(beside, {{0.0312}}), Judgement::kWrongValues);
}

TEST(Judge, TheStatementWantsRoundedOutputs) {
  EXPECT_EQ(verdict(scalar_case(0.12341, 0, 0), {{0.12341}}), Judgement::kNotRounded);
  EXPECT_EQ(verdict(scalar_case(0.12341, 0, 0), {{0.12341}}, {Dtype::kFloat64}), Judgement::kPass);
  EXPECT_EQ(verdict(scalar_case(0.3302, 0, 0), {{3302 * 1e-4}}), Judgement::kPass);
  EXPECT_EQ(verdict(scalar_case(0, 0, 0), {{-0.0}}), Judgement::kPass);
}

TEST(Judge, NonFiniteValuesAndWrongShapesFailHoweverWideTheAllowance) {
  const Expectation anything{{{1.0}}, {{HUGE_VAL}}};
  EXPECT_EQ(judge(anything, Matrix{{NAN}}, {}).kind, Judgement::kNotFinite);
  EXPECT_EQ(judge(anything, Matrix{{HUGE_VAL}}, {}).kind, Judgement::kNotFinite);
  EXPECT_EQ(judge(anything, Matrix{{1.0, 1.0}}, {}).kind, Judgement::kWrongShape);
  EXPECT_EQ(judge(anything, Matrix{}, {}).kind, Judgement::kWrongShape);
}

TEST(Judge, InputsThatTheTypeDoesNotHoldMayBeRoundedFirst) {
  const Case c = random_case({3, 20, 16, 2, 8});
  EXPECT_EQ(verdict(c, fast_forward(rounded_to(Dtype::kBfloat16, c)), {Dtype::kBfloat16}), Judgement::kPass);
}

TEST(Judge, AHugeValueWithoutWeightDoesNotWidenTheAllowance) {
  // The scores are 100, 50 and -1000, and the output is the first key's value.
  const Matrix identity{{1.0, 0.0}, {0.0, 1.0}};
  Case c{{{1.0, 0.0}},
         {{100.0, 1.0}, {50.0, -1.0}, {-1000.0, 0x1p30}},
         identity,
         {{1.0, 0.0}, {0.0, 0.0}},
         {{0.0, 0.0}, {0.0, 1.0}},
         identity,
         1};
  c.spec.scale = 1;
  EXPECT_EQ(verdict(c, {{1.0, 1.0}}, {Dtype::kFloat32}), Judgement::kPass);
  EXPECT_EQ(verdict(c, {{1.0, 1.00001}}, {Dtype::kFloat32}), Judgement::kWrongValues);
}

TEST(Trial, TheModelsValuesLieWithinAMillionthOfTheAllowanceOfTheProvenOnes) {
  for (const char* block : {"", "mask,bias,layer-norm,qk-norm,positions"}) {
    SuiteOptions options{{Dtype::kFloat32}, 1, 150, {Sizes(1, 5), Sizes(1, 70), Sizes(1, 3), Sizes(1, 20)}};
    if (*block != 0) options.limits.set("--block", block);
    const Suite suite(options, is_fair_case);
    for (size_t index = 0; index < suite.size(); ++index) {
      const Trial trial("", suite.at(index).arguments, options.contract);
      const Matrix proven = expect(trial.arguments, options.contract).values;
      EXPECT_LT(judge(trial.expected, proven, options.contract).most_used, 1e-6) << index;
    }
  }
}

TEST(Trial, AFailureIsJudgedAgainstTheProvenValues) {
  const Case c = random_case({3, 20, 16, 2, 8});
  Trial trial("", c, {Dtype::kFloat32});
  const Matrix proven = expect(c, trial.contract).values;
  trial.receive({Reply::kOutput, proven});
  EXPECT_FALSE(trial.failed());
  EXPECT_NE(trial.expected.values, proven);
  trial.receive({Reply::kOutput, c.latents});
  EXPECT_TRUE(trial.failed());
  EXPECT_EQ(trial.expected.values, proven);
}

TEST(Compare, IsInconclusiveWhereIgnoringAttentionWouldPass) {
  Case c = random_case({3, 20, 16, 2, 8});
  for (double& x : c.wo.cells()) x *= 1e-7;
  const Reply right{Reply::kOutput, fast_forward(c)};
  EXPECT_EQ(compare(c, right, {Dtype::kBfloat16}).verdict, Verdict::kInconclusive);
  EXPECT_EQ(compare(c, right, {Dtype::kFloat64}).verdict, Verdict::kPass);
}

TEST(Compare, WhereDoublesCannotTellOnlyTheAnswerItselfPasses) {
  const Case huge_scores{{{1.0}}, {{2.0}, {-3.0}}, {{1e200}}, {{1e200}}, {{1.0}}, {{1.0}}, 1};
  EXPECT_EQ(compare(huge_scores, {Reply::kOutput, {{3.0}}}, {}).verdict, Verdict::kPass);
  EXPECT_NE(compare(huge_scores, {Reply::kOutput, {{2.0}}}, {}).verdict, Verdict::kPass);
}

}  // namespace
}  // namespace resampler
