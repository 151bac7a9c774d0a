#include "resampler/shape.hpp"

#include <fmt/format.h>

#include <array>

namespace resampler {

size_t Shape::operator[](Extent extent) const {
  const std::array<size_t, 8> sizes{1,       latents,     feats,     width, feats_width(),
                                    inner(), key_inner(), head_width};
  return sizes.at(std::to_underlying(extent));
}

std::string describe(const Shape& shape) {
  const auto counted = [](size_t n, std::string_view noun) {
    return fmt::format("{} {}{}", n, noun, n == 1 ? "" : "s");
  };
  return fmt::format("{}{}, {}{}, d = {}, {} of width {}{}",
                     shape.batch > 0 ? fmt::format("batch of {}, ", shape.batch) : "",
                     counted(shape.latents, "latent"), counted(shape.feats, "feat"),
                     shape.other_width > 0 ? fmt::format(" of width {}", shape.other_width) : "", shape.width,
                     counted(shape.heads, "head"), shape.head_width,
                     shape.group > 1 ? " on " + counted(shape.key_heads(), "key head") : "");
}

}  // namespace resampler
