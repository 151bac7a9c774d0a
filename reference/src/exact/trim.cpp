#include "exact/trim.hpp"

#include <cmath>

namespace resampler::exact {

// Let each number move by at most e of the largest in its matrix, with latents and feats as one matrix. A raw
// score is a sum of d^2 w products of four numbers, at most S in all, so it moves by 4 e S, and so does the
// softmax in the 1-norm. A value is a sum of d w products of three, at most Z, and moves by 3 e Z.
std::optional<Case> trimmed(const Problem& problem) {
  const auto matrices = problem->matrices();
  std::array<long double, 6> largest{};  // Their products overflow a double.
  for (size_t m = 0; m < matrices.size(); ++m) largest[m] = largest_size(matrices[m]->cells());
  largest[0] = largest[1] = std::max(largest[0], largest[1]);
  const auto [c, unused, wq, wk, wv, wo] = largest;
  const Shape shape = problem.shape();
  const long double terms = real(shape.width * shape.head_width);
  const long double score = terms * real(shape.width) * c * c * wq * wk;
  const long double value = terms * c * wv * wo;
  const long double share = kTrimmingError / 2 / (1 + c + real(shape.heads) * value * (4 * score + 3));

  const auto is_negligible = [&](size_t m, double x) { return x != 0 && std::abs(x) < share * largest[m]; };
  bool has_any = false;
  for (size_t m = 0; m < matrices.size(); ++m) {
    has_any |= std::ranges::any_of(matrices[m]->cells(), [&](double x) { return is_negligible(m, x); });
  }
  if (!has_any) return std::nullopt;
  Case result;
  result.num_heads = shape.heads;
  for (size_t m = 0; m < matrices.size(); ++m) {
    *result.matrices()[m] = entrywise([&](double x) { return is_negligible(m, x) ? 0 : x; }, *matrices[m]);
  }
  return result;
}

}  // namespace resampler::exact
