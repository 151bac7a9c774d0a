#pragma once

#include "pass.hpp"
#include "resampler/answer.hpp"

namespace resampler {

/// Norms of the inputs, none below 2^-250.
struct InputNorms {
  explicit InputNorms(const Problem& problem);

  std::vector<double> latents;     ///< Of each row.
  double context = 0;              ///< The largest of any row of [feats; latents].
  std::vector<double> wq, wk, wv;  ///< Frobenius, of each head's columns.
  std::vector<double> wo;          ///< Of each column.
};

/// Runs a pass for these rows of the output and bounds its error. Needs the default floating-point
/// environment.
Enclosure enclose_rows(const Problem& problem, const InputNorms& norms, std::span<const size_t> rows,
                       Arithmetic arithmetic, const FastOptions& options);

}  // namespace resampler
