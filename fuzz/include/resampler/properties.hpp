#pragma once

#include <rapidcheck/Gen.h>

#include <functional>
#include <optional>
#include <string>

#include "resampler/fast.hpp"

// What our own engines must satisfy. Each property returns what went wrong, or nothing.
namespace resampler {

/// `check`'s cases at sizes that the reference does quickly, also without feats and with d other than inner.
/// Half are made hard: cancellation, scores beyond doubles, subnormals, or a value beside a rounding
/// boundary.
rc::Gen<Case> arbitrary_case();

using Forward = std::function<Matrix(const Case&)>;

/// Its output is as near the reference as the bound for plain double arithmetic allows.
std::string agrees_with_reference(const Forward& forward, const Case& arguments);

/// The order of feats is irrelevant, permuting latents permutes rows, permuting heads changes nothing, and
/// Wo = 0 returns the latents. A `rounded` forward must keep its very digits; any other must stay in its
/// bound.
std::string obeys_laws(const Forward& forward, const Case& arguments, bool rounded = false);

/// On every SIMD target and in both orders: each interval holds the reference's value, the fast engine is
/// inside its bound and the same on any number of threads, and the proven digits are the reference's.
std::string engines_agree(const Case& arguments, size_t key_block);

struct FuzzFailure {
  size_t index;
  Case arguments;  ///< Shrunk.
  std::string message;
};

/// Tries `property(case, index)` on arbitrary cases, and shrinks the first that fails.
std::optional<FuzzFailure> find_failure(std::uint64_t seed, size_t cases,
                                        const std::function<std::string(const Case&, size_t)>& property);

/// Every property above, on our engines.
std::optional<FuzzFailure> fuzz_engines(std::uint64_t seed, size_t cases);

}  // namespace resampler
