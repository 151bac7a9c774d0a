#include "reading.hpp"

#include <fmt/ranges.h>

#include <charconv>

namespace resampler {

std::optional<size_t> CaseParts::claim_matrix(std::string_view key) {
  for (size_t i = 0; i < kMatrixNames.size(); ++i) {
    if (lower_case(key) != lower_case(kMatrixNames[i])) continue;
    if (std::exchange(seen_[i], true)) throw InputError(fmt::format("{}: is given twice", kMatrixNames[i]));
    return i;
  }
  return std::nullopt;
}

void CaseParts::set_heads(std::string_view text) {
  if (stored_heads_) throw InputError("num_heads: is given twice");
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end()) {
    throw InputError(fmt::format("num_heads: expected a whole number, found {}", excerpt(text)));
  }
  stored_heads_ = to_head_count(value);
}

Case CaseParts::finish(std::optional<size_t> given_heads) {
  for (size_t i = 0; i < seen_.size(); ++i) {
    if (seen_[i]) continue;
    throw InputError(fmt::format("{}: is missing; a case has latents, feats, Wq, Wk, Wv, Wo and num_heads",
                                 kMatrixNames[i]));
  }
  if (!stored_heads_ && !given_heads) throw InputError("num_heads: is missing; add it, or pass --heads");
  if (stored_heads_ && given_heads && stored_heads_ != given_heads) {
    throw InputError(
        fmt::format("num_heads: the file says {}, but --heads says {}", *stored_heads_, *given_heads));
  }
  arguments_.num_heads = stored_heads_ ? *stored_heads_ : *given_heads;
  if (arguments_.feats.rows() == 0) arguments_.feats = Matrix(0, arguments_.latents.cols());
  // Before the shapes, which another format or an option may explain.
  for (const Field& other : others_) require_harmless(other.key, other.json, arguments_.shape());
  Problem(arguments_).require_finite();
  return std::move(arguments_);
}

std::string shape_text(const std::vector<size_t>& shape) {
  return excerpt(fmt::format("({})", fmt::join(shape, ", ")));
}

std::pair<size_t, size_t> matrix_shape(std::vector<size_t> shape, std::string_view name,
                                       std::optional<size_t> index) {
  if (shape.size() == 3 && shape[0] == 1) shape.erase(shape.begin());
  if (shape == std::vector<size_t>{0}) shape.push_back(0);
  if (shape.size() != 2) {
    throw NotAMatrix(
        fmt::format("{}: shape is {}; expected a matrix, or a batch of one", name, shape_text(shape)));
  }
  if (index) require_within_limits(*index, shape[0], shape[1]);
  return {shape[0], shape[1]};
}

}  // namespace resampler
