#include "cases/demand.hpp"

#include <fmt/ranges.h>

#include <bit>

#include "resampler/fast.hpp"

namespace resampler {
namespace {

/// Arbitrary: the columns that the value families need to steer the scores and leave some at random.
constexpr size_t kRoomyHeadWidth = 4;
constexpr size_t kRoomyWidth = 16;
/// Arbitrary: where the feats are limited, latents make up the keys, but no more than this unless named.
constexpr size_t kMostUnnamedLatents = 260;

/// The allowed size in the band that is at least `wanted`, or else the largest one below.
std::optional<size_t> pick(const std::optional<Sizes>& limit, Band band, size_t wanted = 0) {
  const Sizes sizes = limit.value_or(Sizes(1, SIZE_MAX));
  const auto above = sizes.at_least(std::max(band.least, std::min(wanted, band.most)));
  if (above && band.holds(*above)) return above;
  const auto below = sizes.at_most(band.most);
  return below && band.holds(*below) ? below : std::nullopt;
}

/// What is left of a band of keys for one of their two parts, when the other has `other`.
Band remainder(Band keys, size_t other, Band own) {
  return {std::max(own.least, keys.least - std::min(keys.least, other)),
          std::min(own.most, keys.most - std::min(keys.most, other))};
}

}  // namespace

bool Demand::is_met_by(const Shape& shape) const {
  return latents.holds(shape.latents) && feats.holds(shape.feats) && keys.holds(shape.keys()) &&
         heads.holds(shape.heads) && head_width.holds(shape.head_width) && width.holds(shape.width);
}

std::optional<Shape> Demand::cheapest_shape(const ShapeLimits& limits) const {
  auto m = pick(limits.latents, latents);
  if (!m) return std::nullopt;
  const bool latents_in_keys = !limits.block.features.has(Feature::kFeatsOnly);
  auto n = pick(limits.feats, remainder(keys, latents_in_keys ? *m : 0, feats), 1);
  if (!n && !latents_in_keys) return std::nullopt;
  if (!n) {
    n = pick(limits.feats, {feats.least, remainder(keys, *m, feats).most}, SIZE_MAX);
    if (!n) return std::nullopt;
    m = pick(limits.latents.value_or(Sizes(1, kMostUnnamedLatents)), remainder(keys, *n, latents));
  }
  const auto h = pick(limits.heads, heads);
  const auto w = pick(limits.head_width, head_width,
                      limits.block.features.has_norm() ? kRoomyUnderANorm : kRoomyHeadWidth);
  if (!m || !h || !w || *h * *w > kMaxWidth) return std::nullopt;
  const auto d = limits.width ? pick(limits.width, width, std::max(*h * *w, kRoomyWidth)) : *h * *w;
  if (!d) return std::nullopt;
  Shape shape{*m, *n, *d, *h, *w};
  shape.latents_in_keys = latents_in_keys;
  return is_met_by(shape) ? std::optional(shape) : std::nullopt;
}

std::string Demand::text() const {
  std::vector<std::string> parts;
  for (const auto& [band, pattern] : {std::pair(latents, "latents {}"),
                                      {feats, "feats {}"},
                                      {keys, "keys {}"},
                                      {heads, "heads {}"},
                                      {head_width, "head width {}"},
                                      {width, "d {}"}}) {
    if (band.is_any()) continue;
    parts.push_back(fmt::format(fmt::runtime(pattern), band.least == band.most ? std::to_string(band.most)
                                                       : band.most == SIZE_MAX
                                                           ? fmt::format("{} and up", band.least)
                                                           : fmt::format("{}-{}", band.least, band.most)));
  }
  return fmt::format("{}", fmt::join(parts, " x "));
}

const std::vector<Axis>& axes() {
  static const std::vector<Axis> all{
      {&Demand::latents, {{1, 1}, {2, 16}, {17, 64}, {65}}, {1, 3, 8, 9, 16, 17, 32, 33, 64, 65, 130, 257}},
      {&Demand::keys,
       {{1, 16}, {17, 128}, {129, 1024}, {1025}},
       {7, 15, 16, 17, 31, 33, 63, 64, 65, 100, 127, 128, 129, 255, 257, 300, 513, 777, 1025, 2049, 4099}},
      {&Demand::heads, {{1, 1}, {2, 11}, {12}}, {1, 2, 3, 4, 7, 8, 12, 16, 17, 33, 65}},
      {&Demand::head_width, {{1, 31}, {32, 64}, {65}}, {4, 7, 8, 16, 17, 32, 33, 48, 64, 65, 72, 129, 257}}};
  return all;
}

std::vector<Demand> class_combinations(size_t strength) {
  std::vector<Demand> all;
  for (unsigned chosen = 0; chosen < 1U << axes().size(); ++chosen) {
    if (std::cmp_not_equal(std::popcount(chosen), strength)) continue;
    std::vector<Demand> demands(1);
    for (size_t i = 0; i < axes().size(); ++i) {
      if ((chosen >> i & 1) == 0) continue;
      for (Demand demand : std::exchange(demands, {})) {
        for (const Band band : axes()[i].classes) {
          demand.*axes()[i].band = band;
          demands.push_back(demand);
        }
      }
    }
    all.append_range(demands);
  }
  return all;
}

double work(const Shape& shape) {
  constexpr double kCostOfANumber = 32;  // Tuned on the pure-Python example: handling an input or a score.
  return multiply_adds(shape, Order::kDirect) +
         kCostOfANumber * real(shape.numbers() + shape.heads * shape.rows() * shape.keys());
}

}  // namespace resampler
