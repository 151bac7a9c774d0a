#pragma once

#include <fmt/format.h>

#include <optional>

#include "resampler/problem.hpp"
#include "resampler/text.hpp"

// What the JSON and the safetensors reader share.
namespace resampler {

/// Collects a case's parts by name, in any letter case.
class CaseParts {
 public:
  /// The index in kMatrixNames, if `key` names a matrix. Throws if it was named before.
  std::optional<size_t> claim_matrix(std::string_view key) {
    for (size_t i = 0; i < kMatrixNames.size(); ++i) {
      if (lower_case(key) != lower_case(kMatrixNames[i])) continue;
      if (std::exchange(seen_[i], true)) throw InputError(fmt::format("{}: is given twice", kMatrixNames[i]));
      return i;
    }
    return std::nullopt;
  }

  Matrix& matrix(size_t index) { return *arguments_.matrices().at(index); }

  Case finish(std::optional<size_t> stored_heads, std::optional<size_t> given_heads) {
    for (size_t i = 0; i < seen_.size(); ++i) {
      if (seen_[i]) continue;
      throw InputError(fmt::format("{}: is missing; a case has latents, feats, Wq, Wk, Wv, Wo and num_heads",
                                   kMatrixNames[i]));
    }
    if (!stored_heads && !given_heads) throw InputError("num_heads: is missing; add it, or pass --heads");
    if (stored_heads && given_heads && stored_heads != given_heads) {
      throw InputError(
          fmt::format("num_heads: the file says {}, but --heads says {}", *stored_heads, *given_heads));
    }
    arguments_.num_heads = stored_heads ? *stored_heads : *given_heads;
    if (arguments_.feats.rows() == 0) arguments_.feats = Matrix(0, arguments_.latents.cols());
    Problem(arguments_).require_finite();
    return std::move(arguments_);
  }

 private:
  Case arguments_;
  std::array<bool, 6> seen_{};
};

/// num_heads from its text: 2 or 2.0.
size_t parse_head_count(std::string_view text);

}  // namespace resampler
