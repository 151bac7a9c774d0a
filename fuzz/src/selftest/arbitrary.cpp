#include <rapidcheck/Random.h>

#include <cmath>

#include "cases/draw.hpp"
#include "resampler/execution.hpp"
#include "resampler/generator.hpp"
#include "resampler/properties.hpp"
#include "resampler/proven.hpp"
#include "resampler/shrink.hpp"

namespace resampler {
namespace {

double power_of_ten(Draw& draw, size_t least, size_t most) {
  return std::pow(10.0, static_cast<double>(draw.between(least, most)));
}

/// Two huge columns of the feats that the weights cancel.
void cancel(Case& c, Draw& draw) {
  const size_t last = c.latents.cols() - 1;
  if (last == 0) return;
  const double size = power_of_ten(draw, 3, 40);
  for (size_t row = 0; row < c.feats.rows(); ++row) c.feats(row, last) = -(c.feats(row, 0) *= size);
  for (Matrix* weight : {&c.wk, &c.wv}) std::ranges::copy(weight->row(0), weight->row(last).begin());
}

void enlarge_scores(Case& c, Draw& draw) {
  scale(c.wq, power_of_ten(draw, 1, draw.one_in(4) ? 200 : 12));
  scale(c.wk, power_of_ten(draw, 0, draw.one_in(4) ? 200 : 4));
}

void underflow(Case& c, Draw& draw) {
  const bool values = draw.one_in(2);
  scale(values ? c.wv : c.wk, 1e-20 / power_of_ten(draw, 270, 300));
  scale(values ? c.wo : c.wq, power_of_ten(draw, 280, 295));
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

ShapeLimits quick_limits() {
  return {Sizes(1, 20), Sizes(0, 400), Sizes(1, 8), Sizes(1, 140), Sizes(1, 140)};
}

Case make_case(std::uint64_t seed) {
  constexpr double kMostWork = 12'000;
  Draw draw(seed, 0);
  ShapeLimits limits = quick_limits();
  if (draw.one_in(2)) limits.width.reset();
  const Generator generator(seed, draw.one_in(4) ? Dtype::kBfloat16 : Dtype::kFloat64, limits);
  size_t index = draw.between(0, 999);
  while (multiply_adds(generator.shape_at(index), Order::kDirect) > kMostWork) ++index;
  Case c = generator.at(index).arguments;
  if (draw.one_in(2)) {
    draw.pick({cancel, enlarge_scores, underflow, tune_to_boundary, perch_on_boundary})(c, draw);
  }
  return c;
}

}  // namespace

rc::Gen<Case> arbitrary_case() {
  return [](const rc::Random& random, int /*size*/) {
    return shrinkable(make_case(rc::Random(random).next()), quick_limits(), Dtype::kFloat64);
  };
}

// Driven by hand: rc::check swallows exceptions, cannot bound shrinking, and obeys a stray RC_PARAMS.
std::optional<FuzzFailure> find_failure(std::uint64_t seed, size_t cases,
                                        const std::function<std::string(const Case&, size_t)>& property) {
  const rc::Gen<Case> generator = arbitrary_case();
  rc::Random random(seed);
  for (size_t index = 0; index < cases; ++index) {
    checkpoint({"cases", index, cases});
    const rc::Shrinkable<Case> candidate = generator(rc::Random(random.next()));
    if (property(candidate.value(), index).empty()) continue;
    const Case smallest = minimise(
        candidate, [&](const Case& c) { return !property(c, index).empty(); },
        std::chrono::steady_clock::now() + std::chrono::seconds(20));
    return FuzzFailure{index, smallest, property(smallest, index)};
  }
  return std::nullopt;
}

}  // namespace resampler
