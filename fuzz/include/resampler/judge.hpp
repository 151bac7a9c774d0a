#pragma once

#include "resampler/contract.hpp"

namespace resampler {

/// What a correct implementation may return for one case. See docs/judge.md.
struct Expectation {
  Matrix values;     ///< Unrounded.
  Matrix allowance;  ///< How far the type's rounding errors can move each entry; may be infinite.
  /// False if correct code could overflow, or could not get 4 decimals right where they are required.
  bool is_fair = true;
};

Expectation expect(const Case& arguments, const Contract& contract);

struct Judgement {
  enum Kind { kPass, kWrongShape, kNotFinite, kWrongValues, kNotRounded } kind = kPass;
  Matrix used;           ///< The share of its allowance that each entry uses; infinite if it cannot pass.
  double most_used = 0;  ///< The largest of those.
  size_t wrong = 0;      ///< Entries that use more than all of it.

  bool passed() const { return kind == kPass; }
};

/// Entry by entry. `compare` also tests the whole output.
Judgement judge(const Expectation& expected, MatrixView output, const Contract& contract);

}  // namespace resampler
