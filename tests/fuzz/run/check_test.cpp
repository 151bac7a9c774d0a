#include <gtest/gtest.h>

#include "resampler/fast.hpp"
#include "resampler/gtest.hpp"

namespace resampler {
namespace {

const CheckOptions kQuick{.suite = {.contract = {Dtype::kFloat64}, .cases = 120}, .save_dir = {}};

TEST(Check, TheAssertionCarriesTheDiagnosis) {
  const auto result =
      IsCorrect([](const Case& c) { return entrywise(std::minus{}, fast_forward(c), c.latents); }, kQuick);
  EXPECT_FALSE(result);
  EXPECT_NE(std::string(result.message()).find("residual-missing"), std::string::npos);
}

TEST(Check, SolvesForAScaleThatIsNotCatalogued) {
  const auto wrong_scale = [](Case c) {
    for (double& x : c.wq.cells()) x *= 0.77;
    return fast_forward(c);
  };
  EXPECT_EQ(check(wrong_scale, kQuick).mistakes(), std::vector<std::string>{"scale"});
}

TEST(Check, NamesTwoMistakesMadeTogether) {
  const auto two_mistakes = [](Case c) {
    std::swap(c.wk, c.wv);
    return entrywise(std::minus{}, fast_forward(c), c.latents);
  };
  EXPECT_EQ(check(two_mistakes, kQuick).mistakes(),
            (std::vector<std::string>{"residual-missing", "kv-swapped"}));
}

TEST(Check, NamesNothingThatDoesNotReproduceButSaysWhatFailuresShare) {
  const auto breaks_when_long = [](const Case& c) {
    Matrix output = fast_forward(c);
    if (c.shape().keys() > 100) output(0, 0) += 1;
    return output;
  };
  const Report report = check(breaks_when_long, kQuick);
  EXPECT_EQ(report.verdict, Verdict::kFail);
  EXPECT_TRUE(report.findings.empty());
  EXPECT_NE(to_text(report).find("only above 100 keys"), std::string::npos) << to_text(report);
}

TEST(Check, AnExceptionIsAFailure) {
  const Report report = check([](const Case&) -> Matrix { throw std::runtime_error("boom"); }, kQuick);
  EXPECT_EQ(report.verdict, Verdict::kFail);
  EXPECT_NE(to_text(report).find("boom"), std::string::npos);
}

TEST(Check, APassSaysWhatItsLimitsHide) {
  CheckOptions one_head = kQuick;
  one_head.suite.limits.heads = Sizes(1);
  const Report report = check([](const Case& c) { return fast_forward(c); }, one_head);
  EXPECT_TRUE(report.passed());
  for (const char* name : {"heads-interleaved", "heads-reshaped", "heads-ignored"}) {
    EXPECT_EQ(std::ranges::count(report.not_exposable, name), 1) << name;
  }
  EXPECT_EQ(std::ranges::count(report.not_exposable, "residual-missing"), 0);
  EXPECT_GT(report.skipped, 20U);
}

}  // namespace
}  // namespace resampler
