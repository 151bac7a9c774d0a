// The coverage is worked out here from the cases that are sent, with its own copy of the classes.
#include "fuzz/src/cases/suite.hpp"

#include <gtest/gtest.h>

#include <set>

#include "fuzz/src/cases/demand.hpp"
#include "fuzz/src/judge/trial.hpp"

namespace resampler {
namespace {

using Classes = std::array<int, 4>;

Classes classes_of(const Shape& s) {
  return {(s.latents > 1) + (s.latents > 16) + (s.latents > 64),
          (s.keys() > 16) + (s.keys() > 128) + (s.keys() > 1024), (s.heads > 1) + (s.heads > 11),
          (s.head_width >= 32) + (s.head_width > 64)};
}

/// With -1 for the sizes that are left out.
std::set<Classes> combinations(const std::vector<Shape>& shapes, int strength) {
  std::set<Classes> all;
  for (const Shape& shape : shapes) {
    for (unsigned kept = 0; kept < 16; ++kept) {
      Classes classes = classes_of(shape);
      for (size_t i = 0; i < 4; ++i) classes[i] = (kept >> i & 1) != 0 ? classes[i] : -1;
      if (std::popcount(kept) == strength) all.insert(classes);
    }
  }
  return all;
}

std::vector<Shape> allowed_shapes(const ShapeLimits& limits) {
  std::vector<Shape> shapes;
  for (const size_t latents : {1, 2, 17, 32, 65}) {
    for (const size_t feats : {1, 20, 200, 257, 2000}) {
      for (const size_t heads : {1, 2, 8, 12}) {
        for (const size_t width : {1, 32, 64, 65, 128}) {
          const Shape shape{latents, feats, heads * width, heads, width};
          if (limits.allows(shape)) shapes.push_back(shape);
        }
      }
    }
  }
  return shapes;
}

std::vector<Shape> shapes_sent(const SuiteOptions& options) {
  const Suite suite(options, is_fair_case);
  std::vector<Shape> shapes;
  for (size_t index = 0; index < suite.size(); ++index) {
    shapes.push_back(suite.shape_at(index));
    EXPECT_TRUE(options.limits.allows(shapes.back())) << describe(shapes.back());
  }
  return shapes;
}

Sizes sizes(const char* text) { return Sizes::parse(text, ""); }

TEST(Suite, ClassesMeetWithAndWithoutLimits) {
  for (const ShapeLimits& limits :
       {ShapeLimits{}, ShapeLimits{.head_width = sizes("64,128")},
        ShapeLimits{.latents = Sizes(32), .heads = Sizes(1, 8)}, ShapeLimits{.feats = Sizes(257)},
        ShapeLimits{Sizes(1, 100), Sizes(1, 3000), Sizes(2, 12), Sizes(32, 72)}}) {
    for (const std::uint64_t seed : {1, 2, 3}) {
      for (const auto& [contract, strength] : {std::pair(Contract{}, 2), {Contract{Dtype::kFloat16}, 3}}) {
        EXPECT_TRUE(std::ranges::includes(combinations(shapes_sent({contract, seed, {}, limits}), strength),
                                          combinations(allowed_shapes(limits), strength)));
      }
    }
  }
}

TEST(Suite, SendsTheSizesOfRealModels) {
  for (const std::uint64_t seed : {1, 2, 3}) {
    const std::vector<Shape> kernel = shapes_sent({{Dtype::kBfloat16}, seed});
    const std::vector<Shape> python = shapes_sent({{}, seed});
    for (const size_t width : {32, 40, 64, 72, 80, 96, 128, 256}) {
      EXPECT_GT(std::ranges::count(python, width, &Shape::head_width), 0);
      for (const size_t past : {0, 1}) {
        EXPECT_TRUE(std::ranges::any_of(kernel, [&](const Shape& s) {
          return s.head_width == width && s.heads > 1 && s.keys() >= 128 && s.keys() % 128 == past;
        })) << width;
      }
    }
    EXPECT_GE(std::ranges::max(kernel, {}, &Shape::inner).inner(), 1024U);
    for (const auto& shapes : {kernel, python})
      EXPECT_GT(std::ranges::max(shapes, {}, &Shape::keys).keys(), 65'536U);
  }
}

TEST(Suite, CrossesEverySizeThatIsNamed) {
  const ShapeLimits limits{sizes("1,64"), sizes("0-3, 5000"), Sizes(2, 3), sizes("8,50"), sizes("5..6")};
  for (const Contract& contract : {Contract{}, Contract{Dtype::kFloat32}}) {
    std::set<std::array<size_t, 5>> named;
    for (const Shape& s : shapes_sent({contract, 1, {}, limits})) {
      if (s.feats != 1 && s.feats != 2) named.insert({s.latents, s.feats, s.heads, s.head_width, s.width});
    }
    EXPECT_EQ(named.size(), 2U * 3 * 2 * 2 * 2);
  }
}

TEST(Suite, HasAsManyCasesAsAskedFor) {
  for (const size_t cases : {1, 2, 7, 100, 700, 2000}) {
    EXPECT_EQ(shapes_sent({{Dtype::kFloat32}, 1, cases}).size(), cases);
  }
}

/// The first `tile` keys are not rescaled when a later key is higher.
Wiring without_rescaling(const Case& c, size_t tile) {
  Wiring wiring(c);
  wiring.softmax = [=](Matrix scores) {
    for (size_t i = 0; i < scores.rows(); ++i) {
      const auto row = scores.row(i);
      const double rise = std::ranges::max(row) - std::ranges::max(row.first(tile));
      for (double& score : row.first(tile)) score += rise;
      softmax(row);
    }
    return scores;
  };
  return wiring;
}

// bfloat16 hides the most. The dearest shapes are left to the scorecard.
TEST(Suite, TheFirstCaseOfAShapeExposesALostKeyAtEitherEndAndAMissingRescale) {
  const Contract contract{Dtype::kBfloat16};
  size_t tried = 0;
  for (std::uint64_t seed = 1; seed <= 40; ++seed) {
    const Plan plan({contract, seed}, std::nullopt);
    for (size_t index = 0; index < plan.size(); ++index) {
      const Recipe recipe = plan.at(index).recipe;
      const Shape& shape = recipe.shape;
      if (recipe.family->name != "by-head" || recipe.level != 0 || work(shape) > 1e7) continue;
      const Trial trial("", recipe.make(contract.arithmetic()), contract);
      ASSERT_TRUE(trial.expected.is_fair);
      for (const Wiring& fault :
           {KeyRun{0, 1}.dropped_from(trial.arguments),
            KeyRun{shape.keys() - 1, shape.keys()}.dropped_from(trial.arguments),
            without_rescaling(trial.arguments, std::min<size_t>(64, shape.keys() - 1))}) {
        EXPECT_FALSE(trial.accepts(trial.model.predict(fault, Detail::kValues).values))
            << describe(shape) << ", seed " << seed;
      }
      ++tried;
    }
  }
  EXPECT_GT(tried, 400U);
}

TEST(Suite, CasesAreHeldByTheTypeAndFairToIt) {
  for (const Contract contract :
       {Contract{}, Contract{Dtype::kFloat32}, Contract{Dtype::kFloat16}, Contract{Dtype::kBfloat16},
        Contract{Dtype::kFloat32, false, Dtype::kTf32}}) {
    const Suite suite({contract, 3}, is_fair_case);
    for (size_t index = 0; index < 200; ++index) {
      const auto [name, family, c] = suite.at(index);
      ASSERT_EQ(rounded_to(contract.arithmetic(), c), c);
      ASSERT_TRUE(is_fair_case(c, contract)) << name << " " << traits(contract.arithmetic()).name;
    }
  }
}

TEST(Suite, RepeatsAShapeWithNewWeights) {
  const Plan plan({}, 3000);
  EXPECT_EQ(plan.at(0).recipe.make(Dtype::kFloat64).feats, plan.at(1).recipe.make(Dtype::kFloat64).feats);
  EXPECT_NE(plan.at(0).recipe.make(Dtype::kFloat64).wv, plan.at(1).recipe.make(Dtype::kFloat64).wv);
}

TEST(Sizes, RefusesWhatIsNotASize) {
  for (const char* text : {"", "a", "-1", "4-2", "1,", "1.5", "99999999999999999999"}) {
    EXPECT_THROW(sizes(text), InputError) << text;
  }
}

}  // namespace
}  // namespace resampler
