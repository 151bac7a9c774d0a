#include <rapidcheck.h>

#include <cmath>

#include "cases/families.hpp"
#include "cases/shrink.hpp"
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
  const size_t last = c.latents.cols() - 1;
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

rc::Gen<Recipe> arbitrary_recipe() {
  const auto family = rc::gen::map(rc::gen::inRange<size_t>(0, all_families().size()),
                                   [](size_t index) { return &all_families()[index]; });
  const auto seed = rc::gen::arbitrary<std::uint64_t>();
  return rc::gen::construct<Recipe>(arbitrary_shape(), family, rc::gen::inRange<size_t>(0, 60), seed, seed,
                                    seed);
}

LabelledCase make_case(const Recipe& recipe, Dtype dtype, const Twist& twist) {
  LabelledCase labelled{recipe.make(dtype), recipe.family->name, twist.name};
  Draw draw(recipe.detail_seed, Draw::kTwists);
  twist.apply(labelled.arguments, draw);
  return labelled;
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

rc::Gen<LabelledCase> arbitrary_labelled_case() {
  const auto dtype = rc::gen::weightedElement<Dtype>({{3, Dtype::kFloat64}, {1, Dtype::kBfloat16}});
  const auto twist = rc::gen::oneOf(rc::gen::just(kNoTwist), rc::gen::elementOf(kTwists));
  // Shrinking a recipe would draw all the values anew, so the case itself is shrunk.
  const auto whole = rc::gen::resize(
      rc::kNominalSize, rc::gen::noShrink(rc::gen::apply(make_case, arbitrary_recipe(), dtype, twist)));
  return rc::gen::shrink(whole, [](const LabelledCase& parent) {
    return rc::seq::map(simpler_cases(parent.arguments, quick_limits(), Dtype::kFloat64),
                        [family = parent.family, twist = parent.twist](Case simpler) {
                          return LabelledCase{std::move(simpler), family, twist};
                        });
  });
}

rc::Gen<Case> arbitrary_case() {
  return rc::gen::map(arbitrary_labelled_case(),
                      [](LabelledCase labelled) { return std::move(labelled.arguments); });
}

// Driven by hand: rc::check swallows exceptions, cannot bound shrinking, and obeys a stray RC_PARAMS.
std::optional<FuzzFailure> find_failure(std::uint64_t seed, size_t cases,
                                        const std::function<std::string(const Case&, size_t)>& property,
                                        Distribution* distribution) {
  const rc::Gen<LabelledCase> generator = arbitrary_labelled_case();
  rc::Random random(seed);
  for (size_t index = 0; index < cases; ++index) {
    checkpoint({"cases", index, cases});
    const LabelledCase candidate = generator(rc::Random(random.next())).value();
    if (distribution != nullptr) {
      for (const auto& [aspect, label] : labels_of(candidate)) ++(*distribution)[aspect][label];
    }
    if (property(candidate.arguments, index).empty()) continue;
    const Case smallest = minimise(
        shrinkable(candidate.arguments, quick_limits(), Dtype::kFloat64),
        [&](const Case& c) { return !property(c, index).empty(); },
        std::chrono::steady_clock::now() + std::chrono::seconds(20));
    return FuzzFailure{index, smallest, property(smallest, index)};
  }
  return std::nullopt;
}

}  // namespace resampler
