#pragma once

#include <vector>

#include "resampler/exact.hpp"

namespace resampler::exact {

/// A block with no options but a scale: softmax(scale queries Wq (context Wk)^T) context Wv by heads, then
/// Wo, plus the residual. Its scores and values are rational.
struct Linear {
  Matrix queries, context, wq, wk, wv, wo, residual;
  size_t head_width = 1;
  std::optional<double> scale = std::nullopt;  ///< Above 0.

  size_t inner() const { return wq.cols(); }
  size_t keys() const { return context.rows(); }
};

struct Linearised {
  Linear block;
  /// The wanted columns in which its output is the item's. That is all of them, unless a norm is in the way.
  std::vector<bool> stands_in;
};

/// Only moves numbers about, so nothing is rounded.
Linearised linearise(const Problem& item, const std::function<bool(Entry)>& is_wanted, Product product);

std::vector<size_t> visible_feats(const Problem& item);

/// The first columns of the heads that add anything to these columns of the output.
std::vector<size_t> heads_that_reach(const Linear& linear, std::span<const size_t> cols);

inline constexpr int kCeilingOfZeros = -100'000;  // Arbitrary: far below any sum of doubles' exponents.

/// Numbers up to `largest` in size are under 2^this.
inline int ceiling_of(double largest) { return largest == 0 ? kCeilingOfZeros : std::ilogb(largest) + 1; }
inline int ceiling_of(MatrixView matrix) { return ceiling_of(largest_size(matrix.cells())); }

}  // namespace resampler::exact
