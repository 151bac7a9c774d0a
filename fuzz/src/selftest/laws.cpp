#include <fmt/format.h>

#include "cases/draw.hpp"
#include "selftest/intervals.hpp"

namespace resampler {
namespace {

Enclosure exactly(const Matrix& values) {
  return entrywise([](double x) { return Interval{x}; }, values);
}

/// The case with `size` places along one extent of every tensor, where place i is the old `source(i)`.
Case rearranged(const Case& c, Extent extent, size_t size, const std::function<size_t(size_t)>& source) {
  Case result = c;
  for (const size_t index : c.given()) {
    const Matrix& from = c.tensor(index);
    const size_t old = c.shape()[extent];
    if (kTensors[index].rows == extent) {
      result.tensor(index) =
          tabulate(std::max<size_t>(c.items_of(index), 1) * size, from.cols(),
                   [&](size_t i, size_t j) { return from(i / size * old + source(i % size), j); });
    } else if (kTensors[index].cols == extent) {
      result.tensor(index) =
          tabulate(from.rows(), size, [&](size_t i, size_t j) { return from(i, source(j)); });
    }
  }
  return result;
}

Case rotated(const Case& c, Extent extent, size_t shift) {
  const size_t size = c.shape()[extent];
  return rearranged(c, extent, size, [=](size_t i) { return (i + shift) % size; });
}

/// A changed case, and what it must give.
struct Law {
  const char* text;
  Case changed;
  Enclosure output;
};

std::vector<Law> laws_of_every_block(const Case& c, const Enclosure& output, bool rounded) {
  const Shape shape = c.shape();
  const size_t m = shape.latents;
  Case no_attention = c;
  scale(no_attention.wo, 0);
  scale(no_attention.bo, 0);
  const Matrix residual = tabulate(shape.rows(), shape.width, [&](size_t i, size_t j) {
    return c.spec.residual ? c.latents(i % c.latents.rows(), j) : 0;
  });
  return {{"the order of feats is irrelevant", rotated(c, Extent::kFeats, 1), output},
          {"permuting latents permutes rows", rotated(c, Extent::kLatents, 1),
           tabulate(shape.rows(), shape.width,
                    [&](size_t i, size_t j) { return output(i / m * m + (i + 1) % m, j); })},
          {"permuting heads changes nothing",
           rotated(rotated(c, Extent::kKeyInner, shape.head_width), Extent::kInner,
                   shape.group * shape.head_width),
           output},
          {"Wo = 0 returns the latents", no_attention,
           exactly(rounded ? round_exactly(residual).values : residual)}};
}

void add_laws_of_options(std::vector<Law>& laws, const Case& c, const Enclosure& output) {
  const Problem problem(c);
  const Shape& shape = problem.shape();
  for (size_t index = 0; index < shape.items(); ++index) {
    const Problem item = problem.item(index);
    const Enclosure own = take_rows(output, index_range(index * shape.latents, (index + 1) * shape.latents));
    if (shape.batch > 0) laws.push_back({"a batch equals its items", item.copy(), own});
    if (!is_given(c.mask)) continue;
    std::vector<size_t> kept = item.visible_keys();
    std::erase_if(kept, [&](size_t key) { return key >= shape.feats; });
    laws.push_back({"a masked feat equals a deleted one",
                    rearranged(item.copy(), Extent::kFeats, kept.size(), [&](size_t i) { return kept[i]; }),
                    own});
  }
  if (shape.group > 1) {
    const size_t width = shape.head_width;
    const auto shared = [&](size_t col) { return shape.key_head(col / width) * width + col % width; };
    laws.push_back({"grouped heads equal repeated columns",
                    rearranged(c, Extent::kKeyInner, shape.inner(), shared), output});
  }
  if (is_given(c.bk) && !is_given(c.k_norm_weight)) {
    laws.push_back({"bk changes nothing without a norm on K", c, output});
    scale(laws.back().changed.bk, 0);
  }
}

}  // namespace

std::string obeys_laws(const Forward& forward, const Case& arguments, bool rounded) {
  const auto evaluate = [&](const Case& c) { return rounded ? exactly(forward(c)) : bounded(forward, c); };
  const Enclosure output = evaluate(arguments);
  if (output.rows() != arguments.shape().rows() || output.cols() != arguments.shape().width)
    return "the output has the wrong shape";
  std::vector<Law> laws = laws_of_every_block(arguments, output, rounded);
  add_laws_of_options(laws, arguments, output);
  for (const Law& law : laws) {
    const std::string gap = find_gap(evaluate(law.changed), law.output);
    if (!gap.empty()) return fmt::format("breaks the law that {}: {}", law.text, gap);
  }
  return {};
}

}  // namespace resampler
