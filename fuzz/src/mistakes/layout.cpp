// Mistakes in which columns belong to which head, and to which of Q, K and V.
#include <fmt/format.h>

#include "mistakes/catalogue.hpp"

namespace resampler {
namespace {

/// Whether Q, K and V can be cut into heads in another way, once the first half of the formula is done.
bool has_plain_columns(const Wiring& w) { return w.shape.group == 1 && !w.features.has(Feature::kQkNorm); }

/// `source(row, col, rows, shape)` is the flat index that the wrong split puts at (row, col).
std::vector<Variant> wrong_head_layout(size_t (*source)(size_t, size_t, size_t, const Shape&),
                                       const char* text) {
  const auto variant = [=](bool in_split, bool in_merge, const char* where) -> Variant {
    return [=](Wiring& w, const Contract&) -> std::string {
      if (w.shape.heads == 1 || !has_plain_columns(w)) return {};
      const auto split = [=, shape = w.shape](const Matrix& from) {
        return tabulate(from.rows(), from.cols(),
                        [&](size_t i, size_t j) { return from.cells()[source(i, j, from.rows(), shape)]; });
      };
      const auto merge = [=, shape = w.shape](const Matrix& from) {
        Matrix to = from;
        for (size_t i = 0; i < from.rows(); ++i) {
          for (size_t j = 0; j < from.cols(); ++j) to.cells()[source(i, j, from.rows(), shape)] = from(i, j);
        }
        return to;
      };
      if (in_split) w.split = split;
      if (in_merge) w.merge = merge;
      return fmt::format("heads are {} {}", where, text);
    };
  };
  return {variant(true, true, "split and merged"), variant(true, false, "split"),
          variant(false, true, "merged")};
}

size_t interleaved(size_t row, size_t col, size_t /*rows*/, const Shape& s) {
  return row * s.inner() + col % s.head_width * s.heads + col / s.head_width;
}

size_t reshaped(size_t row, size_t col, size_t rows, const Shape& s) {
  return (col / s.head_width * rows + row) * s.head_width + col % s.head_width;
}

/// The columns are cut into `count(shape)` heads. The scale goes by the width that this leaves them, or by
/// the right one.
std::vector<Variant> other_head_counts(const std::vector<std::function<size_t(const Shape&)>>& counts) {
  std::vector<Variant> variants;
  for (const auto& count : counts) {
    for (const bool follows_width : {true, false}) {
      variants.emplace_back([=](Wiring& w, const Contract&) -> std::string {
        const size_t heads = count(w.shape);
        const size_t inner = w.shape.inner();
        if (!has_plain_columns(w) || heads == 0 || heads == w.shape.heads || inner % heads != 0) return {};
        add_rewrite(w, [=](Case& c) { c.num_heads = heads; });
        if (follows_width) w.scale = 1 / std::sqrt(real(inner / heads));
        const Shape right = w.shape;
        w.shape.heads = heads;
        w.shape.head_width = inner / heads;
        return fmt::format("attention runs {}; split them into {} of width {}, each with its own softmax",
                           heads == 1 ? fmt::format("once over all {} columns", inner)
                                      : fmt::format("over {} heads of the {} columns", heads, inner),
                           right.heads == 1 ? "1 head" : fmt::format("{} heads", right.heads),
                           right.head_width);
      });
    }
  }
  return variants;
}

std::vector<Variant> wrong_head_counts() {
  std::vector<std::function<size_t(const Shape&)>> counts{
      [](const Shape& s) { return s.head_width; },
      [](const Shape& s) { return s.heads % 2 == 0 ? s.heads / 2 : 0; },
      [](const Shape& s) { return s.heads * 2; }};
  for (const size_t usual : {8, 2, 4, 12, 16}) counts.emplace_back([=](const Shape&) { return usual; });
  for (const size_t width : {64, 32, 128})
    counts.emplace_back([=](const Shape& s) { return s.inner() % width == 0 ? s.inner() / width : 0; });
  return other_head_counts(counts);
}

enum class Fusing { kByPart, kByHead, kByColumn };

/// Where a column of one of `parts` weights lies when they are fused into one.
size_t fused_place(Fusing fusing, size_t part, size_t parts, size_t col, const Shape& s) {
  const size_t run = fusing == Fusing::kByPart ? s.key_inner() : fusing == Fusing::kByHead ? s.head_width : 1;
  return (col / run * parts + part) * run + col % run;
}

/// K and V, or Q too, come from one product whose columns are packed in one way and unpacked in another.
Variant unpacks_wrongly(bool with_queries, Fusing packed, Fusing unpacked) {
  using Parts = std::vector<Matrix Case::*>;
  const auto repack = [=](Case& c, const Shape& shape, Parts parts) {
    if (!with_queries) parts.erase(parts.begin());
    if (!std::ranges::all_of(parts, [&](auto part) { return is_given(c.*part); })) return;
    Grid<std::pair<size_t, size_t>> sources(1, parts.size() * shape.key_inner());
    for (size_t part = 0; part < parts.size(); ++part) {
      for (size_t col = 0; col < shape.key_inner(); ++col)
        sources(0, fused_place(packed, part, parts.size(), col, shape)) = {part, col};
    }
    const Case right = c;
    for (size_t part = 0; part < parts.size(); ++part) {
      c.*parts[part] = tabulate((right.*parts[part]).rows(), shape.key_inner(), [&](size_t i, size_t col) {
        const auto [from_part, from_col] = sources(0, fused_place(unpacked, part, parts.size(), col, shape));
        return (right.*parts[from_part])(i, from_col);
      });
    }
  };
  const auto rewrite = [=](Case& c) {
    repack(c, c.shape(), {&Case::wq, &Case::wk, &Case::wv});
    repack(c, c.shape(), {&Case::bq, &Case::bk, &Case::bv});
  };
  const auto layout = [=](Fusing fusing) {
    constexpr std::array kLayouts{"({}, heads, d_h)", "(heads, {}, d_h)", "(heads, d_h, {})"};
    return fmt::format(fmt::runtime(kLayouts.at(std::to_underlying(fusing))), with_queries ? 3 : 2);
  };
  return only_if(
      [=](const Wiring& w) { return !with_queries || (w.shape.group == 1 && w.shape.other_width == 0); },
      rewrites(rewrite,
               fmt::format("the fused {} weights are packed as {}, but read as {}",
                           with_queries ? "Q, K and V" : "K and V", layout(packed), layout(unpacked))));
}

std::vector<Variant> wrong_fusings() {
  using enum Fusing;
  std::vector<Variant> variants;
  for (const auto& [packed, unpacked] :
       {std::pair(kByPart, kByHead), {kByHead, kByPart}, {kByPart, kByColumn}}) {
    for (const bool with_queries : {true, false})
      variants.push_back(unpacks_wrongly(with_queries, packed, unpacked));
  }
  return variants;
}

}  // namespace

std::vector<Mistake> layout_mistakes() {
  return {
      {"heads-interleaved",
       wrong_head_layout(
           interleaved, "with every h-th column; head i owns the contiguous columns i*d_h to (i+1)*d_h - 1")},
      {"heads-reshaped",
       in_both_key_orders(wrong_head_layout(
           reshaped, "by a reshape alone; (rows, h, d_h) and (h, rows, d_h) are a transpose apart"))},
      {"heads-ignored", other_head_counts({[](const Shape&) { return size_t{1}; }})},
      {"head-count", wrong_head_counts()},
      {"fused-qkv-layout", wrong_fusings()},
  };
}

}  // namespace resampler
