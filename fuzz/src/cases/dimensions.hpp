#pragma once

#include "cases/demand.hpp"

namespace resampler {

struct Dimension {
  std::string_view name, option;
  size_t Shape::* size;
  std::optional<Sizes> ShapeLimits::* limit;
  Band Demand::* band;

  /// The allowed size nearest to `wanted`.
  size_t allowed(const ShapeLimits& limits, size_t wanted) const {
    return (limits.*limit).value_or(Sizes(1, SIZE_MAX)).nearest(wanted);
  }
};

inline constexpr std::array<Dimension, 5> kDimensions{
    {{"latents", "--n-latents", &Shape::latents, &ShapeLimits::latents, &Demand::latents},
     {"feats", "--n-feats", &Shape::feats, &ShapeLimits::feats, &Demand::feats},
     {"heads", "--heads", &Shape::heads, &ShapeLimits::heads, &Demand::heads},
     {"head width", "--head-width", &Shape::head_width, &ShapeLimits::head_width, &Demand::head_width},
     {"d", "--width", &Shape::width, &ShapeLimits::width, &Demand::width}}};

/// A size that only some blocks have.
struct BlockDimension {
  std::string_view option;
  Feature feature;
  std::optional<Sizes> ShapeLimits::* limit;
  size_t (Shape::*size)() const;
  size_t most;
};

inline constexpr std::array<BlockDimension, 3> kBlockDimensions{
    {{"--batch", Feature::kBatch, &ShapeLimits::batch, &Shape::items, kMaxBatch},
     {"--key-heads", Feature::kGroupedHeads, &ShapeLimits::key_heads, &Shape::key_heads, kMaxWidth},
     {"--feats-width", Feature::kFeatsWidth, &ShapeLimits::feats_width, &Shape::feats_width, kMaxWidth}}};

}  // namespace resampler
