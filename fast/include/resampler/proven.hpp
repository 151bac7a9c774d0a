#pragma once

#include "resampler/answer.hpp"
#include "resampler/fast.hpp"

namespace resampler {

/// The same answer as reference_answer, at nearly the fast engine's speed. Throws InputError.
Answer proven_answer(const Problem& problem, const FastOptions& options = {});

enum class Precision {
  kDouble,
  kDoubleDouble,
  kDoubleByEntry,    ///< The centres of kDouble, with a tighter bound that is worked out for each column.
  kDoubleByStretch,  ///< Likewise, with one that rests on the spectral norms of Wv's heads.
  kKeptGains         ///< Double-double but for the gains of the norm on K, which are kDouble's. Without one,
                     ///< kDouble.
};

/// Intervals that hold the true values, by the bound of docs/proof.md. Where doubles overflow, they say
/// nothing.
Enclosure enclose(const Problem& problem, Precision precision, const FastOptions& options = {});

/// As kDouble, but as kDoubleByEntry in the columns with an interval that is not sharp, if those are few.
Enclosure enclose_sharply(const Problem& problem,
                          const std::function<bool(Entry, const Interval&)>& is_sharp);

/// An interval around each entry of fast_forward's own result that holds the true value.
Enclosure enclose_fast_forward(const Problem& problem, const FastOptions& options = {});

}  // namespace resampler
