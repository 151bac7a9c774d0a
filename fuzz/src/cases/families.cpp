#include "cases/families.hpp"

#include <algorithm>
#include <cmath>

#include "cases/dressing.hpp"
#include "cases/profiles.hpp"

// The magnitudes here are arbitrary unless a comment derives them: no verdict rests on them.
namespace resampler {
namespace {

/// Zeros, but for `passes` entries in each row and each column, or as few more as the shape needs. It keeps
/// the size of what it multiplies.
Matrix sparse_weight(size_t rows, size_t cols, size_t passes, Draw& draw) {
  const double size = 1 / std::sqrt(real(std::min(rows, passes * std::max<size_t>(1, rows / cols))));
  Matrix weight(rows, cols);
  for (size_t pass = 0; pass < passes; ++pass) {
    const std::vector<size_t> order = draw.shuffled(index_range(0, rows));
    for (size_t i = 0; i < std::max(rows, cols); ++i) {
      weight(order[i % rows], i % cols) = size * draw.pick({-1.25, -1.0, -0.75, 0.75, 1.0, 1.25});
    }
  }
  return weight;
}

/// A power of two to scale by, and to scale something else back by, that stays inside the type's range.
double factor_at_level(const Draft& d, std::initializer_list<double> exponents) {
  const double limit = d.dtype == Dtype::kFloat16 ? 5 : 20;
  return std::exp2(std::clamp(d.at_level(exponents), -limit, limit));
}

/// So that the residual hides nothing.
void plain(Draft& d) {
  if (d.draw.one_in(2)) return scale(d.arguments.wo, 8);
  scale(d.arguments.latents, 1.0 / 16);
  scale(d.arguments.wq, 16);
}

/// Each head and latent picks a few keys of its own.
void sharp(Draft& d) {
  scale(d.arguments.wq, d.at_level({3, 6, 2}));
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
  for (size_t index = 0; index < kRequiredTensors; ++index) {
    Matrix* matrix = &d.arguments.tensor(index);
    const bool is_weight = kTensors[index].role == Role::kWeight;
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

/// Past the range of exp in each type, and past the usual stand-ins for minus infinity.
double huge_height(const Draft& d) { return d.at_level({1.2e6, 1500, 2e4, 130, 30}); }

void rows_apart(Draft& d) {
  set_scores(d, {level_at(huge_height(d))}, [](size_t latent) { return latent % 2 == 0 ? 1 : -1; });
}

void rising(Draft& d) {
  const double height = d.at_level({8, 1500, 4, 12, 120, 1500});
  set_scores(d, {d.level % 2 == 0 ? ramp(d, height) : jump(d, height)});
}

/// Padding, whose score is 0, would take all the weight.
Profile below_zero(const Draft& d) { return level_at(-std::log(real(d.shape.keys())) - 3); }

/// Equal weights over values with a mean that drifts: a miscounted key moves it.
void flat(Draft& d) {
  set_scores(d, {{0, [&](size_t key) { return 2 * real(key) / real(d.shape.keys()) - 1; }, 0}});
}

/// The whole output comes from weights of exp(-11), which float16 holds only as subnormals.
void faint(Draft& d) {
  scale(d.arguments.latents, 0);
  scale(d.arguments.feats, 256);
  set_scores(d, {{11, [&](size_t key) { return key < d.shape.feats ? -1 : 0; }, 0}});
  std::ranges::fill(d.arguments.wv.row(0), 0);
}

/// In every head, each latent attends evenly to a group of keys, and each key has a value in one column. An
/// entry of the output is then the weight of a few keys, so no key hides among the others.
void one_hot(Draft& d) {
  const size_t latents = d.shape.latents;
  const size_t width = d.shape.width;
  const size_t head_width = d.shape.head_width;
  if (width < 2) return;
  d.steers_all = true;
  const size_t groups = std::min({latents, head_width, width / 2});
  const size_t columns = std::min({head_width, width - groups, (d.shape.keys() + groups - 1) / groups});
  Case& c = d.arguments;
  for (Matrix* matrix : {&c.latents, &c.feats, &c.wq, &c.wk, &c.wv}) scale(*matrix, 0);
  // The inputs' first columns say a key's group, and their last ones hold its value.
  const auto fill = [&](std::span<double> row, size_t place) {
    row[place % groups] = 1;
    row[width - 1 - place / groups % columns] = d.draw.pick({0.75, 1.0, 1.25});
  };
  for (size_t i = 0; i < latents; ++i) fill(c.latents.row(i), i);
  const std::vector<size_t> places = d.draw.shuffled(index_range(latents, latents + d.shape.feats));
  for (size_t i = 0; i < d.shape.feats; ++i) fill(c.feats.row(i), places[i]);

  const double elsewhere = -(std::log(real(groups)) + 3) * std::sqrt(real(head_width));
  for (size_t head = 0; head < d.shape.heads; ++head) {
    const std::vector<size_t> cols = d.draw.shuffled(index_range(head * head_width, (head + 1) * head_width));
    for (size_t group = 0; group < groups; ++group) {
      c.wq(group, cols[group]) = 1;
      for (size_t other = 0; other < groups; ++other)
        c.wk(other, cols[group]) = other == (group + head) % groups ? 0 : elsewhere;
    }
    for (size_t i = 0; i < head_width; ++i) c.wv(width - 1 - i % columns, cols[i]) = d.draw.pick({-1.0, 1.0});
  }
  scale(c.wo, 4 * std::exp2(std::ilogb(real(columns))));
}

constexpr size_t kProfilesByHead = 10;

/// A large case is dear, so each of its heads does the work of another family. With few heads, the levels go
/// on through the list.
void by_head(Draft& d) {
  const Profile random{0, [](size_t) { return 0; }, 3};
  const std::array<Profile, kProfilesByHead> all{needles(d),     random,     ramp(d, 6),    heavy_first(d),
                                                 falling(d),     needles(d), jump(d, 1500), random,
                                                 level_at(-2e4), raised(d)};
  std::vector<Profile> profiles(all.begin(), all.end());
  std::ranges::rotate(profiles, profiles.begin() + static_cast<int>(d.level * d.shape.heads % all.size()));
  set_scores(d, profiles);
}

constexpr size_t kFamiliesForNorms = 2;
constexpr std::array<Family, 20> kFamilies{
    {{"plain", plain},
     {"huge-negative", [](Draft& d) { set_scores(d, {level_at(-huge_height(d))}); }, kWidthForScores},
     {"huge-positive", [](Draft& d) { set_scores(d, {level_at(huge_height(d))}); }, kWidthForScores},
     {"large-values", large_values},
     {"sharp", sharp},
     {"rows-apart", rows_apart, kWidthForScores},
     {"unbalanced", unbalanced},
     {"scaled-inputs", scaled_inputs},
     {"patterned", patterned},
     {"needles", [](Draft& d) { set_scores(d, {needles(d)}); }, kWidthForScores},
     {"rising", rising, kWidthForScores},
     {"flat", flat, kWidthForScores},
     {"falling", [](Draft& d) { set_scores(d, {falling(d)}); }, kWidthForScores},
     {"faint", faint, kWidthForScores},
     {"below-zero", [](Draft& d) { set_scores(d, {below_zero(d)}); }, kWidthForScores},
     {"heavy-first", [](Draft& d) { set_scores(d, {heavy_first(d)}); }, kWidthForScores},
     {"one-hot", one_hot, 2, true},
     {"by-head", by_head, kWidthForScores, true},
     {"large-mean",
      [](Draft& d) {
        d.row_style = RowStyle::kLargeMean;
        scale(d.arguments.wo, 8);
      }},
     {"near-eps", [](Draft& d) { d.row_style = RowStyle::kNearEps; }}}};

}  // namespace

std::span<const Family> all_families(const Features& block) {
  return std::span(kFamilies).first(kFamilies.size() - (block.has_norm() ? 0 : kFamiliesForNorms));
}

const Family& family_named(std::string_view name) {
  return kFamilies.at(
      static_cast<size_t>(std::ranges::find(kFamilies, name, &Family::name) - kFamilies.begin()));
}

size_t levels_by_head(const Shape& shape) {
  return (kProfilesByHead + shape.key_heads() - 1) / shape.key_heads();
}

Case Recipe::make(Dtype dtype) const {
  Draw inputs(input_seed, Draw::kInputs);
  Draw weights(weight_seed, Draw::kWeights);
  Draw details(detail_seed, Draw::kDetails);
  const auto weight = [&](size_t rows, size_t cols, size_t sparse_terms) {
    return family->is_sparse ? sparse_weight(rows, cols, sparse_terms, weights)
                             : weights.normal(rows, cols, 1 / std::sqrt(real(rows)));
  };
  std::optional<double> given_scale = block.scale;
  if (block.features.has(Feature::kScale) && !given_scale) {
    const double usual = 1 / std::sqrt(real(shape.head_width));
    // No narrower type holds these, but for 1, so a scale that passes through one shows.
    do given_scale = details.pick({1.0, 0.37, 0.13, 1.45, 0.047});
    while (std::abs(std::log2(*given_scale / usual)) < 0.5);
  }
  const Shape core = core_shape(*family, shape, block.features);
  const size_t d = core.width;
  const size_t inner = core.inner();
  Draft draft{{inputs.normal(core.latents, d, 1), inputs.normal(core.feats, d, 1), weight(d, inner, 4),
               weight(d, inner, 4), weight(d, inner, 4), weight(inner, shape.width, 1), core.heads},
              core,
              dtype,
              level,
              details,
              *family,
              block.features,
              given_scale};
  family->shape_values(draft);
  return rounded_to(dtype, dress(std::move(draft), shape, block));
}

}  // namespace resampler
