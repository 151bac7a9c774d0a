#include "exact/trim.hpp"

#include <cmath>

namespace resampler::exact {

// Let each number move by at most e of the largest in its matrix. A scaled score is a sum of products of four
// numbers, at most S in all, so it moves by 4 e S, and so does the softmax in the 1-norm. A value is a sum of
// products of three, at most Z, and moves by 3 e Z.
std::optional<Trimmed> trimmed(const Linear& linear) {
  constexpr std::array kMatrices{&Linear::queries, &Linear::context, &Linear::wq,      &Linear::wk,
                                 &Linear::wv,      &Linear::wo,      &Linear::residual};
  std::array<long double, kMatrices.size()> largest{};  // Their products overflow a double.
  std::ranges::transform(kMatrices, largest.begin(),
                         [&](auto matrix) { return largest_size((linear.*matrix).cells()); });
  const auto [x, c, wq, wk, wv, wo, residual] = largest;
  const long double terms = real(linear.context.cols() * linear.head_width);
  const long double score = terms * real(linear.queries.cols()) * x * c * wq * wk * linear.scale.value_or(1);
  const long double values = real(linear.context.cols() * linear.inner()) * c * wv * wo;
  // Arbitrary. Tiny values can still decide a digit by their sign, so they keep as many bits as these would.
  constexpr long double kUsualValues = 0x1p20;
  const long double share =
      kTrimmingError / 2 / (1 + residual + std::max(values, kUsualValues) * (4 * score + 3));

  const auto is_negligible = [&](size_t m, double number) {
    return number != 0 && std::abs(number) < share * largest[m];
  };
  const auto has_any = [&](size_t m) {
    return std::ranges::any_of((linear.*kMatrices[m]).cells(),
                               [&](double number) { return is_negligible(m, number); });
  };
  if (std::ranges::none_of(index_range(0, kMatrices.size()), has_any)) return std::nullopt;
  Linear result = linear;
  for (size_t m = 0; m < kMatrices.size(); ++m) {
    for (double& number : (result.*kMatrices[m]).cells()) number = is_negligible(m, number) ? 0 : number;
  }
  return Trimmed{std::move(result), 2 * share * values * (4 * score + 3)};
}

}  // namespace resampler::exact
