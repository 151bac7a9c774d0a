#include "cases/profiles.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

namespace resampler {
namespace {

/// Derived: exp(-750) is 0 even in float64. Twice that leaves no doubt.
constexpr double kPastExp = 1500;

/// Derived: unscaled scores, with `is_fair`'s headroom of 2.5, must stay under float16's 65,504.
double height_in_range(const Draft& d, double height) {
  if (d.dtype != Dtype::kFloat16) return height;
  const double most = 24'000 / std::sqrt(real(d.shape.head_width));
  // Arbitrary: options leave the scores only roughly as they are.
  return std::min(height,
                  d.block.empty() ? most : std::min(most, 24'000 * std::abs(d.scale.value_or(1))) / 2);
}

/// Column 0 of the inputs is the gain, and `carrier` is the profile.
void steer_head(Draft& d, size_t head, const Profile& profile, size_t carrier, size_t carriers) {
  Case& c = d.arguments;
  const size_t width = d.shape.head_width;
  // Arbitrary, and past float32's exp. Heads share a norm's weight, so a far higher one would blur the
  // others.
  constexpr double kHighestUnderOneNorm = 120;
  const bool shares_a_norm = d.block.has(Feature::kQkNorm) && carriers > 1;
  const double height =
      height_in_range(d, std::min(profile.height, shares_a_norm ? kHighestUnderOneNorm : HUGE_VAL));
  // Huge scores leave a narrow type's weights arbitrary; then only a mean far above the spread can be judged.
  double top = -1;
  for (size_t key = 0; key < d.shape.keys(); ++key) top = std::max(top, profile.along(key));
  const bool is_blurred = height * std::abs(top) * traits(d.dtype).unit_roundoff() > 0.1;
  const size_t first = head * width;
  const size_t last = first + width - 1;
  const double root = std::sqrt(width == 1 ? height : height / 2);
  for (size_t row = 0; row < d.shape.width; ++row) {
    const bool is_carrier = row + carriers >= d.shape.width;
    for (size_t col = first; col <= last; ++col) {
      // The profile goes half through each end of the head, so that losing either column is loud.
      const bool is_steered = height > 0 && (col == first || (col == last && width != 2));
      c.wq(row, col) *= is_steered || is_carrier ? 0 : profile.noise;
      if (is_steered || is_carrier || row == 0) c.wk(row, col) = 0;
      if (is_blurred) c.wv(row, col) /= 32;
    }
  }
  for (size_t col = first; col <= last; ++col) {
    c.wv(0, col) = d.draw.pick({-1.5, -1.0, 1.0, 2.0});
    if (profile.lean != 0) c.wv(carrier, col) = profile.lean * c.wv(0, col);
  }
  if (height == 0) return;
  for (const size_t col : {first, width == 2 ? first : last}) {
    c.wq(0, col) = width == 2 ? 2 * root : root;
    c.wk(carrier, col) = root * std::sqrt(real(width));
  }
}

double share_of_feats(const Shape& shape, size_t key) {
  return key < shape.feats ? real(key + 1) / real(shape.feats) : 0;
}

}  // namespace

void set_scores(Draft& d, const std::vector<Profile>& profiles, const std::function<double(size_t)>& gain) {
  Case& c = d.arguments;
  if (d.shape.width < 2) {                  // No room to steer, so the scores are only made as large.
    constexpr double kLargestProduct = 80;  // Of the four random factors of a score, with room to spare.
    return scale(
        c.wq, std::min(1000.0, std::min(profiles[0].height, height_in_range(d, HUGE_VAL) / kLargestProduct)));
  }
  const size_t carriers =
      std::min({profiles.size(), d.shape.heads, std::max<size_t>(1, d.shape.width - kWidthForScores + 1)});
  d.carriers = carriers;
  for (size_t key = 0; key < d.shape.feats + d.shape.latents; ++key) {
    const bool is_feat = key < d.shape.feats;
    const auto row = is_feat ? c.feats.row(key) : c.latents.row(key - d.shape.feats);
    row[0] = is_feat ? 1 : gain(key - d.shape.feats);
    for (size_t i = 0; i < carriers; ++i) row[row.size() - 1 - i] = profiles[i].along(key);
  }
  // With few columns random values can all be alike, and under a norm's noise they may be too near. Losing a
  // key then changes nothing that shows. So the needles get means of their own. All the numbers are
  // arbitrary.
  constexpr size_t kFewColumns = 8;
  if (profiles[0].has_needles && d.shape.feats > 0) {
    for (size_t key = 0; key < d.shape.feats && d.block.has_norm(); ++key)
      c.feats(key, 0) = key + 1 == d.shape.keys() ? 4 : -2;
    if (d.shape.width < kFewColumns || d.block.has_norm()) c.feats(0, 0) = -8;
  }
  for (size_t head = 0; head < d.shape.heads; ++head) {
    const size_t i = (d.shape.heads - 1 - head) % carriers;
    steer_head(d, head, profiles[i], d.shape.width - 1 - i, carriers);
  }
  scale(c.wo, 8);  // So that the residual hides nothing.
}

Profile needles(Draft& d) {
  const size_t last = d.shape.keys() - 1;
  const size_t feats = d.shape.feats;
  // Scores, all arbitrary: near enough to the top for each needle to keep a tenth of the weight.
  std::map<size_t, double> scores{
      {last, 0}, {feats - std::min<size_t>(feats, 1), -0.5}, {0, -0.75}, {feats, -0.75}};
  // The edge of the largest tile is an edge of every smaller one.
  const size_t edge = std::bit_floor(std::max<size_t>(last, 1));
  for (const size_t key : {edge - 1, edge, d.draw.between(0, last)}) scores.emplace(key, -0.75);
  const double height = std::log(real(last + 1)) + 2;
  const auto along = [=](size_t key) { return scores.contains(key) ? scores.at(key) / height : -1; };
  return {height, along, 0.1, 0, true};  // Little enough noise for the last key to stay on top.
}

Profile ramp(const Draft& d, double height) {
  return {height, [shape = d.shape](size_t key) { return share_of_feats(shape, key) - 1; }};
}

Profile jump(const Draft& d, double height) {
  return {height, [shape = d.shape](size_t key) { return share_of_feats(shape, key) >= 0.95 ? 0 : -1; }};
}

Profile falling(const Draft& d) {
  const size_t few = std::clamp<size_t>(d.shape.keys() / 4, 1, 8);
  return {kPastExp, [=](size_t key) { return key < few ? 0 : -1; }};
}

Profile heavy_first(const Draft& d) {
  // Derived: a tile of t keys adds t exp(-gap) to a sum near 1, and is lost if that is under half a unit
  // roundoff u. Forty such tiles lose 20 u in all, which is well outside an allowance.
  constexpr double kTiles = 40;
  const double unit = traits(std::max(d.dtype, Dtype::kFloat16)).unit_roundoff();
  const double gap = std::log(2 * std::max(1.0, real(d.shape.keys()) / kTiles) / unit);
  return {gap, [](size_t key) { return key == 0 ? 0 : -1; }, 0.25, 2};
}

Profile raised(const Draft& d) {
  return {kPastExp,
          [last = d.shape.keys() - 1](size_t key) { return key == last || key == last / 2 ? 1 : 0.5; }, 1,
          -0.75};
}

Profile level_at(double score) {
  return {std::abs(score), [=](size_t) { return score < 0 ? -1 : 1; }};
}

}  // namespace resampler
