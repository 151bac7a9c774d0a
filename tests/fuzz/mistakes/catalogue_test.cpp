#include "fuzz/src/mistakes/catalogue.hpp"

#include <gtest/gtest.h>

#include "fuzz/src/judge/model.hpp"
#include "resampler/answer.hpp"
#include "resampler/check.hpp"
#include "resampler/golden.hpp"

namespace resampler {
namespace {

/// The statement's, unless the mistake can only be made in float16.
Contract contract_for(const Mistake& mistake) {
  return mistake.name == "subnormals-flushed" ? Contract{Dtype::kFloat16} : Contract{};
}

bool is_in_an_option(const Mistake& mistake) {
  const std::vector<Mistake> all = option_mistakes();
  return std::ranges::find(all, mistake.name, &Mistake::name) != all.end();
}

/// An implementation that makes the mistake in its commonest way.
Matrix mistaken(const Mistake& mistake, const Case& c) {
  const Contract contract = contract_for(mistake);
  Wiring wiring(c);
  mistake.variants.front()(wiring, contract);
  Matrix values = Model(c, Dtype::kFloat64, Detail::kValues).predict(wiring, Detail::kValues).values;
  if (!contract.is_statement()) return values;
  return entrywise([&](double x) { return wiring.finish ? wiring.finish(x) : to_four_decimals(x); }, values);
}

TEST(Catalogue, EachMistakeHasAGoldenThatExposesIt) {
  for (const Mistake& mistake : catalogue()) {
    if (!contract_for(mistake).is_statement()) continue;
    const auto exposes = [&](const NamedCase& golden) {
      const bool is_plain =
          ShapeLimits{}.allows(golden.arguments.shape()) && Problem(golden.arguments).features().empty();
      if (is_plain == is_in_an_option(mistake)) return false;
      const Expectation expected = expect(golden.arguments, {});
      return expected.is_fair && !judge(expected, mistaken(mistake, golden.arguments), {}).passed();
    };
    EXPECT_TRUE(std::ranges::any_of(built_in_goldens(), exposes)) << mistake.name;
  }
}

TEST(Catalogue, NoMistakeIsTakenForAnother) {
  const ShapeLimits small{Sizes(1, 5), Sizes(1, 20), Sizes(1, 3), Sizes(1, 4)};
  CheckOptions options{.suite = {.cases = 150, .limits = small}, .save_dir = {}, .shrink_seconds = 0};
  for (const Mistake& mistake : catalogue()) {
    options.suite.contract = contract_for(mistake);
    options.suite.limits = small;
    if (is_in_an_option(mistake)) {
      options.suite.limits.set("--block", "batch,mask,grouped-heads,bias,layer-norm,positions,feats-only");
      options.suite.limits.heads = Sizes(1, 4);
    }
    const Report report = check([&](const Case& c) { return mistaken(mistake, c); }, options);
    EXPECT_EQ(report.mistakes(), std::vector{mistake.name}) << to_text(report);
  }
}

}  // namespace
}  // namespace resampler
