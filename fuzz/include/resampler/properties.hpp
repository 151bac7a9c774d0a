#pragma once

#include <rapidcheck/Gen.h>

#include <functional>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>

#include "resampler/fast.hpp"

// What our own engines must satisfy; fuzz/src/selftest/ holds it. Each property returns what went wrong, or
// nothing.
namespace resampler {

/// Shapes that the reference does quickly, also without feats and with d other than inner.
rc::Gen<Shape> arbitrary_shape();

struct LabelledCase {
  Case arguments;
  std::string_view family;  ///< One of `check`'s.
  std::string_view twist;   ///< What makes it hard, or "none".
};

/// `check`'s value families on those shapes. Half are made hard: cancellation, scores beyond doubles,
/// subnormals, or a value beside a rounding boundary.
rc::Gen<LabelledCase> arbitrary_labelled_case();
rc::Gen<Case> arbitrary_case();
/// The same with any mix of the block's options.
rc::Gen<LabelledCase> arbitrary_case_with_options();

/// For RapidCheck, which would print six digits.
void showValue(const LabelledCase& labelled, std::ostream& out);

/// A label for each aspect of a case. Where "bound" is "infinite", doubles overflow, and the properties that
/// compare with the fast engine's bound say nothing.
std::map<std::string, std::string> labels_of(const LabelledCase& labelled);
/// Counts by aspect and label.
using Distribution = std::map<std::string, std::map<std::string, size_t>>;

using Forward = std::function<Matrix(const Case&)>;

/// Its output is as near the reference as the bound for plain double arithmetic allows.
std::string agrees_with_reference(const Forward& forward, const Case& arguments);

/// The order of feats is irrelevant, permuting latents permutes rows, permuting heads changes nothing, and
/// Wo = 0 returns the latents. With options: a masked feat equals a deleted one, grouped heads equal repeated
/// columns, a batch equals its items, and bk changes nothing without a norm on K. A `rounded` forward must
/// keep its very digits; any other must stay in its bound.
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
                                        const std::function<std::string(const Case&, size_t)>& property,
                                        Distribution* distribution = nullptr,
                                        const rc::Gen<LabelledCase>& generator = arbitrary_labelled_case());

/// Every property above, on our engines. Half of the cases have options.
std::optional<FuzzFailure> fuzz_engines(std::uint64_t seed, size_t cases,
                                        Distribution* distribution = nullptr);

}  // namespace resampler
