#pragma once

#include <vector>

#include "resampler/fast.hpp"
#include "scratch.hpp"

namespace resampler {

/// Lanes of queries that share one reading of the keys.
inline constexpr size_t kQueriesAtOnce = 128;

enum class Arithmetic {
  kPlain,
  kCareful,  ///< Plain, but Q and Q Wk^T, whose errors are amplified most, are rounded only once.
  kDoubleDouble,
};

/// Squared norms of computed intermediates, for the bound. Rows are heads; columns are queries.
struct Measurements {
  Matrix queries;
  Matrix folded_queries;       ///< Of Q Wk^T; reordered only.
  std::vector<double> keys;    ///< The largest in each head; direct only.
  std::vector<double> values;  ///< Likewise.
};

/// What is fixed before a pass starts.
struct Plan {
  /// `query_rows` are the rows of the latents whose outputs are wanted. Double-double is always reordered.
  Plan(const Problem& problem, size_t query_rows, Arithmetic arithmetic, const FastOptions& options);

  Shape shape;
  size_t queries;
  Arithmetic arithmetic;
  Order order;
  size_t threads;
  size_t key_block;

  bool double_double() const { return arithmetic == Arithmetic::kDoubleDouble; }
  bool compensated_queries() const { return arithmetic != Arithmetic::kPlain; }
};

/// to = weight^T from, over `cols` columns.
void project(MatrixView weight, const kernels::Panel& from, const kernels::Panel& to, size_t cols,
             size_t threads);

/// One evaluation of the block, without the residual.
class Pass {
 public:
  Pass(const Problem& problem, MatrixView queries, const Plan& plan, Measurements* measurements = nullptr);

  /// d x queries.
  const kernels::Panel& transposed_output() const { return model_; }

 private:
  /// Heads [first_head, first_head + heads) for queries [first_query, first_query + queries).
  struct Share {
    size_t first_head, heads, first_query, queries;
  };

  /// One thread's panels.
  struct Workspace {
    kernels::Panel scores, softmax;
    kernels::Panel folded, mixed;          // Reordered: (Q Wk^T)^T and (P C)^T.
    kernels::Panel context, keys, values;  // Direct: a block of C^T, K^T and V^T.
  };

  void divide_work();
  void lay_out(Scratch& scratch);
  Share share(size_t index) const;
  void attend_direct(const Share& share, const Workspace& space) const;
  void attend_reordered(const Share& share, const Workspace& space) const;
  /// W[:, columns of these heads]^T.
  kernels::Operand head_columns(MatrixView weight, size_t first_head, size_t heads = 1) const;

  const Problem& problem_;
  const Plan& plan_;
  Measurements* measurements_;
  size_t head_groups_ = 1;
  size_t query_chunk_ = 1;
  kernels::Panel model_;  // d x queries: the latents, then the output.
  kernels::Panel q_;      // inner x queries.
  kernels::Panel heads_;  // inner x queries.
  std::vector<Workspace> workspaces_;
  Scratch scratch_;
};

}  // namespace resampler
