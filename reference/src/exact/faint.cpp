// Let a head have raw scores |s| <= S and values |z| <= Z, and let f(t) be the mean of z under softmax(t s).
// The head gives f(c), with c = 1 / sqrt(head width) <= 1. Now f(0) is the plain mean, f'(0) is the
// covariance of s and z over the keys, and |f''| <= 2 S^2 Z. So the heads lean from their plain means by
//   c (sum of the covariances +- sum of S^2 Z),
// and the covariances of a whole block are a product of doubles.
#include "exact/faint.hpp"

#include <climits>
#include <cmath>
#include <numeric>

namespace resampler::exact {
namespace {

/// Rounded to doubles of at most 1, which are in units of 2^ceiling.
struct Scaled {
  explicit Scaled(const std::vector<ExactMatrix>& heads) {
    for (const ExactMatrix& head : heads) ceiling = std::max(ceiling, head.ceiling());
  }
  Matrix of(const ExactMatrix& head) const { return head.rounded(-ceiling); }

  int ceiling = INT_MIN;
};

double largest_in(std::span<const double> row) {
  return std::abs(std::ranges::max(row, {}, [](double x) { return std::abs(x); }));
}

/// Adds one head's covariances to `lean`, and their errors and the second-order term to `radius`.
void add_lean(Matrix scores, int score_ceiling, const Matrix& values, size_t heads, Product product,
              Matrix& lean, Matrix& radius) {
  const double keys = real(scores.cols());
  // Derived, in roundoffs of S Z: a centred score is at most 2 S and errs by keys + 12, a value errs by 4,
  // and the sums by one for each term. That is 3 keys + 2 heads + 20; the rest is spare.
  const double rounding = 0x1p-53 * (4 * (keys + real(heads)) + 32);
  std::vector<double> largest_values(values.rows());
  for (size_t j = 0; j < values.rows(); ++j) largest_values[j] = largest_in(values.row(j));
  for (size_t i = 0; i < scores.rows(); ++i) {
    const auto row = scores.row(i);
    const double largest = largest_in(row);
    const double share = rounding + 2 * std::ldexp(largest, score_ceiling);
    for (size_t j = 0; j < values.rows(); ++j) radius(i, j) += share * largest * largest_values[j] + 0x1p-900;
    const double mean = std::reduce(row.begin(), row.end()) / keys;
    for (double& score : row) score = (score - mean) / keys;
  }
  lean = entrywise(std::plus(), lean, product(scores, transposed(values)));
}

}  // namespace

void settle_faint_attention(const Block& block, const IsWanted& is_open, Product product,
                            const std::function<void(Entry, std::int64_t)>& settle) {
  const Scaled scores(block.scores);
  const Scaled values(block.values);
  if (scores.ceiling == INT_MIN || values.ceiling == INT_MIN || scores.ceiling > 0) return;
  const size_t keys = block.softmax[0].cols();
  const int unit = block.unit();
  Matrix lean(block.rows.size(), block.cols.size());
  Matrix radius = lean;
  std::vector<Integer> totals(block.cols.size());
  for (size_t h = 0; h < block.values.size(); ++h) {
    add_lean(scores.of(block.scores[h]), scores.ceiling, values.of(block.values[h]), block.values.size(),
             product, lean, radius);
    for (size_t j = 0; j < totals.size(); ++j) totals[j] += block.values[h].row_sum(j, unit);
  }

  const Integer divisor = power_of_two(-unit) * keys;
  const Integer most_half_steps = static_cast<std::int64_t>(kMaxOutput * kUnitsPerOne);
  for (size_t i = 0; i < lean.rows(); ++i) {
    for (size_t j = 0; j < lean.cols(); ++j) {
      const Entry entry{block.rows[i], block.cols[j]};
      const double size = std::abs(lean(i, j));
      const double reach = std::ldexp(size + radius(i, j), scores.ceiling + values.ceiling);
      if (!is_open(entry) || !(size > radius(i, j) && reach < 0.5 / kUnitsPerOne)) continue;
      Integer half_steps;
      Integer rest;
      divide_qr(
          (block.latents.at(i, entry.col, unit) * keys + totals[j]) * static_cast<int>(2 * kUnitsPerOne),
          divisor, half_steps, rest);
      if (rest != 0 || half_steps % 2 == 0 || abs(half_steps) > most_half_steps) continue;
      settle(entry, (half_steps.convert_to<std::int64_t>() + (lean(i, j) > 0 ? 1 : -1)) / 2);
    }
  }
}

}  // namespace resampler::exact
