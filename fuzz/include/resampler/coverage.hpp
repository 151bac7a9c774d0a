#pragma once

#include <optional>
#include <string>
#include <vector>

#include "resampler/problem.hpp"

namespace resampler {

/// Of the combinations of size classes that the limits allow, how many met in some case.
struct ClassesMet {
  size_t met = 0, possible = 0;
};

/// What a pass is worth. Each claim about a fault comes from planting it in the outputs that passed.
struct Coverage {
  ClassesMet pairs, triples;
  std::vector<Shape> largest_shapes;  ///< None is as large as another in every size. The dearest comes first.

  /// A scale that is off by this share either way, in all cases, would have failed.
  std::optional<double> scale_error;
  /// So would the loss of this many keys at either end of the feats or the latents, with `most_keys` keys.
  std::optional<size_t> lost_keys;
  size_t most_keys = 0;

  size_t forms_planted = 0;                  ///< Of the catalogued mistakes.
  size_t forms_failed = 0;                   ///< Of those.
  std::vector<std::string> hidden_mistakes;  ///< Some planted form of each passed.

  std::vector<std::string> not_tried;
};

}  // namespace resampler
