#include "cases/block.hpp"

#include "cases/dimensions.hpp"

namespace resampler {
namespace {

using enum Feature;

/// The sizes of group that these heads can have.
std::vector<size_t> possible_groups(size_t heads, const ShapeLimits& limits) {
  std::vector<size_t> groups = index_range(1, heads + 1);
  std::erase_if(groups, [&](size_t group) {
    return heads % group != 0 || (limits.key_heads && !limits.key_heads->contains(heads / group));
  });
  return groups;
}

size_t nearest_heads_with_groups(const Shape& shape, const ShapeLimits& limits) {
  const size_t most = kMaxWidth / shape.head_width;
  for (size_t step = 0; step < most; ++step) {
    for (const size_t heads : {shape.heads + step, shape.heads - step}) {
      const bool is_allowed = heads >= 1 && heads <= most && (!limits.heads || limits.heads->contains(heads));
      if (is_allowed && !possible_groups(heads, limits).empty()) return heads;
    }
  }
  return 0;
}

size_t pick_group(const std::vector<size_t>& groups, size_t heads, Draw& draw) {
  // Only with several groups of several heads can a head get the wrong one. The odds are arbitrary.
  std::vector<size_t> telling = groups;
  std::erase_if(telling, [&](size_t group) { return group == 1 || group == heads; });
  if (!telling.empty() && !draw.one_in(4)) return draw.pick(telling);
  return draw.one_in(3) ? groups.front() : groups.back();
}

}  // namespace

bool is_sent(const Features& block, size_t index) {
  const auto& kind = kTensors[index];
  if (!kind.feature) return true;
  if (kind.role == Role::kNormBias && block.has(kRmsNorm)) return false;
  return kind.feature == kLayerNorm ? block.norms_inputs() : block.has(*kind.feature);
}

std::optional<Case> as_block(Case c, const BlockChoice& block) {
  const Features& features = block.features;
  if (features.empty()) return c;
  const Shape shape = c.shape();
  const double scale = c.spec.scale.value_or(1 / std::sqrt(real(shape.head_width)));
  const Norm norm = features.has(kRmsNorm) ? Norm::kRms : Norm::kLayer;
  const bool has_other_norm =
      features.has_norm() && (c.spec.norm != norm || c.spec.eps != block.eps.value_or(c.spec.eps));
  if (has_other_norm || c.spec.residual == features.has(kNoResidual) ||
      c.spec.latents_in_keys == features.has(kFeatsOnly) || (c.spec.scale && !features.has(kScale)) ||
      scale != block.scale.value_or(scale) || (shape.batch > 0 && !features.has(kBatch))) {
    return std::nullopt;
  }
  if (features.has(kScale)) c.spec.scale = scale;
  if (!features.has_norm()) std::tie(c.spec.norm, c.spec.eps) = std::pair(Norm::kLayer, kDefaultEps);
  for (size_t index = 0; index < kTensorCount; ++index) {
    const auto& kind = kTensors[index];
    if (!is_sent(features, index)) {
      if (c.has(index)) return std::nullopt;
      continue;
    }
    if (!c.has(index) && kind.role == Role::kNormWeight) return std::nullopt;
    Matrix& tensor = c.tensor(index);
    if (!c.has(index)) tensor = Matrix(shape[kind.rows], shape[kind.cols], kind.neutral());
    if (kind.items == nullptr || !features.has(kBatch) || c.items_of(index) == shape.items()) continue;
    tensor = tabulate(shape.items() * tensor.rows(), tensor.cols(),
                      [&](size_t i, size_t j) { return tensor(i % tensor.rows(), j); });
    c.spec.batch.*kind.items = shape.items();
  }
  return c;
}

Shape with_block_sizes(Shape shape, const ShapeLimits& limits, size_t most_items, Draw& draw) {
  const Features& block = limits.block.features;
  shape.latents_in_keys = !block.has(kFeatsOnly);
  if (block.has(kGroupedHeads)) {
    if (const size_t heads = nearest_heads_with_groups(shape, limits); heads > 0) {
      shape.heads = heads;
      shape.group = pick_group(possible_groups(heads, limits), heads, draw);
      if (!limits.width) shape.width = shape.inner();
    }
  }
  if (block.has(kFeatsWidth)) {
    const size_t d = shape.width;
    const size_t least = d >= kRoomyUnderANorm ? kRoomyUnderANorm : 1;
    const size_t wanted =
        std::max(least, draw.pick<size_t>({d + 3, d + d / 2 + 1, d - d / 4, d / 2 + 1, d + 1, d - 1}));
    const size_t width = limits.feats_width.value_or(Sizes(1, kMaxWidth)).nearest(wanted);
    shape.other_width = width == d ? 0 : width;
  }
  if (block.has(kBatch)) {
    const size_t wanted =
        most_items == 1 || draw.one_in(most_items == 2 ? SIZE_MAX : 5) ? 1 : draw.between(2, most_items);
    shape.batch = limits.batch.value_or(Sizes(1, kMaxBatch)).nearest(wanted);
  }
  return shape;
}

std::vector<ShapeLimits> named_block_sizes(const ShapeLimits& limits) {
  std::vector<ShapeLimits> all{limits};
  for (const BlockDimension& dimension : kBlockDimensions) {
    if (!(limits.*dimension.limit)) continue;
    for (ShapeLimits& pinned : std::exchange(all, {})) {
      for (const size_t size : (limits.*dimension.limit)->ends()) {
        pinned.*dimension.limit = Sizes(size);
        all.push_back(pinned);
      }
    }
  }
  return all;
}

}  // namespace resampler
