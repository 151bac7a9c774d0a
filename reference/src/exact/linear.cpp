// Positions and a constant 1 become more columns of the inputs, and biases the weights' rows for that 1.
// Hidden feats are left out, grouped heads get copies of their columns, and bo is one more head with constant
// values.
// Of a norm only the bias is kept: roots.cpp says where that does no harm.
#include "exact/linear.hpp"

#include <algorithm>

#include "exact/cancel.hpp"
#include "exact/exact_matrix.hpp"
#include "exact/roots.hpp"

namespace resampler::exact {
namespace {

Matrix rational_part(Matrix rows, MatrixView norm_weight, MatrixView norm_bias) {
  if (!is_given(norm_weight)) return rows;
  return tabulate(rows.rows(), rows.cols(),
                  [&](size_t, size_t j) { return is_given(norm_bias) ? norm_bias(0, j) : 0; });
}

/// [rows, positions, 1], without positions if there are none.
Matrix widened(const Matrix& rows, MatrixView positions) {
  Matrix wide(rows.rows(), rows.cols() + positions.cols() + 1, 1.0);
  paste(rows, wide, 0, 0);
  paste(positions, wide, 0, rows.cols());
  return wide;
}

/// The weight for such inputs, with `spare` more columns.
Matrix widened(MatrixView weight, const Matrix& inputs, bool sees_positions, MatrixView bias, size_t spare) {
  Matrix wide(inputs.cols(), weight.cols() + spare);
  paste(weight, wide, 0, 0);
  if (sees_positions && inputs.cols() > weight.rows() + 1) paste(weight, wide, weight.rows(), 0);
  paste(bias, wide, inputs.cols() - 1, 0);
  return wide;
}

Matrix for_every_head(MatrixView shared, const Shape& shape) {
  const size_t width = shape.head_width;
  return tabulate(shared.rows(), is_given(shared) ? shape.inner() : 0, [&](size_t i, size_t j) {
    return shared(i, shape.key_head(j / width) * width + j % width);
  });
}

}  // namespace

std::vector<size_t> visible_feats(const Problem& item) {
  std::vector<size_t> keys = item.visible_keys();
  std::erase_if(keys, [&](size_t key) { return key >= item.shape().feats; });
  return keys;
}

std::vector<size_t> heads_that_reach(const Linear& linear, std::span<const size_t> cols) {
  const auto has_weights = [&](size_t k) {
    return std::ranges::any_of(cols, [&](size_t col) { return linear.wo(k, col) != 0; });
  };
  std::vector<size_t> firsts;
  for (size_t first = 0; first < linear.inner(); first += linear.head_width) {
    if (std::ranges::any_of(index_range(first, first + linear.head_width), has_weights) &&
        !is_zero(column_range(linear.wv, first, linear.head_width)))
      firsts.push_back(first);
  }
  return firsts;
}

Linearised linearise(const Problem& p, const std::function<bool(Entry)>& is_wanted, Product product) {
  const Shape& shape = p.shape();
  const std::vector<size_t> keys = p.visible_keys();
  const Matrix latents = rational_part(copy_of(p->latents), p->latents_norm_weight, p->latents_norm_bias);
  const Matrix feats =
      rational_part(take_rows(p->feats, visible_feats(p)), p->feats_norm_weight, p->feats_norm_bias);
  const Matrix positions = p.key_positions();

  Linear block;
  block.head_width = shape.head_width;
  block.residual = p->spec.residual ? copy_of(p->latents) : Matrix(shape.latents, shape.width);
  block.queries = widened(latents, p->latents_pos);
  block.context = widened(shape.latents_in_keys ? stacked(feats, latents) : feats,
                          is_given(positions) ? take_rows(positions, keys) : Matrix());
  const size_t spare = is_zero(p->bo) ? 0 : shape.head_width;
  block.wq = widened(p->wq, block.queries, true, p->bq, spare);
  block.wk = widened(for_every_head(p->wk, shape), block.context, true, {},
                     spare);  // bk moves all of a row's scores alike.
  block.wv = widened(for_every_head(p->wv, shape), block.context, false, for_every_head(p->bv, shape), spare);
  block.wo = stacked(copy_of(p->wo), Matrix(spare, shape.width));
  if (spare > 0) {
    block.wv(block.wv.rows() - 1, shape.inner()) = 1;
    paste(p->bo, block.wo, shape.inner(), 0);
  }
  // A 1 that nothing uses would only make the integers longer.
  if (is_zero(p->bq)) paste(Matrix(shape.latents, 1), block.queries, 0, block.queries.cols() - 1);
  if (is_zero(p->bv) && spare == 0) paste(Matrix(keys.size(), 1), block.context, 0, block.context.cols() - 1);

  std::vector<size_t> cols = index_range(0, shape.width);
  const std::vector<size_t> rows = index_range(0, shape.latents);
  std::erase_if(cols, [&](size_t col) {
    return std::ranges::none_of(rows, [&](size_t row) { return is_wanted({row, col}); });
  });
  if (std::max(block.queries.cols(), block.context.cols()) > ExactMatrix::kMostDepth) cols.clear();
  if (p.features().has_norm()) cols = columns_free_of_roots(p, block, std::move(cols), product);
  std::vector<bool> stands_in(shape.width);
  for (const size_t col : cols) stands_in[col] = true;
  if (const std::optional<double> scale = p->spec.scale) {
    for (double& x : block.wq.cells()) x = *scale > 0 ? x : *scale < 0 ? -x : 0;
    block.scale = *scale == 0 ? 1 : std::abs(*scale);
  }
  strike_out_cancelling_terms(block, cols);
  return {std::move(block), std::move(stands_in)};
}

}  // namespace resampler::exact
