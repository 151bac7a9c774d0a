#include "resampler/judge.hpp"

#include <gtest/gtest.h>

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
