#pragma once

#include <optional>
#include <string>

#include "resampler/dtype.hpp"

namespace resampler {

/// What an implementation promises. By default, the statement's contract: float64, rounded to 4 decimals.
struct Contract {
  std::optional<Dtype> dtype = std::nullopt;  ///< Unrounded outputs computed in this type...
  bool rounded = false;                       ///< ...unless this says they are rounded.

  Dtype arithmetic() const { return dtype.value_or(Dtype::kFloat64); }
  bool is_rounded() const { return rounded || !dtype; }
  /// Whether outputs must be the answer's own digits.
  bool is_statement() const { return is_rounded() && arithmetic() == Dtype::kFloat64; }
};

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

Judgement judge(const Expectation& expected, MatrixView output, const Contract& contract);

}  // namespace resampler
