#pragma once

#include "cases/families.hpp"
#include "diagnose/diagnose.hpp"
#include "diagnose/probes/probes.hpp"

namespace resampler {

struct EdgeSearch {
  std::vector<Edge> edges;
  /// A failing case that is cheap, but has room for probes and lies a little past each edge.
  std::shared_ptr<const Trial> roomy;
  Trials passing;              ///< The neighbours.
  Trials with_more_keys = {};  ///< Otherwise like `roomy`.
};

/// Makes the failed case again at other sizes inside the limits, one size at a time. `recipe` is its own, if
/// it has one. An edge that one of the `outcomes` contradicts is left out.
EdgeSearch find_edges(const std::shared_ptr<const Trial>& failed, const std::optional<Recipe>& recipe,
                      const ShapeLimits& limits, std::span<const Outcome> outcomes, const Ask& ask);

/// Whether the shape is on the failing side of every edge.
bool is_past(std::span<const Edge> edges, const Shape& shape);

}  // namespace resampler
