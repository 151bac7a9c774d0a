#include <gtest/gtest.h>

#include <csignal>
#include <locale>

#include "resampler/fast.hpp"
#include "resampler/golden.hpp"
#include "resampler/gtest.hpp"
#include "resampler/properties.hpp"
#include "resampler/reference.hpp"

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

TEST(Check, NamesNothingThatDoesNotReproduceButSaysWhereItStarts) {
  const auto breaks_when_long = [](const Case& c) {
    Matrix output = fast_forward(c);
    if (c.shape().keys() > 100) output(0, 0) += 1;
    return output;
  };
  const Report report = check(breaks_when_long, kQuick);
  EXPECT_EQ(report.verdict, Verdict::kFail);
  EXPECT_TRUE(report.findings.empty());
  EXPECT_TRUE(to_text(report).contains("It fails from 101 keys; it passes at 100.")) << to_text(report);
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

TEST(Check, SeesACrashThoughSigchldIsIgnored) {
  const auto before = std::signal(SIGCHLD, SIG_IGN);
  const Reply reply = command_implementation({"false"}, 60).run(built_in_goldens()[0].arguments);
  std::signal(SIGCHLD, before);
  EXPECT_EQ(reply.kind, Reply::kCrash);
}

TEST(Check, DoesNotDependOnTheGlobalLocale) {
  struct German : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\1"; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale(), new German));
  for (const auto& [name, arguments] : built_in_goldens()) EXPECT_EQ(engines_agree(arguments, 2), "") << name;
  const Report report = check([](const Case& c) { return reference_answer(c).values; },
                              {.suite = {.cases = 30, .limits = {Sizes(2), Sizes(3), Sizes(1), Sizes(2)}}});
  EXPECT_TRUE(report.passed());
  EXPECT_NE(to_junit(report).find("tests=\"30\""), std::string::npos);
  std::locale::global(before);
}

}  // namespace
}  // namespace resampler
