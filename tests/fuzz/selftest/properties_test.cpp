// The properties must fail on wrong code.
#include "resampler/properties.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "fuzz/src/cases/families.hpp"
#include "support.hpp"

namespace resampler {
namespace {

/// The fast engine on a changed case.
Forward after(void (*change)(Case&)) {
  return [change](Case c) {
    change(c);
    return fast_forward(c);
  };
}

void drop_last_feat(Case& c) {
  if (c.feats.rows() > 0) c.feats = take_rows(c.feats, index_range(0, c.feats.rows() - 1));
}

std::string broken_law(const Forward& forward) {
  const auto failure = find_failure(1, 100, [&](const Case& c, size_t) { return obeys_laws(forward, c); });
  return failure ? failure->message : "none";
}

TEST(Properties, AgreementFailsOnWrongImplementationsAndShrinks) {
  const std::vector<Forward> wrong{after(drop_last_feat), after([](Case& c) { std::swap(c.wk, c.wv); }),
                                   after([](Case& c) { c.num_heads = 1; }),
                                   after([](Case& c) { c.wq(0, 0) *= 1 + 1e-10; }), [](const Case& c) {
                                     return entrywise([](double x) { return rounded_to(Dtype::kFloat32, x); },
                                                      fast_forward(c));
                                   }};
  for (const Forward& forward : wrong) {
    const auto failure =
        find_failure(1, 100, [&](const Case& c, size_t) { return agrees_with_reference(forward, c); });
    ASSERT_TRUE(failure);
    EXPECT_LE(failure->arguments.shape().keys(), 4U);
    EXPECT_LE(failure->arguments.shape().width, 4U);
  }
}

TEST(Properties, TheFastEnginePassesTheSameCheck) {
  EXPECT_FALSE(find_failure(
      1, 100, [](const Case& c, size_t) { return agrees_with_reference(after([](Case&) {}), c); }));
}

TEST(Properties, EachLawFailsOnAnImplementationThatBreaksIt) {
  EXPECT_NE(broken_law(after(drop_last_feat)).find("order of feats"), std::string::npos);
  const Forward leaks_first_row = [](const Case& c) {
    const Matrix output = fast_forward(c);
    return tabulate(output.rows(), output.cols(),
                    [&](size_t i, size_t j) { return output(i, j) + (output(0, j) - c.latents(0, j)); });
  };
  EXPECT_NE(broken_law(leaks_first_row).find("permuting latents"), std::string::npos);
  EXPECT_NE(broken_law(after([](Case& c) { c.wo(0, 0) *= 2; })).find("permuting heads"), std::string::npos);
  const Forward residual_twice = [](const Case& c) {
    return entrywise([](double x, double l) { return x + l; }, fast_forward(c), c.latents);
  };
  EXPECT_NE(broken_law(residual_twice).find("Wo = 0"), std::string::npos);
}

TEST(Properties, EachLawOfTheOptionsFailsOnAnImplementationThatBreaksIt) {
  Case c = with_every_tensor(random_case({2, 3, 4, 4, 2, 2}));
  c.k_norm_weight = c.k_norm_bias = {};
  c.feats = stacked(c.feats, entrywise(std::negate(), c.feats));
  c.spec.batch.feats = 2;
  const std::vector<std::pair<const char*, void (*)(Case&)>> faults{
      {"a masked feat", [](Case& x) { x.mask = {}; }},
      {"grouped heads", [](Case& x) { x.spec.scale = 1 / real(x.shape().group); }},
      {"a batch equals", [](Case& x) { x.spec.eps *= real(x.shape().items()); }},
      {"bk changes nothing", [](Case& x) { x.bv = x.bk; }}};
  for (const auto& [law, fault] : faults)
    EXPECT_NE(obeys_laws(after(fault), c).find(law), std::string::npos) << law;
}

TEST(Properties, CasesAreVariedAndFewHaveAnInfiniteBound) {
  Distribution counts;
  find_failure(1, 500, [](const Case&, size_t) { return ""; }, &counts);
  EXPECT_EQ(counts["heads"].size(), 8U);
  EXPECT_EQ(counts["family"].size(), all_families().size());
  EXPECT_EQ(counts["twist"].size(), 6U);
  EXPECT_GT(counts["feats"]["0"], 10U);
  EXPECT_GT(counts["feats"]["over 9"], 25U);
  EXPECT_GT(counts["weights"]["not square"], 100U);
  EXPECT_GT(counts["bound"]["infinite"], 0U);
  EXPECT_LT(counts["bound"]["infinite"], 50U);
}

TEST(Properties, RapidCheckShrinksTheCasesItself) {
  const auto has_two_heads = [](const Case& c) { return c.num_heads >= 2; };
  std::uint64_t seed = 0;
  while (!has_two_heads(arbitrary_case()(rc::Random(seed)).value())) ++seed;
  EXPECT_EQ(rc::shrinkable::findLocalMin(arbitrary_case()(rc::Random(seed)), has_two_heads).first.shape(),
            (Shape{1, 0, 1, 2, 1}));
}

}  // namespace
}  // namespace resampler
