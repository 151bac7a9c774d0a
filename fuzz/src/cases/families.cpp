#include "cases/families.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

namespace resampler {
namespace {

double real(size_t n) { return static_cast<double>(n); }

double at_level(const Draft& d, std::initializer_list<double> levels) {
  return std::data(levels)[d.level % levels.size()];
}

/// A power of two to scale by, and to scale something else back by, that stays inside the type's range.
double factor_at_level(const Draft& d, std::initializer_list<double> exponents) {
  const double limit = d.dtype == Dtype::kFloat16 ? 5 : 20;
  return std::exp2(std::clamp(at_level(d, exponents), -limit, limit));
}

/// So that the residual hides nothing.
void plain(Draft& d) {
  if (d.draw.one_in(2)) return scale(d.arguments.wo, 8);
  scale(d.arguments.latents, 1.0 / 16);
  scale(d.arguments.wq, 16);
}

/// Each head and latent picks a few keys of its own.
void sharp(Draft& d) {
  scale(d.arguments.wq, at_level(d, {3, 6, 2}));
  scale(d.arguments.wo, 4);
}

/// A relative error of 1e-7 shows at 4 decimals.
void large_values(Draft& d) { scale(d.arguments.wv, factor_at_level(d, {14, 10, 18})); }

/// The same scores from inputs of another size: absolute thresholds and a narrow residual show.
void scaled_inputs(Draft& d) {
  const double factor = factor_at_level(d, {17, -17, 8, -6});
  scale(d.arguments.latents, factor);
  scale(d.arguments.feats, factor);
  scale(d.arguments.wq, 1 / factor);
  scale(d.arguments.wk, 1 / factor);
}

/// The same output through very large and very small intermediates, which a narrow type loses.
void unbalanced(Draft& d) {
  const double factor = factor_at_level(d, {18, -18, 7, -7});
  scale(d.arguments.wq, factor);
  scale(d.arguments.wk, 1 / factor);
  scale(d.arguments.wv, factor);
  scale(d.arguments.wo, 1 / factor);
}

/// What people write by hand: whole numbers, zeros, constants, ramps and repeated rows.
void patterned(Draft& d) {
  for (Matrix* matrix : d.arguments.matrices()) {
    const bool is_weight = matrix != &d.arguments.latents && matrix != &d.arguments.feats;
    const double share = is_weight ? 1 / real(matrix->rows()) : 1;  // Like terms do not cancel.
    const double unit = std::exp2(std::round(std::log2(share) / 2));
    const double constant = d.draw.normal() * share;
    const size_t cols = matrix->cols();
    const auto cells = matrix->cells();
    const size_t zero_row = d.draw.between(0, matrix->rows());
    const size_t pattern = d.draw.between(0, 7);
    for (size_t i = 0; i < cells.size(); ++i) {
      if (pattern <= 1) cells[i] = std::round(cells[i] / unit) * unit;
      if (pattern == 2) cells[i] = constant;
      if (pattern == 3) cells[i] = (2 * real(i) / real(cells.size()) - 1) * share;
      if (pattern == 4) cells[i] = std::abs(cells[i]) * std::sqrt(share);
      if (pattern == 5 && !is_weight) cells[i] = cells[i % (2 * cols)];
      if (pattern % 5 == 1 && i / cols == zero_row) cells[i] = 0;
    }
  }
}

/// Adds height x gain(latent) x profile(key) to every head's scores, and gives the values a mean, which
/// counts the keys. Column 0 of the inputs carries the gain and the mean, and column 1 the profile.
void set_scores(
    Draft& d, double height, const std::function<double(size_t)>& profile,
    const std::function<double(size_t)>& gain = [](size_t) { return 1.0; }) {
  Case& c = d.arguments;
  const double root_width = std::sqrt(real(d.shape.head_width));
  if (d.dtype == Dtype::kFloat16) {
    height = std::min(height, 24'000 / root_width);  // Unscaled scores must fit.
  }
  if (d.shape.width < 2) {
    return scale(c.wq, std::min(height, d.dtype == Dtype::kFloat16 ? 300 / root_width : 1000));
  }
  for (size_t key = 0; key < d.shape.keys(); ++key) {
    const bool is_feat = key < d.shape.feats;
    const auto row = is_feat ? c.feats.row(key) : c.latents.row(key - d.shape.feats);
    row[0] = is_feat ? 1 : gain(key - d.shape.feats);
    row[1] = profile(key);
  }
  // Huge scores leave a narrow type's weights arbitrary; then only a mean far above the spread can be judged.
  if (height * traits(d.dtype).unit_roundoff() > 0.1) scale(c.wv, 1.0 / 32);
  for (size_t col = 0; col < d.shape.inner(); ++col) {
    c.wv(0, col) = d.draw.pick({-1.5, -1.0, 1.0, 2.0});
    c.wq(1, col) = c.wk(0, col) = c.wk(1, col) = 0;
    if (col % d.shape.head_width != 0) continue;
    for (size_t row = 0; row < d.shape.width; ++row) c.wq(row, col) = c.wk(row, col) = 0;
    c.wq(0, col) = std::sqrt(height);
    c.wk(1, col) = std::sqrt(height) * root_width;
  }
  scale(c.wo, 8);
}

/// Past the range of exp in each type, and past the usual stand-ins for minus infinity.
double huge_height(const Draft& d) { return at_level(d, {1.2e6, 1500, 2e4, 130, 30}); }

void all_positive(Draft& d) {
  set_scores(d, huge_height(d), [](size_t) { return 1; });
}
void all_negative(Draft& d) {
  set_scores(d, huge_height(d), [](size_t) { return -1; });
}
/// Padding, whose score is 0, would take all the weight.
void below_zero(Draft& d) {
  set_scores(d, std::log(real(d.shape.keys())) + 3, [](size_t) { return -1; });
}

void rows_apart(Draft& d) {
  set_scores(
      d, huge_height(d), [](size_t) { return 1; }, [](size_t latent) { return latent % 2 == 0 ? 1 : -1; });
}

/// A few keys take most of the weight: one at an end, and some beside the edges of blocks.
void needles(Draft& d) {
  const size_t last = d.shape.keys() - 1;
  const size_t last_feat = d.shape.feats - std::min<size_t>(d.shape.feats, 1);
  std::vector<size_t> places{std::array{last, size_t{0}, last_feat, d.shape.feats}.at(d.level % 4)};
  for (size_t block = size_t{4} << d.draw.between(0, 2); block <= last; block *= 8) {
    places.push_back(block * d.draw.between(1, last / block) - d.draw.between(0, 1));
  }
  if (last >= 8) places.push_back(d.draw.pick({last, last_feat}));
  set_scores(d, std::log(real(last + 1)) + 2,
             [&](size_t key) { return std::ranges::count(places, key) > 0 ? 1 : 0; });
}

/// The maximum keeps rising, or jumps near the end of the feats, so an online softmax must rescale.
void rising(Draft& d) {
  const double feats = std::max(1.0, real(d.shape.feats));
  const bool jumps = d.level % 2 == 1;
  set_scores(d, at_level(d, {8, 1500, 4, 12, 120, 1500}), [&](size_t key) {
    const double along = std::min(1.0, real(key + 1) / feats);
    return jumps ? std::floor(along + 0.05) : along;
  });
}

void flat(Draft& d) {
  set_scores(d, 1, [&](size_t key) { return 2 * real(key) / real(d.shape.keys()) - 1; });
  scale(d.arguments.wq, 0);
}

constexpr Family kPlain{"plain", plain, false};
constexpr Family kNeedles{"needles", needles, true};
constexpr Family kRising{"rising", rising, true};
constexpr Family kFlat{"flat", flat, true};

}  // namespace

std::span<const Family> all_families() {
  static constexpr std::array<Family, 12> kAll{{kPlain,
                                                {"huge-negative", all_negative, true},
                                                {"huge-positive", all_positive, true},
                                                {"large-values", large_values, false},
                                                {"sharp", sharp, false},
                                                {"rows-apart", rows_apart, true},
                                                {"unbalanced", unbalanced, false},
                                                {"scaled-inputs", scaled_inputs, false},
                                                {"patterned", patterned, false},
                                                kNeedles,
                                                kRising,
                                                kFlat}};
  return kAll;
}

std::span<const Family> edge_families() {
  static constexpr std::array<Family, 5> kEdges{
      {kNeedles, {"below-zero", below_zero, true}, kRising, kFlat, kPlain}};
  return kEdges;
}

}  // namespace resampler
