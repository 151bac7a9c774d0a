#pragma once

#include <optional>

#include "resampler/problem.hpp"
#include "resampler/product.hpp"

namespace resampler {

/// Two ways to bracket the same products, with C = [feats; latents].
enum class Order {
  kDirect,     ///< Forms K = C Wk and V = C Wv.
  kReordered,  ///< Scores are (Q Wk^T) C^T and outputs (P C) Wv: cheaper when there are few latents.
};

inline constexpr size_t kMaxKeyBlock = 192;

/// The defaults are the fastest. The result never depends on `threads`.
struct FastOptions {
  std::optional<Order> order = std::nullopt;  ///< By default, the one with fewer operations.
  size_t threads = 0;                         ///< By default, as many as the work is worth.
  size_t key_block = kMaxKeyBlock;            ///< Keys in one step of the softmax.
};

double multiply_adds(const Shape& shape, Order order);
Order cheaper_order(const Shape& shape);

/// The unrounded output in double arithmetic, with a batch's items one under the other. Throws InputError if
/// an input or the result is not finite.
Matrix fast_forward(const Problem& problem, const FastOptions& options = {});

/// Replaces each x by exp(x - shift), where no x is above the shift, and gives their total.
double exponentiate(std::span<double> row, double shift);

/// Turns scores into weights. The last two are for mistaken forms of it.
void softmax(std::span<double> row, double least_shift = -HUGE_VAL, double epsilon = 0);

}  // namespace resampler
