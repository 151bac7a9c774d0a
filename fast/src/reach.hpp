#pragma once

#include "pass.hpp"

namespace resampler {

/// How far one head can move one column of the output. With w that head's part of the column of Wo, key k
/// adds its weight times z_k = C_k u, where u = Wv w.
struct Reach {
  double w_squares = 0, u_squares = 0;
  double least = HUGE_VAL, most = -HUGE_VAL;  ///< Of z.
  std::vector<double> by_key;                 ///< z itself, if it was asked for.
};

/// Of every head, for some columns in rising order.
struct Reaches {
  std::vector<size_t> cols;
  Grid<Reach> by_head;

  const Reach& operator()(size_t head, size_t col) const {
    return by_head(head, static_cast<size_t>(std::ranges::lower_bound(cols, col) - cols.begin()));
  }
};

/// In plain doubles. A column costs half as much as a query does in a reordered pass.
Reaches reach_of_heads(const Problem& problem, const PassPlan& plan, const Context& context,
                       std::span<const size_t> cols, bool keeps_every_key);

}  // namespace resampler
