#pragma once

#include "pass.hpp"
#include "resampler/answer.hpp"

namespace resampler {

/// Norms of the weights, none below 2^-250.
struct WeightNorms {
  explicit WeightNorms(const Problem& problem);

  std::vector<double> wq, wk, wv;  ///< Frobenius, of each head's columns.
  std::vector<double> wo;          ///< Of each column.
};

/// Runs a pass for these rows of one item and bounds its error. Needs the default floating-point
/// environment.
Enclosure enclose_rows(const Problem& problem, const WeightNorms& norms, std::span<const size_t> rows,
                       Arithmetic arithmetic, const FastOptions& options);

}  // namespace resampler
