#include "pass.hpp"
#include "resampler/execution.hpp"

namespace resampler {

using kernels::multiply;
using kernels::Panel;
using kernels::Write;

void Pass::project_block(MatrixView weight, const Share& share, const Context::Block& block, Context::Use use,
                         const Workspace& space) const {
  const size_t first = plan_.shape.key_head(share.first_head);
  const size_t count = plan_.shape.key_head(share.first_head + share.heads - 1) + 1 - first;
  multiply(head_columns(weight, first, count), context_.columns(block, use, space.context),
           use == Context::kForKeys ? space.keys : space.values, block.count);
}

Panel Pass::part_for(const Panel& projected, const Share& share, size_t head) const {
  const Shape& shape = plan_.shape;
  return projected.at((shape.key_head(head) - shape.key_head(share.first_head)) * shape.head_width, 0);
}

void Pass::form_keys(const Share& share, const Context::Block& block, const Workspace& space) const {
  const Shape& shape = plan_.shape;
  const kernels::NormStep norm = key_norm();
  project_block(problem_->wk, share, block, Context::kForKeys, space);
  kernels::Spread spread;
  std::array<double, kMaxKeyBlock> gains;
  for (size_t head = share.first_head; head < share.first_head + share.heads; ++head) {
    const Panel keys = part_for(space.keys, share, head);
    // Without a norm, bk moves all of a query's scores alike, and is left out.
    if (is_given(norm.weight) && (head == share.first_head || head % shape.group == 0)) {
      kernels::add_bias(keys, block.count, head_entries(problem_->bk, shape.key_head(head)));
      spread = kernels::normalise(keys, block.count, norm, gains.data());
    }
    if (measurements_ == nullptr || share.first_query > 0) continue;
    if (is_given(norm.weight))
      std::copy_n(gains.begin(), block.count, &measurements_->key_gains(head, block.first));
    Measurements::Head& measured = measurements_->heads[head];
    raise_to_largest_square(keys.as_operand(shape.head_width, block.count).transposed(), measured.keys);
    measured.key_spread.include(spread);
  }
}

void Pass::apply_kept_gains(const Share& share, const Context::Block& block, const Workspace& space) const {
  const size_t width = plan_.shape.head_width;
  const size_t cols = share.heads * share.queries;
  for (size_t i = 0; i < share.heads && is_given(problem_->bk); ++i) {
    const size_t head = share.first_head + i;
    multiply(head_columns(problem_->bk, plan_.shape.key_head(head)).transposed(),
             q_.at(head * width, share.first_query), space.shifts.at(0, i * share.queries), share.queries);
  }
  const auto for_each_score = [&](auto use) {
    for (size_t key = 0; key < block.count; ++key) {
      for (size_t col = 0; col < cols; ++col) use(key, col, share.first_head + col / share.queries);
    }
  };
  for_each_score([&](size_t key, size_t col, size_t head) {
    *space.gains.at(key, col).hi = (*plan_.kept_gains)(head, block.first + key);
  });
  kernels::shift_and_scale(space.scores, block.count, cols, space.shifts, space.gains);
  for_each_score([&](size_t key, size_t col, size_t head) {
    measurements_->scores(head * plan_.queries + share.first_query + col % share.queries, block.first + key) =
        *space.scores.at(key, col).hi;
  });
}

Factor Pass::keys_of(size_t head, const Share& share, const Context::Block& block,
                     const Workspace& space) const {
  return Factor::of(part_for(space.keys, share, head), plan_.shape.head_width, block.count).transposed();
}

void Pass::attend_direct(const Share& share, const Workspace& space) const {
  const size_t width = plan_.shape.head_width;
  for (size_t index = 0; index < context_.blocks(); ++index) {
    checkpoint();
    const Context::Block block = context_.block(index);
    form_keys(share, block, space);
    project_block(problem_->wv, share, block, Context::kForValues, space);
    for (size_t i = 0; i < share.heads; ++i) {
      const size_t head = share.first_head + i;
      const Factor keys = keys_of(head, share, block, space);
      const Factor values = Factor::of(part_for(space.values, share, head), width, block.count);
      if (measurements_ != nullptr)
        raise_to_largest_square(values.hi.transposed(), measurements_->heads[head].values);
      for (size_t query = 0; query < share.queries; query += kQueriesAtOnce) {
        const size_t cols = std::min(kQueriesAtOnce, share.queries - query);
        const Panel softmax = space.softmax.at(i * kernels::kSoftmaxRows, query);
        const Panel out = heads_.at(head * width, query);
        keys.multiply(q_.at(head * width, query), space.scores, cols);
        kernels::fold_scores(space.scores, block.count, cols, plan_.scale, softmax, block.write());
        if (block.first > 0) kernels::apply_factor(out, out, width, cols, softmax);
        values.multiply(space.scores, out, cols, block.write());
        if (index + 1 < context_.blocks()) continue;
        kernels::invert_totals(softmax, cols);
        kernels::apply_factor(out, out, width, cols, softmax);
      }
    }
  }
}

/// The queries of all the share's heads stand side by side, so the keys are read once for all of them.
void Pass::attend_reordered(const Share& share, const Workspace& space) const {
  const Shape& shape = plan_.shape;
  const size_t d = shape.feats_width();
  const size_t width = shape.head_width;
  const size_t cols = share.heads * share.queries;
  // In rising order: a head's last vector spills into the next head's lanes.
  for (size_t i = 0; i < share.heads && !plan_.forms_keys; ++i) {
    const size_t head = share.first_head + i;
    const Panel folded = space.folded.at(0, i * share.queries);
    multiply(Operand::of(problem_->wk).take_depth(shape.key_head(head) * width, width),
             q_.at(head * width, share.first_query), folded, share.queries);
    if (measurements_ == nullptr) continue;
    kernels::sum_squares(folded.as_operand(d, share.queries).transposed(),
                         &measurements_->folded_queries(head, share.first_query));
  }
  const Panel folded = plan_.double_double() ? space.folded : space.folded.rounded();
  for (size_t index = 0; index < context_.blocks(); ++index) {
    checkpoint();
    const Context::Block block = context_.block(index);
    if (plan_.forms_keys) {
      form_keys(share, block, space);
      for (size_t i = 0; i < share.heads; ++i) {
        const size_t head = share.first_head + i;
        keys_of(head, share, block, space)
            .multiply(q_.at(head * width, share.first_query), space.scores.at(0, i * share.queries),
                      share.queries);
      }
    } else {
      context_.for_each_part(block, Context::kForKeys, [&](const Factor& rows, size_t at) {
        rows.multiply(folded, space.scores.at(at, 0), cols);
      });
      if (plan_.kept_gains != nullptr) apply_kept_gains(share, block, space);
    }
    kernels::fold_scores(space.scores, block.count, cols, plan_.scale, space.softmax, block.write());
    if (block.first > 0) kernels::apply_factor(space.mixed, space.mixed, d, cols, space.softmax);
    context_.for_each_part(block, Context::kForValues, [&](const Factor& rows, size_t at) {
      rows.transposed().multiply(space.scores.at(at, 0), space.mixed, cols,
                                 at == 0 ? block.write() : Write::kAdd);
    });
  }
  kernels::invert_totals(space.softmax, cols);
  for (size_t i = 0; i < share.heads; ++i) {
    const size_t head = share.first_head + i;
    const Panel out = heads_.at(head * width, share.first_query);
    multiply(head_columns(problem_->wv, shape.key_head(head)), space.mixed.at(0, i * share.queries), out,
             share.queries);
    kernels::apply_factor(out, out, width, share.queries, space.softmax.at(0, i * share.queries));
  }
}

}  // namespace resampler
