#pragma once

#include <cstdint>
#include <optional>

#include "exact/ranking.hpp"
#include "resampler/answer.hpp"

namespace resampler::exact {

/// What each key would add to one column of the output through one head, if it had all the weight.
struct HeadValues {
  std::vector<Integer> by_key;
  Integer largest;  ///< In size.
  bool is_constant = false;
};

/// An entry in steps of 1e-4. A tie is halfway from `units` to the next step.
struct Rounded {
  std::int64_t units;
  bool is_tie = false;
};

/// An entry is the residual plus, for each head, the mean of its values under the attention.
struct Terms {
  Integer residual;
  std::span<const HeadValues> values;
  int unit;  ///< Those numbers are in units of 2^unit, where unit <= 0.
  Attention& attention;
};

/// The step of 1e-4 that is nearest to a fraction whose denominator is positive. Halves go up.
std::int64_t nearest_step(const Integer& numerator, const Integer& denominator);

/// Gives nothing if no proof is found within the limit on work.
std::optional<Rounded> round_entry(const Terms& terms);

/// To about 30 digits, or to about 2^smallest.
Interval enclose_entry(const Terms& terms, int smallest);

}  // namespace resampler::exact
