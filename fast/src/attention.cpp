#include <array>

#include "pass.hpp"
#include "resampler/execution.hpp"

namespace resampler {

using kernels::multiply;
using kernels::Operand;
using kernels::Panel;
using kernels::Write;

namespace {

/// Rows [first, first + count) of [feats; latents], which lie in at most two arrays.
struct KeyBlock {
  const Problem& problem;
  size_t first, count;

  Write write() const { return first == 0 ? Write::kReplace : Write::kAdd; }

  /// Calls `f(rows, their offset in the block)`.
  template <class F>
  void for_each_part(F f) const {
    const size_t feats = problem->feats.rows();
    const size_t from_feats = first < feats ? std::min(count, feats - first) : 0;
    if (from_feats > 0) f(Operand::of(problem->feats).take_rows(first, from_feats), size_t{0});
    if (from_feats == count) return;
    f(Operand::of(problem->latents).take_rows(first + from_feats - feats, count - from_feats), from_feats);
  }
};

template <class F>
void for_each_key_block(const Problem& problem, const Plan& plan, F f) {
  for (size_t first = 0; first < plan.shape.keys(); first += plan.key_block) {
    checkpoint();
    f(KeyBlock{problem, first, std::min(plan.key_block, plan.shape.keys() - first)});
  }
}

void raise_to_largest_square(const Operand& rows, double& largest) {
  std::array<double, kMaxKeyBlock> squares{};
  kernels::sum_squares(rows, squares.data());
  largest = std::max(largest, std::ranges::max(squares));
}

}  // namespace

void Pass::attend_direct(const Share& share, const Workspace& space) const {
  const size_t width = plan_.shape.head_width;

  for_each_key_block(problem_, plan_, [&](const KeyBlock& block) {
    block.for_each_part(
        [&](const Operand& rows, size_t at) { transpose_into(rows, space.context.at(0, at)); });
    multiply(head_columns(problem_->wk, share.first_head, share.heads), space.context, space.keys,
             block.count);
    multiply(head_columns(problem_->wv, share.first_head, share.heads), space.context, space.values,
             block.count);
    for (size_t i = 0; i < share.heads; ++i) {
      const size_t head = share.first_head + i;
      const Operand keys = space.keys.at(i * width, 0).as_operand(width, block.count).transposed();
      const Operand values = space.values.at(i * width, 0).as_operand(width, block.count);
      if (measurements_ != nullptr) {
        raise_to_largest_square(keys, measurements_->keys[head]);
        raise_to_largest_square(values.transposed(), measurements_->values[head]);
      }
      for (size_t query = 0; query < share.queries; query += kQueriesAtOnce) {
        const size_t cols = std::min(kQueriesAtOnce, share.queries - query);
        const Panel softmax = space.softmax.at(i * kernels::kSoftmaxRows, query);
        const Panel out = heads_.at(head * width, query);
        multiply(keys, q_.at(head * width, query), space.scores, cols);
        kernels::fold_scores(space.scores, block.count, cols, width, softmax, block.write());
        if (block.first > 0) kernels::apply_factor(out, out, width, cols, softmax);
        multiply(values, space.scores, out, cols, block.write());
        if (block.first + block.count < plan_.shape.keys()) continue;
        kernels::invert_totals(softmax, cols);
        kernels::apply_factor(out, out, width, cols, softmax);
      }
    }
  });
}

/// The queries of all the share's heads stand side by side, so the keys are read once for all of them.
void Pass::attend_reordered(const Share& share, const Workspace& space) const {
  const size_t d = plan_.shape.width;
  const size_t width = plan_.shape.head_width;
  const size_t cols = share.heads * share.queries;
  // In rising order: a head's last vector spills into the next head's lanes.
  for (size_t i = 0; i < share.heads; ++i) {
    const size_t head = share.first_head + i;
    const Panel folded = space.folded.at(0, i * share.queries);
    multiply(Operand::of(problem_->wk).take_depth(head * width, width),
             q_.at(head * width, share.first_query), folded, share.queries);
    if (measurements_ == nullptr) continue;
    kernels::sum_squares(folded.as_operand(d, share.queries).transposed(),
                         &measurements_->folded_queries(head, share.first_query));
  }
  const Panel folded = plan_.double_double() ? space.folded : space.folded.rounded();
  for_each_key_block(problem_, plan_, [&](const KeyBlock& block) {
    block.for_each_part(
        [&](const Operand& rows, size_t at) { multiply(rows, folded, space.scores.at(at, 0), cols); });
    kernels::fold_scores(space.scores, block.count, cols, width, space.softmax, block.write());
    if (block.first > 0) kernels::apply_factor(space.mixed, space.mixed, d, cols, space.softmax);
    block.for_each_part([&](const Operand& rows, size_t at) {
      multiply(rows.transposed(), space.scores.at(at, 0), space.mixed, cols,
               at == 0 ? block.write() : Write::kAdd);
    });
  });
  kernels::invert_totals(space.softmax, cols);
  for (size_t i = 0; i < share.heads; ++i) {
    const size_t head = share.first_head + i;
    const Panel out = heads_.at(head * width, share.first_query);
    multiply(head_columns(problem_->wv, head), space.mixed.at(0, i * share.queries), out, share.queries);
    kernels::apply_factor(out, out, width, share.queries, space.softmax.at(0, i * share.queries));
  }
}

}  // namespace resampler
