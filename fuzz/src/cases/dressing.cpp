// The magnitudes here are arbitrary: no verdict rests on them.
#include "cases/dressing.hpp"

#include <cmath>
#include <numeric>

namespace resampler {
namespace {

using enum Feature;

double random_sign(Draw& draw) { return draw.one_in(2) ? 1 : -1; }

size_t narrower_width(const Shape& shape) { return std::min(shape.width, shape.feats_width()); }

/// Makes room for more columns in the middle of an input, and for their rows in its weights. Those that are
/// not spare are like the free ones. Gives which columns are then free.
std::vector<bool> widen(Dressing& d, Matrix& input, std::initializer_list<Matrix*> weights, size_t width,
                        size_t spares) {
  const size_t core = d.draft.shape.width;
  const size_t middle = (core + 1) / 2;
  const size_t added = width - core;
  std::vector<size_t> free = index_range(0, core);
  std::erase_if(free, [&](size_t col) { return d.draft.steers_input(col); });

  std::vector<std::optional<size_t>> sources(width);
  std::vector<bool> is_free(width);
  for (size_t col = 0; col < width; ++col) {
    if (col < middle || col >= middle + added) sources[col] = col < middle ? col : col - added;
    if (col >= middle + spares && !sources[col] && !free.empty()) sources[col] = d.draw.pick(free);
    is_free[col] = sources[col] && !d.draft.steers_input(*sources[col]);
  }
  if (added == 0) return is_free;
  const auto is_new = [&](size_t col) { return col >= middle && col < middle + added; };
  const double size = typical_size(input.cells());
  const bool has_constant = spares > 0 && d.block.has(kQkNorm);
  input = tabulate(input.rows(), width, [&](size_t i, size_t col) {
    if (!sources[col]) return has_constant && col == middle + spares - 1 ? 1.0 : 0.0;
    return is_new(col) ? size * d.draw.normal() : input(i, *sources[col]);
  });
  const double share = std::min(1.0, std::sqrt(real(free.size()) / real(added)));
  for (Matrix* weight : weights) {
    *weight = tabulate(width, weight->cols(), [&](size_t row, size_t j) {
      const double x = sources[row] ? (*weight)(*sources[row], j) : 0;
      return is_new(row) && x != 0 ? x * share * random_sign(d.draw) : x;
    });
  }
  return is_free;
}

/// Each head of a group gets queries and a part of Wo of its own.
void add_heads(Dressing& d) {
  const size_t group = d.shape.group;
  const size_t width = d.shape.head_width;
  Case& c = d.arguments;
  c.num_heads = d.shape.heads;
  if (group == 1) return;
  const auto source = [&](size_t col) { return col / width / group * width + col % width; };
  const auto member = [&](size_t col) { return col / width % group; };
  c.wq = tabulate(c.wq.rows(), d.shape.inner(), [&](size_t i, size_t col) {
    const double x = c.wq(i, source(col));
    if (x == 0 || member(col) == 0) return x;
    return x * (d.draft.steers_column(col % width) ? 1 - 0.125 * real(member(col) % 3) : random_sign(d.draw));
  });
  const double share = std::exp2(-std::ilogb(real(group)) / 2.0);
  c.wo = tabulate(d.shape.inner(), c.wo.cols(), [&](size_t row, size_t j) {
    const double x = c.wo(source(row), (j + member(row)) % c.wo.cols());
    return x == 0 ? 0 : x * share * (member(row) == 0 ? 1 : random_sign(d.draw));
  });
}

/// Later items have the first one's rows in another order, with other signs in the free columns.
void add_items(Dressing& d) {
  const auto repeat = [&](Matrix& input, const std::vector<bool>& is_free) {
    const size_t rows = input.rows();
    input = tabulate(d.shape.batch * rows, input.cols(), [&](size_t i, size_t col) {
      const size_t item = i / rows;
      const double x = input((i + item * (1 + rows / 3)) % rows, col);
      return item > 0 && is_free[col] ? x * d.draw.pick({-1.0, -0.75, 0.75, 1.25}) + 0.0 : x;
    });
  };
  repeat(d.arguments.latents, d.free_latents);
  repeat(d.arguments.feats, d.free_feats);
  d.arguments.spec.batch = {d.shape.batch, d.shape.batch};
}

/// For each column, about the size of `input` times the weight.
std::vector<double> product_sizes(double input, const Matrix& weight) {
  std::vector<double> squares(weight.cols());
  for (size_t i = 0; i < weight.rows(); ++i) {
    for (size_t j = 0; j < weight.cols(); ++j) squares[j] += weight(i, j) * weight(i, j);
  }
  for (double& x : squares) x = input * std::sqrt(x);
  return squares;
}

void add_biases(Dressing& d) {
  Case& c = d.arguments;
  const auto bias = [&](const std::vector<double>& sizes, bool is_in_scores) {
    return tabulate(1, sizes.size(), [&](size_t, size_t col) {
      return is_in_scores && d.draft.steers_column(col % d.shape.head_width)
                 ? 0
                 : sizes[col] * d.draw.normal() / 2 + 0.0;
    });
  };
  const double feats = typical_size(c.feats.cells());
  const std::vector<double> values = product_sizes(feats, c.wv);
  c.bq = bias(product_sizes(typical_size(c.latents.cells()), c.wq), true);
  c.bk = bias(product_sizes(feats, c.wk), true);
  c.bv = bias(values, false);
  c.bo = bias(product_sizes(typical_size(values), c.wo), false);
}

void add_positions(Dressing& d) {
  const auto positions = [&](const Matrix& input, size_t rows, const std::vector<bool>& is_free) {
    const double size = 0.75 * typical_size(input.cells());
    return tabulate(rows, input.cols(),
                    [&](size_t, size_t col) { return is_free[col] ? size * d.draw.normal() : 0; });
  };
  d.arguments.latents_pos = positions(d.arguments.latents, d.shape.latents, d.free_latents);
  d.arguments.feats_pos = positions(d.arguments.feats, d.shape.feats, d.free_feats);
}

}  // namespace

double typical_size(std::span<const double> numbers) {
  const double squares = std::inner_product(numbers.begin(), numbers.end(), numbers.begin(), 0.0);
  return squares > 0 ? std::sqrt(squares / real(numbers.size())) : 1;
}

size_t spare_columns(const Family& family, const Features& block) {
  return family.least_width == 1 ? 0 : (block.norms_inputs() ? 2 : 0) + (block.has(kQkNorm) ? 1 : 0);
}

bool has_room(const Family& family, const Shape& shape, const Features& block) {
  return narrower_width(shape) >= family.least_width + spare_columns(family, block) &&
         (shape.head_width >= kHeadWidthForBallast || spare_columns(family, block) == 0 ||
          !block.has(kQkNorm));
}

Shape core_shape(const Family& family, const Shape& shape, const Features& block) {
  const size_t spares = spare_columns(family, block);
  const size_t width = narrower_width(shape);
  Shape core{shape.latents, shape.feats, width >= family.least_width + spares ? width - spares : width,
             shape.key_heads(), shape.head_width};
  core.latents_in_keys = shape.latents_in_keys;
  return core;
}

Case dress(Draft draft, const Shape& shape, const BlockChoice& block) {
  Dressing d{std::move(draft.arguments), draft, shape, block.features, draft.draw};
  Case& c = d.arguments;
  const size_t spares = narrower_width(shape) - draft.shape.width;
  if (spares > 0) d.spare = (draft.shape.width + 1) / 2;
  d.free_latents = widen(d, c.latents, {&c.wq}, shape.width, spares);
  d.free_feats = widen(d, c.feats, {&c.wk, &c.wv}, shape.feats_width(), spares);
  add_heads(d);
  c.spec.residual = !d.block.has(kNoResidual);
  c.spec.latents_in_keys = shape.latents_in_keys;
  c.spec.scale = draft.scale;
  if (draft.scale.value_or(0) != 0) scale(c.wq, 1 / (std::sqrt(real(shape.head_width)) * *draft.scale));
  if (d.block.has(kBias)) add_biases(d);
  if (d.block.has(kPositions)) add_positions(d);
  if (shape.batch > 0) add_items(d);
  if (d.block.has(kMask)) add_mask(d);
  if (d.block.has_norm()) {
    c.spec.norm = d.block.has(kRmsNorm) ? Norm::kRms : Norm::kLayer;
    c.spec.eps = block.eps.value_or(kDefaultEps);
    add_norms(d);
  }
  return std::move(d.arguments);
}

}  // namespace resampler
