// Which shapes are sent. Kernels choose a path by several sizes at once, so the plan is a list of demands,
// each for sizes that must meet in one case, and then a few shapes that meet them all.
#include "cases/shapes.hpp"

#include <bit>

#include "cases/dimensions.hpp"
#include "cases/draw.hpp"

namespace resampler {
namespace {

using Demands = std::vector<Demand>;

/// Arbitrary, and set so that a default run takes seconds and a few gigabytes at most.
struct Budget {
  double free_work;     ///< A shape may grow to this much work to meet more demands.
  size_t most_numbers;  ///< Of a shape that the limits do not force.
};
constexpr Budget kKernelBudget{3e7, 48'000'000};
constexpr Budget kPythonBudget{8e5, 12'000'000};
/// Arbitrary: beyond these, named sizes meet in pairs, and then only come once each.
constexpr size_t kMostNamedCombinations = 100;
constexpr size_t kMostNamesToPair = 16;

/// The first of the alternatives that the limits allow.
void add_first_possible(Demands& all, const Demands& alternatives, const ShapeLimits& limits) {
  const auto found = std::ranges::find_if(
      alternatives, [&](const Demand& demand) { return demand.cheapest_shape(limits).has_value(); });
  if (found != alternatives.end()) all.push_back(*found);
}

Demand exactly(const Shape& shape) {
  return {.latents = Band::only(shape.latents),
          .feats = Band::only(shape.feats),
          .heads = Band::only(shape.heads),
          .head_width = Band::only(shape.head_width)};
}

Demands each_size_once() {
  Demands demands;
  for (const Axis& axis : axes()) {
    for (const size_t size : axis.sizes) {
      demands.emplace_back().*axis.band = Band::only(size);
      // Tile edges are counted in feats as often as in keys.
      if (axis.band == &Demand::keys) demands.push_back({.feats = Band::only(size)});
    }
  }
  return demands;
}

/// For a kernel, each has several heads with key counts on and one past a multiple of 128, and many heads.
Demands head_widths_of_models(const ShapeLimits& limits, bool is_kernel) {
  Demands demands;
  std::array<size_t, 4> multiples{512, 384, 256, 128};
  for (const size_t width : {32, 40, 64, 72, 80, 96, 128, 256}) {
    demands.push_back({.head_width = Band::only(width)});
    constexpr size_t kWidestWithManyHeads = 128;  // Arbitrary: wider ones cost seconds.
    if (is_kernel && width <= kWidestWithManyHeads)
      demands.push_back({.heads = {12}, .head_width = Band::only(width)});
    for (size_t past = 0; past <= 1 && is_kernel; ++past) {
      Demands alternatives;
      for (const Band heads : {Band{2}, Band{}}) {
        for (const size_t keys : multiples) {
          alternatives.push_back(
              {.keys = Band::only(keys + past), .heads = heads, .head_width = Band::only(width)});
        }
      }
      add_first_possible(demands, alternatives, limits);
    }
    std::rotate(multiples.begin(), multiples.begin() + 1, multiples.begin() + 3);
  }
  return demands;
}

Demands model_wide(const ShapeLimits& limits) {
  constexpr size_t kModelWidth = 1024;
  Demands alternatives;
  for (size_t width = 64; width > 0; width = width == kModelWidth ? 32
                                             : width >= 64        ? width * 2
                                                                  : width / 2) {
    alternatives.push_back({.heads = {kModelWidth / width}, .head_width = {width}});
  }
  Demands demands;
  add_first_possible(demands, alternatives, limits);
  return demands;
}

/// More keys than 16 bits count, by more than a tile.
Demands past_16_bits() {
  constexpr Band kKeys{66'051};
  return {{.keys = kKeys, .heads = {1, 1}}, {.latents = {2}, .keys = kKeys, .heads = {2}}};
}

/// A class says nothing of where inside it a kernel's threshold lies, and a fault may also need one head
/// width, or a certain remainder after the tiles. So these go far into several classes at once, and between
/// them have keys that fill their tiles (1,024), pass them by one (1,025) or by most of one (2,231), feats
/// that fill them (2,176 keys with 128 latents), and the like for latents and heads.
Demands far_corners(const ShapeLimits& limits) {
  // Latents, keys, heads and head width. Tuned to meet, for their cost, the most of 8,000 random conditions
  // such as "latents >= 65, keys >= 1,025 and keys % 64 != 0", drawn from the sizes that kernels dispatch on.
  // clang-format off
  const std::vector<std::array<size_t, 4>> corners{
      // Past every usual threshold at once.
      {133, 2049, 16, 128},
      // Many latents and keys at each head width. With few heads these are cheap.
      {256, 2231, 1, 40}, {128, 2176, 1, 64}, {151, 1025, 2, 64}, {279, 4097, 1, 72}, {279, 2048, 1, 80},
      {128, 1025, 2, 80}, {151, 2199, 1, 96}, {151, 1025, 1, 112}, {128, 1152, 1, 128}, {279, 4279, 1, 128},
      {151, 4096, 1, 132}, {279, 1025, 1, 192}, {151, 1175, 1, 256},
      // Many heads as well.
      {151, 1025, 33, 8}, {151, 1025, 13, 32}, {279, 791, 17, 40}, {151, 4279, 17, 48}, {279, 311, 9, 64},
      {256, 1280, 17, 72}, {85, 1025, 5, 77}, {151, 567, 13, 96}, {256, 311, 5, 132},
      // Less than a tile of latents, so that several heads may share one.
      {27, 1143, 13, 36},
      // Few latents, where kernels split the keys among their threads.
      {1, 2049, 2, 48}, {1, 2049, 17, 64}, {1, 2231, 13, 80}, {1, 2048, 5, 128}, {4, 16'501, 2, 64},
      {17, 66'051, 1, 8},
      // Powers of two throughout, which have paths of their own.
      {128, 1024, 4, 64}, {64, 512, 4, 128}, {128, 256, 16, 32}, {64, 1024 + 64, 8, 64}, {32, 2048 + 32, 4, 32}};
  // clang-format on
  constexpr double kMostWork = 2.5e10;  // Limits can make a corner far larger than it was meant to be.
  Demands demands;
  for (const auto& [latents, keys, heads, head_width] : corners) {
    const Shape shape = nearest_shape(limits, latents, keys, heads, head_width);
    if (work(shape) <= kMostWork) demands.push_back(exactly(shape));
  }
  return demands;
}

/// The largest named shape either fills its tiles or has a remainder, and a kernel has a path for each. So it
/// also comes with slightly fewer feats or latents, where the limits allow those.
Demands beside_the_largest(const ShapeLimits& limits) {
  constexpr size_t kTile = 128;  // A multiple of the usual tiles.
  constexpr size_t kSmallestTile = 8;
  const auto largest = [](const std::optional<Sizes>& sizes, size_t usual) {
    return sizes ? sizes->most() : usual;
  };
  Shape top{largest(limits.latents, 3), largest(limits.feats, 141), 0, largest(limits.heads, 2),
            largest(limits.head_width, 32)};
  top.latents_in_keys = !limits.block.features.has(Feature::kFeatsOnly);
  Demands demands;
  const auto add = [&](size_t fewer_latents, size_t fewer_feats) {
    if (fewer_latents >= top.latents || fewer_feats >= top.feats) return;
    demands.push_back(
        exactly({top.latents - fewer_latents, top.feats - fewer_feats, 0, top.heads, top.head_width}));
  };
  if (limits.feats) {
    add(0, top.feats % kTile);
    add(0, top.keys() % kTile);
    size_t fewer = 0;
    while ((top.feats - fewer) % kSmallestTile == 0 || (top.keys() - fewer) % kSmallestTile == 0) ++fewer;
    add(0, fewer);
  }
  if (limits.latents)
    add(top.latents % kSmallestTile == 0 ? 1 : top.latents % std::min(kTile, std::bit_floor(top.latents)), 0);
  return demands;
}

/// One size of one dimension.
struct Level {
  Band Demand::* band;
  Band sizes;
};
using Levels = std::vector<Level>;

/// For each limited dimension, the values that it lists and the ends of its ranges.
std::vector<Levels> named_levels(const ShapeLimits& limits) {
  std::vector<Levels> all;
  for (const Dimension& dimension : kDimensions) {
    if (!(limits.*dimension.limit)) continue;
    all.emplace_back();
    for (const size_t size : (limits.*dimension.limit)->ends()) {
      all.back().push_back({dimension.band, Band::only(size)});
    }
  }
  return all;
}

Demands crossed(const std::vector<Levels>& dimensions) {
  Demands demands(1);
  for (const Levels& levels : dimensions) {
    for (Demand demand : std::exchange(demands, {})) {
      for (const Level& level : levels) {
        demand.*level.band = level.sizes;
        demands.push_back(demand);
      }
    }
  }
  return demands;
}

Demands named_with_each_class(const ShapeLimits& limits) {
  Demands demands;
  for (const Levels& named : named_levels(limits)) {
    for (const Axis& axis : axes()) {
      if (named.size() > kMostNamesToPair || axis.band == named[0].band) continue;
      for (const Band band : axis.classes) demands.append_range(crossed({named, {{axis.band, band}}}));
    }
  }
  return demands;
}

Demands unnamed_demands(const SuiteOptions& options) {
  const ShapeLimits& limits = options.limits;
  const bool is_kernel = options.contract.dtype.has_value();
  Demands demands = class_combinations(strength(options.contract));
  demands.append_range(each_size_once());
  demands.append_range(head_widths_of_models(limits, is_kernel));
  demands.append_range(past_16_bits());
  demands.append_range(named_with_each_class(limits));
  if (is_kernel) demands.append_range(model_wide(limits));
  if (is_kernel) demands.append_range(far_corners(limits));
  if (is_kernel) demands.append_range(beside_the_largest(limits));
  return demands;
}

struct OpenDemand {
  Demand demand;
  Shape cheapest;
  bool is_named;
};

/// Fixes the sizes that `first` leaves free, one axis at a time, so as to meet the most other demands.
Shape most_useful_shape(const OpenDemand& first, const std::vector<OpenDemand>& open,
                        const ShapeLimits& limits, double free_work, Draw& draw) {
  constexpr double kMostGrowth = 1.25;  // Arbitrary.
  const double most_work = std::max(free_work, kMostGrowth * work(first.cheapest));
  Demand chosen = first.demand;
  for (const Axis& axis : draw.shuffled(axes())) {
    const Demand before = chosen;
    std::ptrdiff_t most_met = 0;
    for (const size_t size : draw.shuffled(axis.sizes)) {
      Demand narrowed = before;
      narrowed.*axis.band = Band::only(size);
      const auto shape = (before.*axis.band).holds(size) ? narrowed.cheapest_shape(limits) : std::nullopt;
      if (!shape || work(*shape) > most_work) continue;
      const auto met = std::ranges::count_if(
          open, [&](const OpenDemand& other) { return other.demand.is_met_by(*shape); });
      if (met <= most_met) continue;
      most_met = met;
      chosen = narrowed;
    }
  }
  return *chosen.cheapest_shape(limits);
}

}  // namespace

Shape nearest_shape(const ShapeLimits& limits, size_t latents, size_t keys, size_t heads, size_t head_width) {
  Shape shape{latents, keys, 0, heads, head_width};
  shape.latents_in_keys = !limits.block.features.has(Feature::kFeatsOnly);
  if (shape.latents_in_keys) shape.feats -= latents;
  for (const Dimension& dimension : kDimensions) {
    if (dimension.size == &Shape::width) shape.width = shape.inner();
    shape.*dimension.size = dimension.allowed(limits, shape.*dimension.size);
  }
  return shape.inner() <= kMaxWidth ? shape : limits.smallest();
}

std::vector<Demand> named_combinations(const ShapeLimits& limits) {
  const std::vector<Levels> named = named_levels(limits);
  double combinations = 1;
  for (const Levels& levels : named) combinations *= real(levels.size());
  if (named.empty()) return {};
  if (combinations <= kMostNamedCombinations) return crossed(named);
  Demands demands;
  for (size_t i = 0; i < named.size(); ++i) {
    demands.append_range(crossed({named[i]}));
    for (size_t j = 0; j < i; ++j) {
      if (std::max(named[i].size(), named[j].size()) > kMostNamesToPair) continue;
      demands.append_range(crossed({named[i], named[j]}));
    }
  }
  return demands;
}

std::vector<PlannedShape> plan_shapes(const SuiteOptions& options) {
  const Budget budget = options.contract.dtype ? kKernelBudget : kPythonBudget;
  const size_t forced_numbers = 2 * options.limits.smallest().numbers();
  std::vector<OpenDemand> open;
  const auto add = [&](const Demands& demands, bool is_named, size_t most_numbers) {
    for (const Demand& demand : demands) {
      const auto shape = demand.cheapest_shape(options.limits);
      if (shape && shape->numbers() <= std::max(most_numbers, forced_numbers)) {
        open.push_back({demand, *shape, is_named});
      }
    }
  };
  add(named_combinations(options.limits), true, kMostNamedNumbers);
  add(unnamed_demands(options), false, budget.most_numbers);
  // The dearest first, since a large shape meets many cheap demands on the way.
  std::ranges::stable_sort(open, std::greater(), [](const OpenDemand& d) { return work(d.cheapest); });

  Draw draw(options.seed, Draw::kShapes);
  std::vector<PlannedShape> shapes;
  while (!open.empty()) {
    PlannedShape next{most_useful_shape(open.front(), open, options.limits, budget.free_work, draw), false};
    std::erase_if(open, [&](const OpenDemand& d) {
      const bool met = d.demand.is_met_by(next.shape);
      next.is_named |= met && d.is_named;
      return met;
    });
    shapes.push_back(next);
  }
  return shapes;
}

}  // namespace resampler
