#include "diagnose/sizes_met.hpp"

#include <fmt/ranges.h>

#include "cases/shapes.hpp"

namespace resampler {
namespace {

bool is_within(const Shape& a, const Shape& b) {
  return a.latents <= b.latents && a.keys() <= b.keys() && a.heads <= b.heads &&
         a.head_width <= b.head_width && a.width <= b.width;
}

std::vector<Shape> largest_of(std::vector<Shape> shapes) {
  std::ranges::stable_sort(shapes, std::greater(), work);
  std::vector<Shape> largest;
  for (const Shape& shape : shapes) {
    if (std::ranges::none_of(largest, [&](const Shape& other) { return is_within(shape, other); })) {
      largest.push_back(shape);
    }
  }
  return largest;
}

}  // namespace

void note_sizes_met(const std::vector<Shape>& shapes, const ShapeLimits& limits, Coverage& coverage) {
  coverage.largest_shapes = largest_of(shapes);
  if (std::ranges::count(shapes, shapes.front()) == std::ssize(shapes)) {
    coverage.not_tried.emplace_back("any other shape");
    return;
  }
  const auto count = [&](const std::vector<Demand>& demands, const char* kind, bool is_told) {
    ClassesMet classes;
    std::string example;
    for (const Demand& demand : demands) {
      const bool met =
          std::ranges::any_of(shapes, [&](const Shape& shape) { return demand.is_met_by(shape); });
      if (!met && !demand.cheapest_shape(limits)) continue;
      ++classes.possible;
      classes.met += met ? 1 : 0;
      if (!met) example = demand.text();
    }
    if (is_told && !example.empty()) {
      coverage.not_tried.push_back(
          fmt::format("{} of the {}, such as {}", classes.possible - classes.met, kind, example));
    }
    return classes;
  };
  count(named_combinations(limits), "combinations of named sizes", true);
  coverage.pairs = count(class_combinations(2), "pairs", true);
  coverage.triples = count(class_combinations(3), "triples", coverage.pairs.met == coverage.pairs.possible);
  coverage.not_tried.emplace_back("larger shapes");
  if (std::ranges::none_of(shapes, [](const Shape& s) { return s.feats == 0 || !s.latents_in_keys; }))
    coverage.not_tried.emplace_back("0 feats");
  if (std::ranges::all_of(shapes, [](const Shape& s) { return s.width == s.inner(); })) {
    coverage.not_tried.emplace_back("d other than heads x head width");
  }
}

}  // namespace resampler
