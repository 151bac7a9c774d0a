// What further cases showed about a failure: the sizes at which it starts, and the first stage of the block
// that is wrong. See docs/probes.md.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "resampler/problem.hpp"

namespace resampler {

/// With the other sizes fixed, a case fails at one size and passes at its neighbours.
struct Edge {
  std::string_view size;  ///< "latents", "keys", "head_width" and so on.
  size_t fails;
  std::optional<size_t> passes_below, passes_above;
};

/// The implementation's attention weights in one item of a probe, beside the true ones.
struct AttentionWeights {
  std::string setting;  ///< "equal scores".
  /// Column i is the keys from cuts[i] up to cuts[i + 1], together. Rows are (head, latent).
  std::vector<size_t> cuts;
  Matrix truth, recovered;
  bool are_wrong = false;
  size_t worst_row = 0, telling_col = 0;
};

struct Probing {
  Shape shape;
  std::vector<std::string> right;  ///< The stages that passed their probes, in order.
  std::string stage;               ///< The first that did not; empty if none.
  std::string instead;             ///< What it does, as a sentence that counts from 1.
  std::optional<AttentionWeights> weights;
  bool ran_out_of_time = false;
};

}  // namespace resampler
