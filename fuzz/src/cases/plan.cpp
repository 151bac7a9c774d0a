#include "cases/plan.hpp"

#include "cases/block.hpp"
#include "cases/dimensions.hpp"
#include "cases/dressing.hpp"
#include "cases/shapes.hpp"

namespace resampler {
namespace {

// These budgets are arbitrary. They keep a default run to seconds: in NumPy with a dtype, and in pure Python
// without one. Work is in multiply-adds.

/// With a dtype, a shape gets a second case if it is named, the dearest of all, or under this.
constexpr double kMostWorkForASecondCase = 3e8;
/// A shape gets more cases while they stay under this.
double work_for_each_shape(const Contract& contract) { return contract.dtype ? 1.5e8 : 2.5e6; }
double work_for_each_repeat(const Contract& contract) { return contract.dtype ? 3e9 : 6e7; }
constexpr double kMostWorkForABatch = 3e8;  // Of one item.
constexpr double kMostCheapWork = 3e6;
constexpr double kMostEssentialWork = 1.5e8;
constexpr size_t kFewestSmallCases = 20;  // Still meets every family of the plain block.
constexpr size_t kMostSmallCases = 300;
constexpr size_t kNumbersInSmallCases = 10'000'000;
constexpr size_t kMostNumbersInASmallCase = 70'000;
/// Small case 1 of every 10 has the shape of case 0, and its inputs or its weights, for a cache to show.
constexpr size_t kTwinPeriod = 10;

/// The values that each planned shape gets. The first case exposes a lost key at either end and a missing
/// rescale, so one is enough to call a shape covered. The second watches every key in every head.
std::vector<Recipe> recipes_for(const Shape& shape) {
  std::vector<Recipe> recipes{
      {shape, &family_named("by-head")}, {shape, &family_named("one-hot")}, {shape, &family_named("plain")}};
  for (size_t level = 1; level < levels_by_head(shape); ++level) {
    recipes.push_back({shape, &family_named("by-head"), level});
  }
  return recipes;
}

/// The shapes with the sizes that only the block has. A named shape comes with every combination that the
/// limits name, and the others with one each.
std::vector<PlannedShape> with_block(std::vector<PlannedShape> shapes, const SuiteOptions& options) {
  const ShapeLimits& limits = options.limits;
  if (limits.block.features.empty()) return shapes;
  // A shape that is too narrow to steer through the norms covers its classes only with a wider twin.
  for (const auto& [shape, is_named] : std::vector(shapes)) {
    if (is_roomy(shape, limits.block.features)) continue;
    const Shape twin = nearest_shape(limits, shape.latents, shape.keys(), shape.heads, kRoomyUnderANorm);
    if (twin.head_width > shape.head_width) shapes.push_back({twin, false});
  }
  Draw draw(options.seed, Draw::kBlockSizes);
  const std::vector<ShapeLimits> combinations = named_block_sizes(limits);
  const double most_work =
      work(std::ranges::max(shapes, {}, [](const PlannedShape& p) { return work(p.shape); }).shape);
  const double batch_work =
      options.contract.dtype ? kMostWorkForABatch : work_for_each_shape(options.contract);
  std::vector<PlannedShape> all;
  size_t turn = 0;
  for (const auto& [shape, is_named] : shapes) {
    const size_t most_items = work(shape) <= kMostCheapWork / 10      ? 5
                              : is_named || work(shape) <= batch_work ? 2
                                                                      : 1;
    for (const ShapeLimits& pinned : is_named
                                         ? std::span(combinations)
                                         : std::span(combinations).subspan(turn++ % combinations.size(), 1)) {
      const Shape sized = with_block_sizes(shape, pinned, most_items, draw);
      const bool is_affordable = is_named
                                     ? sized.numbers() <= std::max(kMostNamedNumbers, 2 * shape.numbers())
                                     : work(sized) <= 2 * most_work;
      if (limits.allows(sized) && is_affordable) all.push_back({sized, is_named});
    }
  }
  for (const size_t items : {17, 67, 515}) {  // Past the usual tiles, on a small shape.
    Shape many = with_block_sizes(nearest_shape(limits, 2, 7, 2, 4), limits, 1, draw);
    many.batch = items;
    if (limits.allows(many) && work(many) <= kMostWorkForABatch) all.push_back({many, false});
  }
  return all;
}

/// Each shape's first case comes before any shape's second, and the named shapes before the others.
std::vector<Step> steps_by_importance(const SuiteOptions& options, Draw& draw) {
  std::vector<PlannedShape> shapes = draw.shuffled(with_block(plan_shapes(options), options));
  std::ranges::stable_partition(shapes, &PlannedShape::is_named);
  std::vector<std::pair<size_t, Step>> ranked;
  double most_work = 0;
  for (const PlannedShape& planned : shapes) most_work = std::max(most_work, work(planned.shape));
  for (const auto& [shape, is_named] : shapes) {
    const bool gets_two = options.contract.dtype &&
                          (is_named || work(shape) == most_work || work(shape) <= kMostWorkForASecondCase);
    size_t rank = 0;
    for (Recipe recipe : recipes_for(shape)) {
      if (rank >= (gets_two ? 2 : 1) && real(rank + 1) * work(shape) > work_for_each_shape(options.contract))
        break;
      recipe.input_seed = recipe.weight_seed = recipe.detail_seed = draw.seed();
      recipe.block = options.limits.block;
      ranked.push_back({rank++, {recipe, is_named || work(shape) <= kMostEssentialWork}});
    }
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<size_t, Step>::first);
  return collect(ranked, &std::pair<size_t, Step>::second);
}

double work_of(const Step& step) { return work(step.recipe.shape); }

/// A short run takes the most important steps that fit its share of the work.
void shorten(std::vector<Step>& steps, size_t count, double share) {
  double all_work = 0;
  for (const Step& step : steps) all_work += work_of(step);
  constexpr double kMostOfTheShare = 1.0 / 8;  // Arbitrary: for one case.
  std::erase_if(steps, [&](const Step& step) {
    return !step.is_essential && work_of(step) > all_work * share * kMostOfTheShare;
  });
  steps.resize(std::min(steps.size(), count));
}

/// A small allowed size; if the limits allow none, mostly the least.
size_t small_size(const Dimension& dimension, const ShapeLimits& limits, Draw& draw) {
  const bool is_grouped =
      dimension.size == &Shape::heads && limits.block.features.has(Feature::kGroupedHeads);
  const size_t most =
      dimension.size == &Shape::feats || dimension.size == &Shape::width || is_grouped ? 9 : 5;
  const auto& sizes = limits.*dimension.limit;
  if (sizes && sizes->least() > most) {
    return sizes->nearest(draw.one_in(2) ? draw.pick(sizes->ends()) : sizes->least() + draw.between(0, most));
  }
  return dimension.allowed(limits, draw.between(sizes ? sizes->least() : 1, most));
}

}  // namespace

Plan::Plan(const SuiteOptions& options, std::optional<size_t> count)
    : options_(options), smallest_(options.limits.smallest()) {
  Draw draw(options.seed, Draw::kOrder);
  std::vector<Step> steps = steps_by_importance(options, draw);
  const size_t usual =
      steps.size() + std::clamp(kNumbersInSmallCases / smallest_.numbers(),
                                kFewestSmallCases + 2 * (all_families(options.limits.block.features).size() -
                                                         all_families().size()),
                                kMostSmallCases);
  size_ = count.value_or(usual);
  share_ = std::min(1.0, real(size_) / real(usual));
  if (size_ < usual)
    shorten(steps, std::max(size_ / 2, size_ - std::min(size_, usual - steps.size())), share_);
  for (const Step& step : draw.shuffled(steps))
    (work_of(step) <= kMostCheapWork ? cheap_ : dear_).push_back(step);
  std::ranges::stable_sort(dear_, {}, work_of);
}

Step Plan::at(size_t index) const {
  const size_t before_dear = size_ - dear_.size();
  if (index >= before_dear) return dear_[index - before_dear];
  // The cheap steps are spread evenly among the small cases.
  const size_t cheap_before = index * cheap_.size() / before_dear;
  if ((index + 1) * cheap_.size() / before_dear > cheap_before) return cheap_[cheap_before];
  return {small_case(index - cheap_before)};
}

Recipe Plan::small_case(size_t turn) const {
  const size_t step = turn - (turn + kTwinPeriod - 1) / kTwinPeriod;  // Twins share it.
  Draw draw(options_.seed, Draw::kSmallCases + step);
  const auto families = all_families(options_.limits.block.features);
  Recipe recipe{smallest_, &families[step % families.size()], step / families.size()};
  recipe.block = options_.limits.block;
  recipe.input_seed = recipe.weight_seed = recipe.detail_seed = draw.seed();
  if (turn % kTwinPeriod == 1) ++(turn / kTwinPeriod % 3 == 1 ? recipe.input_seed : recipe.weight_seed);

  const size_t most_numbers = std::max(kMostNumbersInASmallCase, 4 * smallest_.numbers());
  constexpr size_t kAttempts = 16;
  for (size_t attempt = 0; attempt < kAttempts; ++attempt) {
    Shape shape;
    for (const Dimension& dimension : kDimensions) {
      shape.*dimension.size = small_size(dimension, options_.limits, draw);
    }
    if (!options_.limits.width) shape.width = shape.inner();
    if (shape.inner() > kMaxWidth) continue;
    shape = with_block_sizes(shape, options_.limits, smallest_.numbers() > kMostNumbersInASmallCase ? 2 : 4,
                             draw);
    if (shape.numbers() > most_numbers || !options_.limits.allows(shape)) continue;
    recipe.shape = shape;
    if (has_room(*recipe.family, shape, recipe.block.features)) break;
  }
  return recipe;
}

std::vector<Repeat> Plan::repeats() const {
  // Latents, keys, heads, head width and times: several tiles of keys, then of latents, then wide heads too.
  // The times are arbitrary; with them, a fault of one call in 100 is missed in one run of 5,000.
  using Wanted = std::vector<std::array<size_t, 5>>;
  const Wanted wanted = options_.contract.dtype
                            ? Wanted{{4, 300, 2, 8, 700}, {70, 300, 2, 32, 130}, {17, 300, 2, 64, 40}}
                            : Wanted{{2, 300, 2, 2, 600}};
  Draw draw(options_.seed, Draw::kRepeats);
  std::vector<Repeat> repeats;
  for (const auto& [latents, keys, heads, head_width, times] : wanted) {
    const Shape shape = with_block_sizes(nearest_shape(options_.limits, latents, keys, heads, head_width),
                                         options_.limits, 2, draw);
    const double affordable = std::min(real(times), work_for_each_repeat(options_.contract) / work(shape));
    const std::uint64_t seed = draw.seed();
    const Repeat repeat{{shape, &family_named("one-hot"), 0, seed, seed, seed, options_.limits.block},
                        static_cast<size_t>(affordable * share_)};
    if (repeat.times > 1 && options_.limits.allows(shape)) repeats.push_back(repeat);
  }
  return repeats;
}

}  // namespace resampler
