#include "cases/suite.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cases/block.hpp"

namespace resampler {
namespace {

/// Wq is divided by the scale, and some rows' variance is near eps, so the type needs room for both. The
/// limits are arbitrary; a test shows that cases at them are finite.
void require_room_for(const BlockChoice& block, Dtype dtype) {
  const auto require = [&](std::string_view option, std::optional<double> value, double least) {
    if (value.value_or(0) == 0 || std::abs(*value) >= least) return;
    throw InputError(fmt::format("{}: {} is too small to make cases for in {}; the least is {}", option,
                                 *value, traits(dtype).name, least));
  };
  require("--scale", block.scale, dtype == Dtype::kFloat16 ? 0x1p-10 : 1e-12);
  require("--eps", block.eps, 1e-30);
}

}  // namespace

ShapeLimits admitting(ShapeLimits limits, const Shape& shape) {
  if (!limits.feats && shape.feats == 0) limits.feats = Sizes(0);
  if (!limits.width && shape.width != shape.inner()) limits.width = Sizes(1, shape.width);
  if (!limits.block.features.empty()) return limits;
  Features& block = limits.block.features;
  block.add(Feature::kBatch, shape.batch > 0);
  block.add(Feature::kGroupedHeads, shape.group > 1);
  block.add(Feature::kFeatsOnly, !shape.latents_in_keys);
  block.add(Feature::kFeatsWidth, shape.other_width > 0);
  return limits;
}

std::optional<Case> held_by(Dtype dtype, const Case& arguments) {
  Case rounded = rounded_to(dtype, arguments);
  for (const size_t index : rounded.given()) {
    if (std::ranges::any_of(rounded.tensor(index).cells(), [](double x) { return std::isinf(x); }))
      return std::nullopt;
  }
  return rounded;
}

Suite::Suite(const SuiteOptions& options, const Fairness& is_fair) : dtype_(options.contract.arithmetic()) {
  options.contract.validate();
  if (options.cases == 0) throw InputError("--cases: running no case would prove nothing");
  BlockChoice block = options.limits.block;
  require_room_for(block, dtype_);
  block.eps = block.eps.value_or(kDefaultEps);
  for (const auto& [name, stored] : built_in_goldens()) {
    const std::optional<Case> arguments = as_block(stored, block);
    if (!arguments || (block.features.empty() && !Problem(stored).features().empty()))
      continue;  // Of another block.
    add_if_fair({fmt::format("{:04}-golden-{}", goldens_.size(), name), *arguments},
                options.limits.allows(arguments->shape()), options.contract, is_fair);
  }
  if (options.cases) goldens_.resize(std::min(goldens_.size(), *options.cases / 3));
  plan_.emplace(options, options.cases ? std::optional(*options.cases - goldens_.size()) : std::nullopt);
}

Suite::Suite(std::vector<NamedCase> goldens, const SuiteOptions& options, const Fairness& is_fair)
    : dtype_(options.contract.storage()) {
  for (NamedCase& golden : goldens) {
    std::optional<Case> arguments = as_block(std::move(golden.arguments), options.limits.block);
    skipped_ += arguments ? 0 : 1;
    if (!arguments) continue;
    const Shape shape = arguments->shape();
    add_if_fair({std::move(golden.name), std::move(*arguments)},
                admitting(options.limits, shape).allows(shape), options.contract, is_fair);
  }
}

void Suite::add_if_fair(NamedCase golden, bool is_allowed, const Contract& contract,
                        const Fairness& is_fair) {
  auto held = is_allowed ? held_by(dtype_, golden.arguments) : std::nullopt;
  if (held && is_fair(*held, contract)) {
    goldens_.push_back({std::move(golden.name), std::move(*held)});
  } else {
    ++skipped_;
  }
}

SuiteCase Suite::at(size_t index) const {
  if (index < goldens_.size()) return {goldens_[index].name, "golden", goldens_[index].arguments};
  const Recipe recipe = step(index).recipe;
  return {fmt::format("{:04}-{}", index, recipe.family->name), recipe.family->name, recipe.make(dtype_)};
}

size_t Suite::index_of(const std::string& name) const {
  if (plan_) return std::min(size(), std::stoul(name));
  return static_cast<size_t>(std::ranges::find(goldens_, name, &NamedCase::name) - goldens_.begin());
}

Shape Suite::shape_at(size_t index) const {
  return index < goldens_.size() ? goldens_[index].arguments.shape() : step(index).recipe.shape;
}

std::optional<Recipe> Suite::recipe_of(const std::string& name) const {
  const size_t index = index_of(name);
  return index < goldens_.size() || index == size() ? std::nullopt : std::optional(step(index).recipe);
}

bool Suite::is_essential(size_t index) const { return index < goldens_.size() || step(index).is_essential; }

}  // namespace resampler
