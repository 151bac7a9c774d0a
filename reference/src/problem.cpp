#include "resampler/problem.hpp"

#include <fmt/format.h>

#include <cmath>

#include "resampler/execution.hpp"
#include "validation.hpp"

namespace resampler {

std::vector<std::string_view> Features::names() const {
  std::vector<std::string_view> listed;
  for (size_t i = 0; i < kFeatureNames.size(); ++i) {
    if (has(static_cast<Feature>(i))) listed.push_back(kFeatureNames[i]);
  }
  return listed;
}

Problem::Problem(const Case& owned)
    : Problem(converted<MatrixView>(owned, [](MatrixView view) { return view; })) {}

Problem::Problem(const Arguments<MatrixView>& arguments)
    : arguments_(arguments), shape_(validate(arguments_)) {}

Features Problem::features() const {
  using enum Feature;
  const Spec& spec = arguments_.spec;
  Features features;
  for (size_t index = kRequiredTensors; index < kTensorCount; ++index) {
    const Feature feature = kTensors[index].feature.value();
    features.add(feature == kLayerNorm && spec.norm == Norm::kRms ? kRmsNorm : feature,
                 arguments_.has(index));
  }
  features.add(kBatch, shape_.batch > 0);
  features.add(kGroupedHeads, shape_.group > 1);
  features.add(kScale, spec.scale.has_value());
  features.add(kNoResidual, !spec.residual);
  features.add(kFeatsOnly, !spec.latents_in_keys);
  features.add(kFeatsWidth, shape_.other_width > 0);
  return features;
}

Case Problem::copy() const { return converted<Matrix>(arguments_, copy_of); }

Problem Problem::item(size_t index) const {
  Problem one = *this;
  for (size_t t = 0; t < kTensorCount; ++t) {
    const size_t items = arguments_.items_of(t);
    MatrixView& tensor = one.arguments_.tensor(t);
    if (items > 1) tensor = tensor.some_rows(index * (tensor.rows() / items), tensor.rows() / items);
  }
  one.arguments_.spec.batch = {};
  one.shape_.batch = 0;
  return one;
}

std::vector<size_t> Problem::visible_keys() const {
  std::vector<size_t> keys = index_range(0, shape_.keys());
  std::erase_if(keys, [this](size_t key) { return !is_visible(key); });
  return keys;
}

Matrix Problem::key_positions() const {
  const MatrixView of_feats = arguments_.feats_pos;
  const MatrixView of_latents = shape_.latents_in_keys ? arguments_.latents_pos : MatrixView();
  if (!is_given(of_feats) && !is_given(of_latents)) return {};
  Matrix positions(shape_.keys(), shape_.feats_width());
  paste(of_feats, positions, 0, 0);
  paste(of_latents, positions, shape_.feats, 0);
  return positions;
}

void Problem::require_finite() const {
  for (const size_t index : arguments_.given()) {
    const auto cells = arguments_.tensor(index).cells();
    for (size_t i = 0; i < cells.size(); ++i) {
      if (std::isfinite(cells[i])) continue;
      throw InputError(fmt::format("{}: {} is not a finite number", position_in(arguments_, index, i),
                                   std::isnan(cells[i]) ? "NaN" : "Infinity"));
    }
  }
}

void for_each_item(const Problem& problem, double work,
                   const std::function<void(const Problem&, size_t)>& use) {
  const size_t items = problem.shape().batch;
  if (items == 0) return use(problem, 0);
  const size_t threads = threads_for(work * real(items));
  // Arbitrary: with fewer items than this for each thread, the threads do better inside one item.
  constexpr size_t kItemsToShare = 4;
  const bool shares_items = items >= kItemsToShare * threads || threads_for(work) == 1;
  const auto use_one = [&](size_t index, size_t /*worker*/) {
    try {
      use(problem.item(index), index);
    } catch (const InputError& error) {
      problem.require_finite();  // Its message has the item's place.
      throw InputError(fmt::format("item {}: {}", index, error.what()));
    } catch (const Undecided& error) {
      throw Undecided(fmt::format("item {}: {}", index, error.what()));
    }
  };
  parallel_for(items, shares_items ? threads : 1, use_one);
}

}  // namespace resampler
