#include "fuzz/src/mistakes/catalogue.hpp"

#include <gtest/gtest.h>

#include "fuzz/src/cases/families.hpp"
#include "fuzz/src/diagnose/diagnose.hpp"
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

Matrix mistaken(const Variant& variant, const Case& c, const Contract& contract) {
  Wiring wiring(c);
  variant(wiring, contract);
  Matrix values = Model(c, Dtype::kFloat64, Detail::kValues).predict(wiring, Detail::kValues).values;
  if (!contract.is_statement()) return values;
  return entrywise([&](double x) { return wiring.finish ? wiring.finish(x) : to_four_decimals(x); }, values);
}

/// An implementation that makes the mistake in its commonest way.
Matrix mistaken(const Mistake& mistake, const Case& c) {
  return mistaken(mistake.variants.front(), c, contract_for(mistake));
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

/// Between them these have room for every variant, and make it loud.
std::vector<Case> cases_with_room(const char* options, Dtype dtype) {
  ShapeLimits limits;
  limits.set("--block", options);
  const Features& block = limits.block.features;
  if (block.has(Feature::kRmsNorm)) limits.set("--eps", "1e-3");
  std::vector<Case> cases;
  const auto add = [&](Shape shape, const char* family, size_t level = 0) {
    shape.latents_in_keys = !block.has(Feature::kFeatsOnly);
    shape.batch = block.has(Feature::kBatch) ? 2 : 0;
    shape.group = block.has(Feature::kGroupedHeads) && shape.heads % 2 == 0 ? 2 : 1;
    const std::uint64_t seed = cases.size();
    cases.push_back(Recipe{shape, &family_named(family), level, seed, seed, seed, limits.block}.make(dtype));
  };
  add({3, 6, 12, 4, 3}, "plain");
  add({2, 9, 12, 2, 6}, "sharp");
  add({5, 14, 15, 3, 5}, "sharp");
  if (block.has_norm()) add({3, 6, 12, 2, 6}, "near-eps");
  if (!block.empty()) return cases;
  add({2, 3, 24, 6, 4}, "large-values");
  add({5, 70, 8, 2, 4}, "rising", 2);
  add({3, 150, 6, 2, 3}, "sharp");
  add({6, 301, 6, 2, 3}, "flat");
  add({2, 5, 48, 3, 16}, "plain");
  add({2, 3, 128, 8, 16}, "plain");
  for (size_t level = 0; level < 5; ++level) {
    for (const char* family : {"huge-negative", "huge-positive"}) add({4, 5, 8, 2, 4}, family, level);
  }
  add({4, 30, 8, 2, 4}, "faint");
  add({4, 5, 8, 2, 4}, "unbalanced", 1);
  return cases;
}

/// What the diagnosis says of the outputs that a variant gives, or nothing if it fails no case.
std::optional<Diagnosis> diagnosis_of(const Variant& variant,
                                      const std::vector<std::shared_ptr<Trial>>& trials) {
  Evidence evidence;
  for (const auto& trial : trials) {
    trial->receive({Reply::kOutput, mistaken(variant, trial->arguments, trial->contract)});
    (trial->failed() ? evidence.failing : evidence.passing).push_back(trial);
  }
  return evidence.failing.empty() ? std::nullopt : std::optional(diagnose(evidence, {}));
}

class EveryVariant : public testing::TestWithParam<size_t> {};

TEST_P(EveryVariant, FailsAndGetsItsMistakesName) {
  const Mistake& mistake = catalogue()[GetParam()];
  const Contract contract = contract_for(mistake);
  std::vector<std::vector<std::shared_ptr<Trial>>> suites;
  for (const char* options : {"", "batch,mask,grouped-heads,bias,layer-norm,qk-norm,positions",
                              "rms-norm,scale,no-residual,feats-only"}) {
    suites.emplace_back();
    for (const Case& c : cases_with_room(options, contract.arithmetic())) {
      if (is_fair_case(c, contract)) suites.back().push_back(std::make_shared<Trial>("", c, contract));
    }
  }
  for (size_t i = 0; i < mistake.variants.size(); ++i) {
    std::optional<Diagnosis> diagnosis;
    for (size_t suite = 0; suite < suites.size() && !diagnosis; ++suite)
      diagnosis = diagnosis_of(mistake.variants[i], suites[suite]);
    std::string names = diagnosis ? "" : "no failure";
    for (const auto& cause : diagnosis.value_or(Diagnosis()).causes) names += cause.name;
    EXPECT_EQ(names, mistake.name) << "variant " << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Catalogue, EveryVariant, testing::Range(size_t{0}, catalogue().size()));

}  // namespace
}  // namespace resampler
