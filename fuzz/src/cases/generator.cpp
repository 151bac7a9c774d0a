#include "resampler/generator.hpp"

#include <algorithm>
#include <cmath>

#include "cases/dimensions.hpp"
#include "cases/families.hpp"

namespace resampler {
namespace {

constexpr size_t kUsualCount = 560;
/// Case 1 of every 10 repeats the shape of case 0.
constexpr size_t kTwinPeriod = 10;

enum Stream : std::uint64_t { kShapeStream, kInputStream, kWeightStream, kFamilyStream, kStreams };

/// Roughly what a case costs to make, send and run.
size_t cost(const Shape& shape) { return shape.numbers() + shape.latents * shape.keys() * shape.heads; }

/// A small allowed size; if the limits allow none, mostly the least.
size_t small_size(const Dimension& dimension, const ShapeLimits& limits, Draw& draw) {
  const size_t most = dimension.size == &Shape::feats || dimension.size == &Shape::width ? 9 : 5;
  const auto& sizes = limits.*dimension.limit;
  if (sizes && sizes->least() > most) {
    return sizes->nearest(draw.one_in(2) ? draw.pick(sizes->ends()) : sizes->least() + draw.between(0, most));
  }
  return dimension.allowed(limits, draw.between(sizes ? sizes->least() : 1, most));
}

}  // namespace

struct Generator::Recipe {
  Family family;
  size_t level;
  Shape shape;
  size_t step;  ///< Twins share it.
};

Generator::Generator(std::uint64_t seed, Dtype dtype, const ShapeLimits& limits)
    : seed_(seed), dtype_(dtype), limits_(limits), smallest_(limits.smallest()) {
  const auto add = [&](size_t Shape::*dimension, const std::vector<size_t>& sizes) {
    for (const size_t size : sizes) stretches_.push_back({dimension, size});
  };
  add(&Shape::feats, {15, 16, 17, 31, 33, 63, 64, 65, 127, 128, 129, 255, 257, 513, 1025, 2049, 4099});
  add(&Shape::latents, {8, 9, 16, 17, 33, 64, 65, 130, 257});
  add(&Shape::heads, {7, 8, 12, 16, 17, 33, 65});
  add(&Shape::head_width, {7, 8, 16, 17, 32, 33, 64, 65, 96, 129, 257});
  add(nullptr, {1, 2});
  if (limits.width) add(&Shape::width, {17, 33, 65, 129});
  for (const Dimension& dimension : kDimensions) {
    const auto& sizes = limits.*dimension.limit;
    if (sizes && sizes->ends().size() > 1) add(dimension.size, sizes->ends());
  }
  Draw draw(seed, SIZE_MAX);  // Shuffled, so that a short run sees all kinds.
  for (size_t i = stretches_.size() - 1; i > 0; --i) std::swap(stretches_[i], stretches_[draw.between(0, i)]);
}

Generator::Recipe Generator::recipe(size_t index) const {
  const size_t step = index - (index + kTwinPeriod - 1) / kTwinPeriod;
  const size_t turn = step / 2;
  const bool stretched = step % 2 == 1;
  const Stretch stretch = stretched ? stretches_[turn % stretches_.size()] : Stretch{nullptr, 0};
  const size_t round = turn / stretches_.size();
  const auto families = stretched ? edge_families() : all_families();
  const Family family = families[(stretched ? turn % stretches_.size() + round : turn) % families.size()];

  // Large cases come in the first round only, and the other dimensions give way before the stretched one
  // does.
  const size_t budget = std::max<size_t>(!stretched                       ? 70'000
                                         : round == 0 && limits_.is_set() ? 5'000'000
                                                                          : 280'000,
                                         cost(smallest_) * 9 / 2);
  Draw draw(seed_, step * kStreams + kShapeStream);
  for (size_t attempt = 0; attempt < 32; ++attempt) {
    Shape shape = smallest_;
    for (const Dimension& dimension : kDimensions) {
      size_t& size = shape.*dimension.size;
      if (dimension.size == stretch.dimension) {
        size = dimension.allowed(limits_, stretch.size >> (std::max<size_t>(attempt, 16) - 16));
      } else if (stretch.dimension == nullptr && stretched && attempt < 8) {
        const Shape middling{33, 70, 24, 3, 8};
        size = dimension.allowed(limits_, middling.*dimension.size * stretch.size + draw.between(0, 1));
      } else if (attempt < 16) {
        size = small_size(dimension, limits_, draw);
      }
    }
    // Tile edges are counted in keys as often as in feats.
    if (stretch.dimension == &Shape::feats && round % 2 == 1 && shape.feats > shape.latents) {
      shape.feats = kDimensions[1].allowed(limits_, shape.feats - shape.latents);
    }
    if (!limits_.width) shape.width = shape.inner();
    const bool too_narrow = family.sets_scores && shape.width < 3 && attempt < 12;
    // Wide and long at once would take pure Python minutes.
    const bool too_slow = attempt < 16 && shape.keys() * shape.width * shape.inner() > 2 * budget &&
                          stretch.dimension != nullptr;
    if (!too_narrow && !too_slow && cost(shape) <= budget && shape.inner() <= kMaxWidth) {
      return {family, stretched ? turn : turn / families.size(), shape, step};
    }
  }
  return {family, turn, smallest_, step};
}

Shape Generator::shape_at(size_t index) const { return recipe(index).shape; }

GeneratedCase Generator::at(size_t index) const {
  const auto [family, level, shape, step] = recipe(index);
  const bool is_twin = index % kTwinPeriod == 1;
  const bool new_weights = is_twin && index / kTwinPeriod % 3 != 1;
  Draw inputs(is_twin && !new_weights ? ~seed_ : seed_, step * kStreams + kInputStream);
  Draw weights(new_weights ? ~seed_ : seed_, step * kStreams + kWeightStream);
  Draw details(seed_, step * kStreams + kFamilyStream);
  const auto weight = [&](size_t rows, size_t cols) {
    return weights.normal(rows, cols, 1 / std::sqrt(static_cast<double>(rows)));
  };
  const size_t d = shape.width;
  const size_t inner = shape.inner();
  Draft draft{{inputs.normal(shape.latents, d, 1), inputs.normal(shape.feats, d, 1), weight(d, inner),
               weight(d, inner), weight(d, inner), weight(inner, d), shape.heads},
              shape,
              dtype_,
              level,
              details};
  family.shape_values(draft);
  return {family.name, rounded_to(dtype_, std::move(draft.arguments))};
}

size_t Generator::usual_count() const {
  constexpr size_t kFewest = 20;  // Still meets the edge families and most of the others.
  return std::clamp<size_t>(20'000'000 / cost(smallest_), kFewest, kUsualCount);
}

}  // namespace resampler
