#include "fuzz/src/mistakes/catalogue.hpp"

#include <gtest/gtest.h>

#include "fuzz/src/judge/model.hpp"
#include "resampler/answer.hpp"
#include "resampler/check.hpp"
#include "resampler/golden.hpp"

namespace resampler {
namespace {

/// An implementation of the statement that makes the mistake in its commonest way.
Matrix mistaken(const Mistake& mistake, const Case& c) {
  Wiring wiring(c.shape());
  mistake.variants.front()(wiring, {});
  const Matrix values = Model(c, Dtype::kFloat64, Model::kValues).predict(wiring, Model::kValues).values;
  return entrywise([&](double x) { return wiring.finish ? wiring.finish(x) : to_four_decimals(x); }, values);
}

TEST(Catalogue, EachMistakeHasAGoldenThatExposesIt) {
  for (const Mistake& mistake : catalogue()) {
    const auto exposes = [&](const NamedCase& golden) {
      if (!ShapeLimits{}.allows(golden.arguments.shape())) return false;
      const Expectation expected = expect(golden.arguments, {});
      return expected.is_fair && !judge(expected, mistaken(mistake, golden.arguments), {}).passed();
    };
    EXPECT_TRUE(std::ranges::any_of(built_in_goldens(), exposes)) << mistake.name;
  }
}

TEST(Catalogue, NoMistakeIsTakenForAnother) {
  const ShapeLimits small{Sizes(1, 5), Sizes(1, 20), Sizes(1, 3), Sizes(1, 4)};
  const CheckOptions options{.suite = {.cases = 150, .limits = small}, .save_dir = {}, .shrink_seconds = 0};
  for (const Mistake& mistake : catalogue()) {
    const Report report = check([&](const Case& c) { return mistaken(mistake, c); }, options);
    EXPECT_EQ(report.mistakes(), std::vector{mistake.name}) << to_text(report);
  }
}

}  // namespace
}  // namespace resampler
