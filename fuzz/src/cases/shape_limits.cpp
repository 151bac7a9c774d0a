#include "resampler/shape_limits.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "cases/block.hpp"
#include "cases/dimensions.hpp"
#include "resampler/case_file.hpp"
#include "resampler/text.hpp"

namespace resampler {

Sizes::Sizes(size_t least, size_t most) : ranges_{{least, most}} {
  if (most < least) throw InputError("a range of sizes must not be empty");
}

Sizes Sizes::parse(std::string_view text, std::string_view name) {
  std::string_view rest = text;
  const auto refuse = [&] {
    return InputError(
        fmt::format("{}: '{}' is not a value (64), a list (32,64) or a range (1-8)", name, excerpt(text)));
  };
  const auto skip = [&](std::string_view token) {
    rest.remove_prefix(std::min(rest.size(), rest.find_first_not_of(' ')));
    const bool found = rest.starts_with(token);
    if (found) rest.remove_prefix(token.size());
    return found;
  };
  const auto number = [&] {
    skip("");
    size_t value = 0;
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), value);
    if (error != std::errc{}) throw refuse();
    rest = {end, rest.end()};
    return value;
  };
  Sizes sizes(0);
  sizes.ranges_.clear();
  do {
    const size_t least = number();
    const size_t most = skip("-") || skip("..") || skip(":") ? number() : least;
    if (most < least) throw refuse();
    sizes.ranges_.emplace_back(least, most);
  } while (skip(","));
  if (!rest.empty()) throw refuse();
  return sizes;
}

std::optional<size_t> Sizes::at_least(size_t size) const {
  std::optional<size_t> best;
  for (const auto& [least, most] : ranges_) {
    if (most >= size) best = std::min(best.value_or(SIZE_MAX), std::max(least, size));
  }
  return best;
}

std::optional<size_t> Sizes::at_most(size_t size) const {
  std::optional<size_t> best;
  for (const auto& [least, most] : ranges_) {
    if (least <= size) best = std::max(best.value_or(0), std::min(most, size));
  }
  return best;
}

size_t Sizes::nearest(size_t size) const {
  const auto above = at_least(size);
  const auto below = at_most(size);
  return !below || (above && *above - size < size - *below) ? *above : *below;
}

std::string Sizes::text() const {
  std::vector<std::string> parts;
  parts.reserve(ranges_.size());
  for (const auto& [least, most] : ranges_) {
    parts.push_back(least == most ? std::to_string(least) : fmt::format("{}-{}", least, most));
  }
  return fmt::format("{}", fmt::join(parts, ","));
}

std::vector<size_t> Sizes::ends() const {
  std::vector<size_t> ends;
  for (const auto& [least, most] : ranges_) {
    ends.push_back(least);
    if (most != least) ends.push_back(most);
  }
  return ends;
}

bool ShapeLimits::allows(const Shape& shape) const {
  const auto fits = [](const std::optional<Sizes>& sizes, size_t size) {
    return sizes ? sizes->contains(size) : size >= 1;
  };
  const Features& has = block.features;
  const auto fits_the_block = [&](const BlockDimension& dimension) {
    return fits(this->*dimension.limit, (shape.*dimension.size)());
  };
  return (shape.batch > 0) == has.has(Feature::kBatch) &&
         (shape.group == 1 || has.has(Feature::kGroupedHeads)) &&
         (shape.other_width == 0 || has.has(Feature::kFeatsWidth)) &&
         shape.latents_in_keys != has.has(Feature::kFeatsOnly) &&
         std::ranges::all_of(kBlockDimensions, fits_the_block) && fits(latents, shape.latents) &&
         fits(feats, shape.feats) && fits(heads, shape.heads) && fits(head_width, shape.head_width) &&
         (width ? width->contains(shape.width) : shape.width == shape.inner());
}

void ShapeLimits::validate() const {
  const auto require = [](bool is_met, std::string_view option, std::string_view feature) {
    if (!is_met) throw InputError(fmt::format("{} needs {} in --block", option, feature));
  };
  for (const BlockDimension& dimension : kBlockDimensions) {
    require(!(this->*dimension.limit) || block.features.has(dimension.feature), dimension.option,
            kFeatureNames.at(static_cast<size_t>(dimension.feature)));
  }
  require(!block.scale || block.features.has(Feature::kScale), "--scale", "scale");
  require(!block.eps || block.features.has_norm(), "--eps", "a norm");
  if (block.features.has(Feature::kLayerNorm) && block.features.has(Feature::kRmsNorm)) {
    throw InputError(
        "--block: layer-norm and rms-norm exclude each other, since a block has one kind of norm");
  }
  if (!std::isfinite(block.scale.value_or(1))) throw InputError("--scale: must be a finite number");
  if (const double eps = block.eps.value_or(1); !(eps > 0) || std::isinf(eps))
    throw InputError("--eps: must be a finite number above 0");
}

Shape ShapeLimits::smallest() const {
  validate();
  const auto least = [](const std::optional<Sizes>& sizes, std::string_view name, size_t lowest,
                        size_t highest) {
    if (sizes && (sizes->least() < lowest || sizes->most() > highest)) {
      throw InputError(fmt::format("{}: sizes must be from {} to {}", name, lowest, highest));
    }
    return sizes ? sizes->least() : 1;
  };
  if (feats && feats->least() == 0 && block.features.has(Feature::kFeatsOnly))
    throw InputError("--n-feats: sizes must be from 1, since under feats-only no feats means no keys");
  Shape shape{least(latents, "--n-latents", 1, kMaxLatents), least(feats, "--n-feats", 0, kMaxFeats),
              least(width, "--width", 1, kMaxWidth), least(heads, "--heads", 1, kMaxWidth),
              least(head_width, "--head-width", 1, kMaxWidth)};
  if (shape.inner() > kMaxWidth) {
    throw InputError(fmt::format("--heads times --head-width is above the limit of {}", kMaxWidth));
  }
  if (!width) shape.width = shape.inner();
  for (const BlockDimension& dimension : kBlockDimensions)
    least(this->*dimension.limit, dimension.option, 1, dimension.most);
  Draw draw(0, Draw::kBlockSizes);
  shape = with_block_sizes(shape, *this, 1, draw);
  if (!allows(shape)) throw InputError("--key-heads: none of them divides a number of heads that is allowed");
  return shape;
}

void ShapeLimits::set(std::string_view option, std::string_view text) {
  if (option == "--preset") return apply_preset(text);
  if (option == "--block") return apply_block(text);
  if (option == "--scale" || option == "--eps") {
    (option == "--eps" ? block.eps : block.scale) = to_number(option, text);
    return;
  }
  if (const auto* of_block = std::ranges::find(kBlockDimensions, option, &BlockDimension::option);
      of_block != kBlockDimensions.end()) {
    this->*of_block->limit = Sizes::parse(text, option);
    return;
  }
  const auto* dimension = std::ranges::find(kDimensions, option, &Dimension::option);
  if (dimension == kDimensions.end()) throw InputError(fmt::format("{}: is not a shape limit", option));
  this->*dimension->limit = Sizes::parse(text, option);
}

std::vector<std::string> ShapeLimits::words() const {
  std::vector<std::string> words;
  if (!block.features.empty()) words = {"--block", fmt::format("{}", fmt::join(block.features.names(), ","))};
  if (block.scale) words.push_back("--scale=" + format_number(*block.scale));
  if (block.eps) words.insert(words.end(), {"--eps", format_number(*block.eps)});
  const auto add = [&](const auto& dimension) {
    const auto& sizes = this->*dimension.limit;
    if (sizes) words.insert(words.end(), {std::string(dimension.option), sizes->text()});
  };
  std::ranges::for_each(kDimensions, add);
  std::ranges::for_each(kBlockDimensions, add);
  return words;
}

void ShapeLimits::apply_block(std::string_view list) {
  for (size_t start = 0; (start = list.find_first_not_of(", ", start)) != std::string_view::npos;) {
    const std::string_view word = list.substr(start, list.find_first_of(", ", start) - start);
    start += word.size();
    const auto* feature = std::ranges::find(kFeatureNames, word);
    const auto* model = std::ranges::find(kNamedBlocks, word, &NamedBlock::name);
    if (feature != kFeatureNames.end()) {
      block.features.add(static_cast<Feature>(feature - kFeatureNames.begin()));
    } else if (model != kNamedBlocks.end()) {
      apply_block(model->features);
      block.eps = block.eps.value_or(model->eps);
    } else {
      std::vector<std::string_view> models = collect(kNamedBlocks, &NamedBlock::name);
      throw InputError(fmt::format("--block: '{}' is not one of {}; or a model, {}", excerpt(word),
                                   fmt::join(kFeatureNames, ", "), fmt::join(models, ", ")));
    }
  }
  block.features.add(Feature::kFeatsOnly, block.features.has(Feature::kFeatsWidth));
}

void ShapeLimits::apply_preset(std::string_view name) {
  const auto* preset = std::ranges::find(kPresets, name, &Preset::name);
  if (preset == kPresets.end()) {
    std::vector<std::string_view> names = collect(kPresets, &Preset::name);
    throw InputError(fmt::format("--preset: '{}' is not one of {}", excerpt(name), fmt::join(names, ", ")));
  }
  const Shape& shape = preset->shape;
  latents = latents.value_or(shape.latents);
  feats = feats.value_or(shape.feats);
  heads = heads.value_or(shape.heads);
  head_width = head_width.value_or(shape.head_width);
  width = width.value_or(shape.width);
  if (block.features.has(Feature::kGroupedHeads) && shape.group > 1)
    key_heads = key_heads.value_or(shape.key_heads());
  if (block.features.has(Feature::kFeatsWidth) && shape.other_width > 0)
    feats_width = feats_width.value_or(shape.other_width);
}

}  // namespace resampler
