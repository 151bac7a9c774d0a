// src/exact/ settles the entries that rounded arithmetic cannot: those on, or extremely near, a rounding
// boundary. Inputs are dyadic rationals, so scores and values are exact integers (`exact_matrix`, `blocks`).
// Keys with equal scores are grouped (`ranking`), which splits an entry into a rational part and a sum of
// exponentials (`entry`). That sum is bounded at any precision (`exponential`), or shown to vanish
// (`series`). `linear` first takes the options out of the block, and `faint`, `trim` and `long_pass` are
// shortcuts. docs/proof.md has the argument.
#pragma once

#include <functional>

#include "resampler/answer.hpp"
#include "resampler/problem.hpp"

namespace resampler {

/// A matrix product in double arithmetic, with its sums in any order.
using Product = Matrix (*)(MatrixView, MatrixView);

Matrix plain_product(MatrixView a, MatrixView b);

// Both leave out the entries that a norm's square root reaches, and need finite inputs.

/// Settles whatever is still open in the answer for one item. The floating-point environment must be the
/// default one. Throws Undecided.
void settle_exactly(const Problem& problem, PartialAnswer& answer, Product product = plain_product);

/// Replaces the wanted entries by intervals of about 30 digits, whatever the scores and the cancellation.
void enclose_exactly(const Problem& problem, const std::function<bool(Entry)>& is_wanted,
                     Enclosure& enclosure, Product product = plain_product);

}  // namespace resampler
