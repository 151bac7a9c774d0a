#pragma once

#include <vector>

#include "context.hpp"

namespace resampler {

/// Lanes of queries that share one reading of the keys.
inline constexpr size_t kQueriesAtOnce = 128;

/// Squared norms of computed intermediates, and how norms amplified errors, for the bound.
struct Measurements {
  struct Head {
    double keys = 0, values = 0;  ///< The largest, where they are formed.
    kernels::Spread query_spread, key_spread;
  };

  std::vector<double> normed_latents, placed_latents;  ///< For each query, before and after the positions.
  double key_rows = 0, value_rows = 0;                 ///< The largest that Wk and Wv are applied to.
  kernels::Spread query_spread;                        ///< Of the latents as queries...
  kernels::Spread latents_spread, feats_spread;        ///< ...and of the context.
  Matrix queries;                                      ///< Rows are heads; columns are queries.
  Matrix folded_queries;                               ///< Likewise of Q Wk^T, where K is not formed.
  std::vector<Head> heads;
  Matrix key_gains;  ///< Heads x keys, where K is formed and normed.
  Matrix scores;     ///< (Heads x queries) x keys, before the scale; only with kept gains.
};

/// to = weight^T from, over `cols` columns.
void project(MatrixView weight, const kernels::Panel& from, const kernels::Panel& to, size_t cols,
             size_t threads);

/// One evaluation of the block for these rows of one item, without the residual.
class Pass {
 public:
  Pass(const Problem& problem, std::span<const size_t> rows, const PassPlan& plan,
       Measurements* measurements = nullptr);

  /// d x queries.
  const kernels::Panel& transposed_output() const { return model_; }
  /// inner x queries.
  const kernels::Panel& transposed_heads() const { return heads_; }
  const Context& context() const { return context_; }

 private:
  /// Heads [first_head, first_head + heads) for queries [first_query, first_query + queries).
  struct Share {
    size_t first_head, heads, first_query, queries;
  };

  /// One thread's panels.
  struct Workspace {
    kernels::Panel scores, softmax;
    kernels::Panel folded, mixed;          // Reordered: (Q Wk^T)^T and (P C)^T.
    kernels::Panel context, keys, values;  // A block of C^T, K^T and V^T, where they are formed.
    kernels::Panel shifts, gains;          // With kept gains: what bk adds to a score, and a block of them.
  };

  void form_queries(std::span<const size_t> rows);
  void measure_inputs(const kernels::Panel& normed, const kernels::Panel& placed);
  void divide_work();
  void lay_out(Scratch& scratch);
  Share share(size_t index) const;
  void attend_direct(const Share& share, const Workspace& space) const;
  void attend_reordered(const Share& share, const Workspace& space) const;
  /// Writes this block of K^T or V^T, for all the share's heads, into the workspace.
  void project_block(MatrixView weight, const Share& share, const Context::Block& block, Context::Use use,
                     const Workspace& space) const;
  /// One head's rows of such a block.
  kernels::Panel part_for(const kernels::Panel& projected, const Share& share, size_t head) const;
  /// Projects a block of K^T, and norms it.
  void form_keys(const Share& share, const Context::Block& block, const Workspace& space) const;
  /// Turns a block of products of unnormed keys with weighed queries into scores.
  void apply_kept_gains(const Share& share, const Context::Block& block, const Workspace& space) const;
  Factor keys_of(size_t head, const Share& share, const Context::Block& block, const Workspace& space) const;
  kernels::NormStep key_norm() const {
    return norm_step(problem_, problem_->k_norm_weight, problem_->k_norm_bias);
  }
  /// W[:, columns of these heads]^T.
  Operand head_columns(MatrixView weight, size_t first_head, size_t heads = 1) const;
  /// One head's part of a bias; empty if there is none.
  std::span<const double> head_entries(MatrixView bias, size_t head) const;

  const Problem& problem_;
  const PassPlan& plan_;
  Measurements* measurements_;
  Context context_;
  size_t heads_in_step_ = 1;  // Shares are cut at multiples of this.
  size_t head_groups_ = 1;
  size_t query_chunk_ = 1;
  kernels::Panel model_;   // d x queries: the latents, then the output.
  kernels::Panel normed_;  // The latents before their positions, if they have any.
  kernels::Panel q_;       // inner x queries.
  kernels::Panel heads_;   // inner x queries.
  std::vector<Workspace> workspaces_;
  Scratch scratch_;
};

}  // namespace resampler
