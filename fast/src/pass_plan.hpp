#pragma once

#include "kernels/kernels.hpp"
#include "resampler/fast.hpp"

namespace resampler {

/// Arbitrary: what reading a number from memory costs, in multiply-adds.
inline constexpr double kCostOfARead = 8;

enum class Arithmetic {
  kPlain,
  /// Plain, but Q and Q Wk^T, whose errors are amplified most, are rounded only once. Where K is formed, its
  /// own errors are as large, so there this is plain.
  kCareful,
  kDoubleDouble,
};

/// What a pass for a few open entries is spared.
struct SecondPass {
  std::span<const size_t> cols = {};  ///< Of the output, if only these will be read.
  /// Heads x keys: the gains that an earlier pass found in the norm on K. With them, a pass in double-double
  /// need not form K.
  const Matrix* kept_gains = nullptr;
};

/// What is fixed before a pass over one item starts.
struct PassPlan : SecondPass {
  /// `query_rows` are the rows of the latents whose outputs are wanted. Double-double is always reordered.
  PassPlan(const Problem& item, size_t query_rows, Arithmetic arithmetic, const FastOptions& options,
           const SecondPass& second = {});

  Shape shape;  ///< With only the visible feats.
  size_t queries;
  Arithmetic arithmetic;
  Order order;
  bool forms_keys;  ///< In the direct order, and under a norm on K, which leaves only V to reorder.
  size_t threads;
  size_t key_block;
  kernels::Scale scale;  ///< Its size: a minus sign goes on the queries.

  bool double_double() const { return arithmetic == Arithmetic::kDoubleDouble; }
  bool compensated_queries() const {
    return double_double() || (arithmetic == Arithmetic::kCareful && !forms_keys);
  }
};

/// One item's multiply-adds, in the cheaper order.
double work_of_an_item(const Shape& shape);

}  // namespace resampler
