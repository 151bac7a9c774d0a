#include <bit>

#include "cases/dressing.hpp"

namespace resampler {
namespace {

enum Pattern {
  kHoles,
  kRightPadding,
  kLeftPadding,
  kFirstTilesHidden,
  kHolesAndAGap,
  kOneVisible,
  kAllVisible,
  kNoneVisible
};

void hide(std::span<double> mask, size_t first, size_t end) {
  std::ranges::fill(mask.subspan(first, end - first), 0);
}

void fill_in(std::span<double> mask, Pattern pattern, Draw& draw) {
  const size_t n = mask.size();
  const size_t tile =
      std::bit_floor(std::max<size_t>(n - 1, 1));  // Its edge is an edge of every smaller one.
  const size_t padding = draw.between(1, (n + 1) / 2);
  for (size_t key = 0; key < n && (pattern == kHoles || pattern == kHolesAndAGap); ++key)
    mask[key] = draw.one_in(3) ? 0 : 1;
  if (pattern == kRightPadding) hide(mask, n - padding, n);
  if (pattern == kLeftPadding) hide(mask, 0, padding);
  if (pattern == kFirstTilesHidden) hide(mask, 0, tile);
  if (pattern == kHolesAndAGap) hide(mask, tile / 2, tile);
  if (pattern == kOneVisible || pattern == kNoneVisible) hide(mask, 0, n);
  if (pattern == kOneVisible) mask[draw.pick<size_t>({0, n - 1, draw.between(0, n - 1)})] = 1;
}

/// A hidden feat would win, and has other values than the rest.
void make_loud(Dressing& d, std::span<double> feat) {
  const size_t carriers = d.draft.carriers;
  for (size_t col = 0; col < feat.size() && carriers == 0; ++col) feat[col] *= d.free_feats[col] ? 3 : 1;
  if (carriers == 0) return;
  feat[0] = -2;
  for (size_t col = feat.size(), left = carriers; left > 0;) {
    --col;
    const bool is_added = col >= (d.draft.shape.width + 1) / 2 &&
                          col < (d.draft.shape.width + 1) / 2 + feat.size() - d.draft.shape.width;
    if (is_added) continue;
    feat[col] = 1;
    --left;
  }
}

}  // namespace

void add_mask(Dressing& d) {
  Case& c = d.arguments;
  const size_t n = d.shape.feats;
  c.mask = Matrix(d.shape.items(), n, 1.0);
  c.spec.batch.mask = d.shape.batch;
  const bool hides_winners = !d.draw.one_in(3);
  for (size_t item = 0; item < d.shape.items() && n > 0; ++item) {
    const auto mask = c.mask.row(item);
    // A planned shape is covered by its first item, which must still show a lost key at either end. In a
    // large case, nearly no keys would be a waste.
    const bool keeps_ends = d.draft.family.name == "by-head" && item == 0;
    constexpr size_t kFewFeats = 40;
    const size_t last = n > kFewFeats && item == 0 ? kHolesAndAGap : kNoneVisible;
    fill_in(mask, keeps_ends ? kHoles : static_cast<Pattern>(d.draw.between(0, last)), d.draw);
    if (keeps_ends) mask.front() = mask.back() = 1;
    if (!d.shape.latents_in_keys && !std::ranges::contains(mask, 1.0)) mask[d.draw.between(0, n - 1)] = 1;
    for (size_t key = 0; key < n && hides_winners; ++key) {
      if (mask[key] == 0) make_loud(d, c.feats.row(item * n + key));
    }
  }
}

}  // namespace resampler
