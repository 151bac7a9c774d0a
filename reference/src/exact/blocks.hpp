#pragma once

#include <functional>

#include "exact/entry.hpp"
#include "exact/exact_matrix.hpp"
#include "exact/linear.hpp"

namespace resampler::exact {

using Indices = std::span<const size_t>;
using IsWanted = std::function<bool(Entry)>;

/// Those of `cols` that have a wanted entry in one of these rows.
std::vector<size_t> wanted_columns(Indices rows, std::vector<size_t> cols, const IsWanted& is_wanted);

/// A few rows and columns of the output, with their exact scores and values. Only heads that reach wanted
/// entries take part, and heads that attend alike count as one.
struct Block {
  Indices rows, cols;
  const ExactMatrix& residual;         ///< Of these rows.
  std::span<Attention> attention;      ///< For each row.
  const std::vector<Matrix>& softmax;  ///< For each head, rows x keys, as Attention::write_softmax gives it.
  const std::vector<ExactMatrix>& values;  ///< For each head, cols x keys: see HeadValues.
  size_t threads;

  /// Calls `use` for each wanted entry, with rows side by side on several threads.
  void for_each_entry(const IsWanted& is_wanted, const std::function<void(Entry, const Terms&)>& use) const;
};

/// Covers the wanted entries with blocks that are small enough to hold as integers.
void for_each_block(const Linear& linear, const IsWanted& is_wanted, Product product,
                    const std::function<void(const Block&)>& use);

}  // namespace resampler::exact
