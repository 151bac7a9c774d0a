#include "validation.hpp"

#include <fmt/ranges.h>

#include <cmath>

namespace resampler {
namespace {

using Views = Arguments<MatrixView>;

constexpr size_t kMaskIndex = kRequiredTensors;
static_assert(kTensors[kMaskIndex].role == Role::kMask);

size_t limit_of(Extent extent) {
  return extent == Extent::kLatents ? kMaxLatents : extent == Extent::kFeats ? kMaxFeats : kMaxWidth;
}

// The messages are made apart, so that these checks cost a tiny case next to nothing.
[[noreturn]] void refuse_as_past(size_t limit, size_t index, const char* noun) {
  throw InputError(fmt::format("{}: more {} than the limit of {}", kTensors[index].name, noun, limit));
}

inline void require_within_limits(size_t index, const Layout& layout) {
  const auto& kind = kTensors[index];
  if (layout.items > kMaxBatch) refuse_as_past(kMaxBatch, index, "items");
  if (layout.rows > limit_of(kind.rows)) refuse_as_past(limit_of(kind.rows), index, "rows");
  if (layout.cols > limit_of(kind.cols))
    refuse_as_past(limit_of(kind.cols), index, kind.is_vector() ? "entries" : "columns");
}

size_t rows_of_an_item(size_t rows, size_t items, size_t index) {
  if (rows % items == 0) return rows / items;
  throw InputError(fmt::format("{}: {} rows do not make {} items", kTensors[index].name, rows, items));
}

inline Layout layout_in(const Views& a, size_t index) {
  const size_t items = a.items_of(index);
  const MatrixView tensor = a.tensor(index);
  return {items, items == 0 ? tensor.rows() : rows_of_an_item(tensor.rows(), items, index), tensor.cols()};
}

std::string meaning_of(size_t index, const Shape& shape) {
  const auto& kind = kTensors[index];
  if (kind.role == Role::kWeight && kind.cols == Extent::kKeyInner) {
    return fmt::format(
        "a row for each column of feats, and {}",
        kind.member == &Case::wv
            ? "the columns of Wk"
            : fmt::format(
                  "the columns of Wq, or for grouped heads a number of heads of width {} that divides {}",
                  shape.head_width, shape.heads));
  }
  constexpr std::array kNouns{"",
                              "latent",
                              "feat",
                              "column of latents",
                              "column of feats",
                              "column of Wq",
                              "column of Wk",
                              "column of a head"};
  const auto noun = [&](Extent extent) { return kNouns.at(std::to_underlying(extent)); };
  return kind.is_vector()
             ? fmt::format("an entry for each {}", noun(kind.cols))
             : fmt::format("a row for each {} and a column for each {}", noun(kind.rows), noun(kind.cols));
}

void require_shape(const Views& a, size_t index, const Shape& shape) {
  const auto& kind = kTensors[index];
  const Layout found = layout_in(a, index);
  const Layout needed{found.items, shape[kind.rows], shape[kind.cols]};
  if (found.rows == needed.rows && found.cols == needed.cols) return;
  const auto text = [&](const Layout& layout) {
    std::vector<size_t> sizes{layout.cols};
    if (!kind.is_vector() || layout.rows != 1) sizes.insert(sizes.begin(), layout.rows);
    if (layout.items > 0) sizes.insert(sizes.begin(), layout.items);
    return shape_text(sizes);
  };
  const bool is_transposed =
      kind.role == Role::kWeight && found.rows == needed.cols && found.cols == needed.rows;
  const bool covers_latents = kind.role == Role::kMask && found.cols == shape.feats + shape.latents;
  throw InputError(
      fmt::format("{}: shape is {}, expected {}: it needs {}{}", kind.name, text(found), text(needed),
                  meaning_of(index, shape),
                  is_transposed ? ". It looks saved as (out, in), as torch.nn.Linear keeps it: transpose it"
                  : covers_latents ? ". Latents are never masked, so leave their entries out"
                                   : ""));
}

/// The sizes that the inputs, Wq and Wk imply. A weight that looks transposed counts as it was meant.
Shape implied_shape(const Views& a) {
  Shape shape{layout_in(a, 0).rows, layout_in(a, 1).rows, a.latents.cols(), to_head_count(real(a.num_heads))};
  shape.batch = a.spec.batch.feats;
  shape.latents_in_keys = a.spec.latents_in_keys;
  if (a.feats.cols() != shape.width) shape.other_width = a.feats.cols();
  if (a.feats.cols() != shape.width && (shape.latents_in_keys || a.feats.cols() == 0)) {
    throw InputError(
        fmt::format("feats: rows have {} entries, but rows of latents have {}; feats of another width need "
                    "latents_in_keys to be false",
                    a.feats.cols(), shape.width));
  }
  const auto outputs = [](MatrixView weight, size_t inputs) {
    return weight.rows() != inputs && weight.cols() == inputs ? weight.rows() : weight.cols();
  };
  const size_t inner = outputs(a.wq, shape.width);
  if (inner % shape.heads != 0) {
    throw InputError(
        fmt::format("num_heads: {} does not divide the projection width {}", shape.heads, inner));
  }
  shape.head_width = inner / shape.heads;
  const size_t key_inner = outputs(a.wk, shape.feats_width());
  if (key_inner % shape.head_width == 0 && inner % key_inner == 0) shape.group = inner / key_inner;
  return shape;
}

void require_one_batch(const Views& a) {
  for (const size_t index : {size_t{0}, kMaskIndex}) {
    const size_t items = a.items_of(index);
    if (items <= 1 || items == a.spec.batch.feats) continue;
    const bool is_a_column = index == kMaskIndex && a.mask.cols() == 1 && items == layout_in(a, 1).rows;
    throw InputError(fmt::format(
        "{}: is a batch of {}, but feats {}; {}", kTensors[index].name, items,
        a.spec.batch.feats == 0 ? "has no batch axis" : fmt::format("is a batch of {}", a.spec.batch.feats),
        is_a_column ? "it looks like a column, so drop its last axis"
                    : "give it that many items, or one for all"));
  }
}

void require_a_visible_key(const Views& a, const Shape& shape) {
  const auto cells = a.mask.cells();
  const auto odd = std::ranges::find_if(cells, [](double x) { return x != 0 && x != 1; });
  if (odd != cells.end()) {
    throw InputError(fmt::format(
        "{}: {} is not true, false, 0 or 1; true attends, so convert an additive mask with mask == 0",
        position_in(a, kMaskIndex, static_cast<size_t>(odd - cells.begin())), *odd));
  }
  if (shape.latents_in_keys) return;
  if (shape.feats == 0) throw InputError("feats: is empty and latents_in_keys is false, so there is no key");
  for (size_t item = 0; item < a.mask.rows(); ++item) {
    if (std::ranges::contains(a.mask.row(item), 1.0)) continue;
    throw InputError(
        fmt::format("mask{}: hides every feat and latents_in_keys is false, so there is no key; true attends",
                    a.items_of(kMaskIndex) > 0 ? fmt::format("[{}]", item) : ""));
  }
}

}  // namespace

std::string shape_text(std::span<const size_t> shape) {
  constexpr size_t kMostAxes = 8;
  return fmt::format("({}{})", fmt::join(shape.first(std::min(shape.size(), kMostAxes)), ", "),
                     shape.size() > kMostAxes ? ", ..." : "");
}

std::string shape_text(MatrixView stack, size_t items) {
  const std::array shape{items, stack.rows() / std::max<size_t>(items, 1), stack.cols()};
  return shape_text(std::span(shape).subspan(items > 0 ? 0 : 1));
}

size_t to_head_count(double value) {
  if (!(value >= 1 && value <= kMaxWidth && value == std::floor(value))) {
    throw InputError(fmt::format("num_heads: {} is not a whole number from 1 to {}", value, kMaxWidth));
  }
  return static_cast<size_t>(value);
}

Layout layout_of(std::span<const size_t> shape, std::optional<size_t> index) {
  const auto& kind = kTensors.at(index.value_or(0));  // An output is like the latents.
  const size_t axes = kind.is_vector() ? 1 : 2;
  std::vector<size_t> sizes(shape.begin(), shape.end());
  // Nested lists do not show the width of no rows.
  if (axes == 2 && !sizes.empty() && sizes.back() == 0 &&
      (sizes.size() == 1 || (sizes.size() == 2 && index == 1 && sizes[0] > 0)))
    sizes.push_back(0);
  // Leading axes of 1, as broadcasting leaves them, say nothing where there can be no batch.
  while (kind.items == nullptr && sizes.size() > axes && sizes.size() <= 3 && sizes[0] == 1)
    sizes.erase(sizes.begin());
  const bool is_batch = kind.items != nullptr && sizes.size() == axes + 1 && sizes[0] > 0;
  if (sizes.size() != axes && !is_batch) {
    throw InputError(fmt::format("{}: shape is {}; expected {}{}", index ? kind.name : "output",
                                 shape_text(shape), axes == 1 ? "a vector" : "a matrix",
                                 kind.items != nullptr ? ", or a batch of them" : ""));
  }
  const Layout layout{is_batch ? sizes[0] : 0, axes == 1 ? 1 : sizes.end()[-2], sizes.back()};
  if (index) require_within_limits(*index, layout);
  return layout;
}

std::vector<size_t> array_shape(const Case& arguments, size_t index) {
  const Shape shape = arguments.shape();
  std::vector<size_t> sizes;
  if (arguments.items_of(index) > 0) sizes.push_back(arguments.items_of(index));
  if (!kTensors[index].is_vector()) sizes.push_back(shape[kTensors[index].rows]);
  sizes.push_back(shape[kTensors[index].cols]);
  return sizes;
}

std::string position_in(const Views& arguments, size_t index, size_t cell) {
  const auto [items, rows, cols] = layout_in(arguments, index);
  std::string text(kTensors[index].name);
  if (items > 0) text += fmt::format("[{}]", cell / cols / rows);
  if (!kTensors[index].is_vector()) text += fmt::format("[{}]", cell / cols % rows);
  return text + fmt::format("[{}]", cell % cols);
}

Shape validate(Views& a) {
  for (size_t index = 0; index < kTensorCount; ++index) {
    if (!a.has(index)) continue;
    const auto& kind = kTensors[index];
    require_within_limits(index, layout_in(a, index));
    if (index < kRequiredTensors && kind.rows != Extent::kFeats && a.tensor(index).cells().empty()) {
      throw InputError(fmt::format("{}: is empty; it needs at least one row and one column", kind.name));
    }
    if (kind.role == Role::kNormBias && !a.has(index - 1)) {
      throw InputError(fmt::format("{}: needs {}; give ones for a norm without a weight", kind.name,
                                   kTensors[index - 1].name));
    }
  }
  if (a.feats.rows() == 0) a.feats = {nullptr, 0, a.spec.latents_in_keys ? a.latents.cols() : a.wk.rows()};
  if (!is_given(a.mask)) a.spec.batch.mask = 0;
  require_one_batch(a);
  const Shape shape = implied_shape(a);
  for (size_t index = 2; index < kTensorCount; ++index) {
    if (a.has(index)) require_shape(a, index, shape);
  }
  require_a_visible_key(a, shape);
  if (!(a.spec.eps > 0) || std::isinf(a.spec.eps))
    throw InputError(fmt::format("eps: {} is not a finite number above 0", a.spec.eps));
  if (!std::isfinite(a.spec.scale.value_or(1)))
    throw InputError(fmt::format("scale: {} is not a finite number", *a.spec.scale));
  return shape;
}

}  // namespace resampler
