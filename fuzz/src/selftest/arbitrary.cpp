#include <rapidcheck.h>

#include <cmath>

#include "cases/block.hpp"
#include "cases/shrink.hpp"
#include "cases/suite.hpp"
#include "resampler/case_file.hpp"
#include "resampler/execution.hpp"
#include "resampler/properties.hpp"
#include "resampler/proven.hpp"

namespace resampler {
namespace {

double power_of_ten(Draw& draw, size_t least, size_t most) {
  return std::pow(10.0, static_cast<double>(draw.between(least, most)));
}

/// Two huge columns of the feats that the weights cancel.
void cancel(Case& c, Draw& draw) {
  const size_t last = c.feats.cols() - 1;
  if (last == 0) return;
  const double size = power_of_ten(draw, 3, draw.one_in(8) ? 40 : 9);
  for (size_t row = 0; row < c.feats.rows(); ++row) c.feats(row, last) = -(c.feats(row, 0) *= size);
  for (Matrix* weight : {&c.wk, &c.wv}) std::ranges::copy(weight->row(0), weight->row(last).begin());
}

void enlarge_scores(Case& c, Draw& draw) {
  scale(c.wq, power_of_ten(draw, 1, draw.one_in(8) ? 200 : 8));
  scale(c.wk, power_of_ten(draw, 0, draw.one_in(8) ? 200 : 2));
}

void underflow(Case& c, Draw& draw) {
  const bool values = draw.one_in(2);
  scale(values ? c.wv : c.wk, 1e-20 / power_of_ten(draw, 270, 300));
  scale(values ? c.wo : c.wq, (draw.one_in(8) ? power_of_ten(draw, 280, 295) : power_of_ten(draw, 30, 60)));
}

/// Tunes two entries of Wo, one after the other, until output[0][0] is 1e-5 to 1e-30 from a boundary.
void tune_to_boundary(Case& c, Draw& draw) {
  const auto first_output = [&] { return enclose(c, Precision::kDoubleDouble)(0, 0); };
  const double odd =
      2 * std::round(first_output().hi * 16) + 1;  // odd / 32 is a boundary that a double holds.
  const double distance = draw.pick({-1.0, 1.0}) / power_of_ten(draw, 5, 30);
  const size_t knobs = std::min<size_t>(2, c.wo.rows());
  for (size_t k = 0; k < knobs; ++k) c.wo(k, 0) = 0;
  for (size_t k = 0; k < knobs; ++k) {
    const Interval before = first_output();
    c.wo(k, 0) = 1;
    const double step = ((odd / 32 - before.hi) - before.lo + distance) / (first_output().hi - before.hi);
    c.wo(k, 0) = std::abs(step) < 1e3 ? step : 0;
  }
}

/// Latents exactly on a boundary, which attention of size 1e-5 to 1e-45 moves them off.
void perch_on_boundary(Case& c, Draw& draw) {
  for (size_t row = 0; row < c.latents.rows(); ++row) {
    c.latents(row, 0) = (2 * std::round(c.latents(row, 0) * 16) + 1) / 32;
  }
  scale(c.wo, 1 / power_of_ten(draw, 5, 45));
}

/// What makes a case hard for an engine, whatever its family.
struct Twist {
  std::string_view name;
  void (*apply)(Case&, Draw&);
};

constexpr Twist kNoTwist{"none", [](Case&, Draw&) {}};
constexpr std::array<Twist, 5> kTwists{{{"cancellation", cancel},
                                        {"enormous scores", enlarge_scores},
                                        {"underflow", underflow},
                                        {"beside a boundary", tune_to_boundary},
                                        {"latents on a boundary", perch_on_boundary}}};

const ShapeLimits& quick_limits() {
  static const ShapeLimits limits{Sizes(1, 20), Sizes(0, 400), Sizes(1, 8), Sizes(1, 140), Sizes(1, 140)};
  return limits;
}

/// Mostly small, and now and then anywhere in the limits.
rc::Gen<size_t> arbitrary_size(const Sizes& sizes, size_t usual_most) {
  return rc::gen::weightedOneOf<size_t>({{3, rc::gen::inRange(sizes.least(), usual_most + 1)},
                                         {1, rc::gen::inRange(sizes.least(), sizes.most() + 1)}});
}

rc::Gen<Recipe> arbitrary_recipe(const BlockChoice& block) {
  const auto families = all_families(block.features);
  const auto family = rc::gen::map(rc::gen::inRange<size_t>(0, families.size()),
                                   [=](size_t index) { return &families[index]; });
  const auto seed = rc::gen::arbitrary<std::uint64_t>();
  return rc::gen::construct<Recipe>(arbitrary_shape(), family, rc::gen::inRange<size_t>(0, 60), seed, seed,
                                    seed, rc::gen::just(block));
}

/// Each feature is in three blocks of eight.
rc::Gen<BlockChoice> arbitrary_block() {
  const auto bits = rc::gen::inRange(0U, 1U << kFeatureNames.size());
  const auto eps = rc::gen::weightedElement<double>({{4, kDefaultEps}, {1, 1e-12}, {1, 1e-40}, {1, 3}});
  const auto scale =
      rc::gen::weightedElement<std::optional<double>>({{4, std::nullopt}, {1, -0.3}, {1, 0}, {1, 1e9}});
  return rc::gen::apply(
      [](unsigned a, unsigned b, unsigned c, double eps, std::optional<double> scale) {
        Features features{a & (b | c)};
        features.add(Feature::kFeatsOnly, features.has(Feature::kFeatsWidth));
        return BlockChoice{features, features.has(Feature::kScale) ? scale : std::nullopt, eps};
      },
      bits, bits, bits, eps, scale);
}

/// What `check` never sends, but users do: some tensors of a feature without the others, and latents or a
/// mask that serve a whole batch.
void thin_out(Case& c, Draw& draw) {
  if (draw.one_in(2)) return;
  for (size_t index = 0; index < kTensorCount; ++index) {
    const auto& kind = kTensors[index];
    if (const size_t items = c.items_of(index); items > 0 && kind.member != &Case::feats && draw.one_in(2)) {
      c.tensor(index) = take_rows(c.tensor(index), index_range(0, c.tensor(index).rows() / items));
      c.spec.batch.*kind.items = draw.between(0, 1);
    }
    const bool is_orphan = kind.role == Role::kNormBias && !c.has(index - 1);
    if (is_orphan || (kind.feature && kind.role != Role::kMask && draw.one_in(3))) c.tensor(index) = {};
  }
}

LabelledCase make_case(Recipe recipe, Dtype dtype, const Twist& twist) {
  Draw draw(recipe.detail_seed, Draw::kTwists);
  ShapeLimits limits = quick_limits();
  limits.block = recipe.block;
  if (recipe.block.features.has(Feature::kFeatsOnly))
    recipe.shape.feats = std::max<size_t>(recipe.shape.feats, 1);
  recipe.shape = with_block_sizes(recipe.shape, limits, 3, draw);
  LabelledCase labelled{recipe.make(dtype), recipe.family->name, twist.name};
  if (!recipe.block.features.empty()) thin_out(labelled.arguments, draw);
  twist.apply(labelled.arguments, draw);
  return labelled;
}

rc::Gen<LabelledCase> cases_of(const rc::Gen<Recipe>& recipes) {
  const auto dtype = rc::gen::weightedElement<Dtype>({{3, Dtype::kFloat64}, {1, Dtype::kBfloat16}});
  const auto twist = rc::gen::oneOf(rc::gen::just(kNoTwist), rc::gen::elementOf(kTwists));
  // Shrinking a recipe would draw all the values anew, so the case itself is shrunk.
  const auto whole =
      rc::gen::resize(rc::kNominalSize, rc::gen::noShrink(rc::gen::apply(make_case, recipes, dtype, twist)));
  return rc::gen::shrink(whole, [](const LabelledCase& parent) {
    return rc::seq::map(
        simpler_cases(parent.arguments, admitting(quick_limits(), parent.arguments.shape()), Dtype::kFloat64),
        [family = parent.family, twist = parent.twist](Case simpler) {
          return LabelledCase{std::move(simpler), family, twist};
        });
  });
}

}  // namespace

void showValue(const LabelledCase& labelled, std::ostream& out) { out << format_case(labelled.arguments); }

rc::Gen<Shape> arbitrary_shape() {
  constexpr double kMostWork = 12'000;  // Arbitrary: a few milliseconds of the reference.
  const ShapeLimits& limits = quick_limits();
  const auto any = rc::gen::construct<Shape>(
      arbitrary_size(*limits.latents, 5), arbitrary_size(*limits.feats, 9), arbitrary_size(*limits.width, 9),
      arbitrary_size(*limits.heads, 5), arbitrary_size(*limits.head_width, 5));
  const auto square = rc::gen::map(any, [](Shape shape) {
    shape.width = shape.inner();
    return shape;
  });
  // inRange grows with RapidCheck's size, so the full ranges need the nominal one.
  return rc::gen::suchThat(
      rc::gen::resize(rc::kNominalSize, rc::gen::oneOf(any, square)),
      [](const Shape& shape) { return multiply_adds(shape, Order::kDirect) <= kMostWork; });
}

rc::Gen<LabelledCase> arbitrary_labelled_case() { return cases_of(arbitrary_recipe({})); }

rc::Gen<LabelledCase> arbitrary_case_with_options() {
  return cases_of(rc::gen::mapcat(arbitrary_block(), arbitrary_recipe));
}

rc::Gen<Case> arbitrary_case() {
  return rc::gen::map(arbitrary_labelled_case(),
                      [](LabelledCase labelled) { return std::move(labelled.arguments); });
}

// Driven by hand: rc::check swallows exceptions, cannot bound shrinking, and obeys a stray RC_PARAMS.
std::optional<FuzzFailure> find_failure(std::uint64_t seed, size_t cases,
                                        const std::function<std::string(const Case&, size_t)>& property,
                                        Distribution* distribution, const rc::Gen<LabelledCase>& generator) {
  rc::Random random(seed);
  for (size_t index = 0; index < cases; ++index) {
    checkpoint({"cases", index, cases});
    const LabelledCase candidate = generator(rc::Random(random.next())).value();
    if (distribution != nullptr) {
      for (const auto& [aspect, label] : labels_of(candidate)) ++(*distribution)[aspect][label];
    }
    if (property(candidate.arguments, index).empty()) continue;
    const Case smallest = minimise(
        shrinkable(candidate.arguments, admitting(quick_limits(), candidate.arguments.shape()),
                   Dtype::kFloat64),
        [&](const Case& c) { return !property(c, index).empty(); },
        std::chrono::steady_clock::now() + std::chrono::seconds(20));
    return FuzzFailure{index, smallest, property(smallest, index)};
  }
  return std::nullopt;
}

}  // namespace resampler
