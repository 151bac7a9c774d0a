#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "resampler/dtype.hpp"
#include "resampler/shape_limits.hpp"

namespace resampler {

/// What an implementation promises. By default, as the original problem statement asks: float64, rounded to 4
/// decimals.
struct Contract {
  std::optional<Dtype> dtype = std::nullopt;  ///< Unrounded outputs computed in this type...
  bool rounded = false;                       ///< ...unless this says they are rounded.
  /// A narrower type that the operands of products are rounded to, as under TF32 or autocast.
  std::optional<Dtype> compute = std::nullopt;

  /// The type of the arguments and the output.
  Dtype storage() const { return dtype.value_or(Dtype::kFloat64); }
  /// The narrowest type on the way, which sets the allowance.
  Dtype arithmetic() const { return compute.value_or(storage()); }
  bool is_rounded() const { return rounded || !dtype; }
  /// Whether outputs must be the answer's own digits.
  bool is_statement() const { return is_rounded() && arithmetic() == Dtype::kFloat64; }

  /// Throws InputError unless the types go together.
  void validate() const;
  /// The command's options that say the same.
  std::vector<std::string> words() const;
  /// "float32, products in tf32".
  std::string text() const;
};

/// "tf32", "float16" or "bfloat16". Throws InputError.
Dtype parse_compute(std::string_view name);

inline constexpr std::uint64_t kDefaultSeed = 1;

/// Which cases `check` runs and `generate` writes.
struct SuiteOptions {
  Contract contract = {};
  std::uint64_t seed = kDefaultSeed;
  std::optional<size_t> cases = std::nullopt;  ///< In all; goldens are at most a third.
  ShapeLimits limits = {};
};

}  // namespace resampler
