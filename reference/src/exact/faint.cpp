// Let a head have raw scores |s| <= S and values |v| <= V, and let f(t) be the mean of v under softmax(t s).
// The head gives f(c), where c <= 1 is the scale, once a power of two is moved from it to s. Now f(0) is the
// plain mean, f'(0) is the covariance of s and v over the keys, and |f''| <= 2 S^2 V. So it leans from the
// mean by c (covariance +- S^2 V). Only the mean must be exact, and that is one row through Wv and Wo. The
// lean's sign needs only doubles.
#include "exact/faint.hpp"

#include <cmath>
#include <numeric>

#include "exact/exact_matrix.hpp"
#include "resampler/execution.hpp"

namespace resampler::exact {
namespace {

std::vector<int> column_ceilings(MatrixView matrix) {
  std::vector<double> largest(matrix.cols());
  for (size_t i = 0; i < matrix.rows(); ++i) {
    for (size_t j = 0; j < matrix.cols(); ++j) largest[j] = std::max(largest[j], std::abs(matrix(i, j)));
  }
  std::vector<int> ceilings(largest.size());
  std::ranges::transform(largest, ceilings.begin(), [](double x) { return ceiling_of(x); });
  return ceilings;
}

/// A score's terms are under 2^scores(). Each column of Wq meets only its own column of Wk, so one
/// head may owe its faint scores to Wq and another to Wk.
struct Ceilings {
  explicit Ceilings(const Linear& linear)
      : inputs(std::max(ceiling_of(linear.queries), ceiling_of(linear.context))),
        scale(linear.scale ? ceiling_of(*linear.scale) : 0),
        wq(column_ceilings(linear.wq)) {
    const std::vector<int> wk = column_ceilings(linear.wk);
    for (size_t col = 0; col < wq.size(); ++col) pairs = std::max(pairs, wq[col] + wk[col]);
  }
  int scores() const { return 2 * inputs + pairs + scale; }

  int inputs, scale;
  std::vector<int> wq;
  int pairs = 2 * kCeilingOfZeros;
};

/// A product of matrices, and the same product of their entries' sizes, which bounds it and its errors.
struct Bounded {
  Matrix value, size;

  /// In units of 2^ceiling(column), so that nothing overflows.
  static Bounded of(MatrixView matrix, const std::function<int(size_t)>& ceiling) {
    const Matrix scaled = tabulate(matrix.rows(), matrix.cols(),
                                   [&](size_t i, size_t j) { return std::ldexp(matrix(i, j), -ceiling(j)); });
    return {scaled, entrywise([](double x) { return std::abs(x); }, scaled)};
  }
  Bounded times(const Bounded& right, Product product) const {
    return {product(value, right.value), product(size, right.size)};
  }
  Bounded columns(size_t first, size_t count) const {
    return {column_range(value, first, count), column_range(size, first, count)};
  }
};

/// The sum of the heads' covariances through Wo, in units of 2^exponent. Its `size` is the radius.
struct Lean {
  Bounded sum;
  int exponent = 0;

  bool has_a_sign_and_is_slight(size_t row, size_t col) const {
    const double size = std::abs(sum.value(row, col));
    const double radius = sum.size(row, col);
    return size > radius && std::ldexp(size + radius, exponent) < 0.5 / kUnitsPerOne;
  }
};

Lean lean_of(const Linear& linear, const Ceilings& ceilings, Product product) {
  const size_t latents = linear.queries.rows();
  const auto input = [&](MatrixView x) { return Bounded::of(x, [&](size_t) { return ceilings.inputs; }); };
  const auto weight = [](MatrixView w) {
    return Bounded::of(w, [all = ceiling_of(w)](size_t) { return all; });
  };
  const Bounded inputs = input(linear.context);
  const Bounded wq = Bounded::of(linear.wq, [&](size_t col) { return ceilings.wq[col]; });
  const Bounded wk = Bounded::of(linear.wk, [&](size_t col) { return ceilings.pairs - ceilings.wq[col]; });
  const Bounded q = input(linear.queries).times(wq, product);
  const Bounded k = inputs.times(wk, product);
  const Bounded v = inputs.times(weight(linear.wv), product);

  const double keys = real(linear.keys());
  // Derived, in roundoffs of S V: a centred score is at most 2 S and errs by 4 d + 2 w + keys + 6, a value
  // errs by d, and the last two sums by keys and inner. That is under 8 (d + keys + inner); this is twice as
  // much.
  const double rounding =
      0x1p-49 * real(std::max(linear.queries.cols(), linear.context.cols()) + linear.keys() + linear.inner());
  Bounded heads{Matrix(latents, linear.inner()), Matrix(latents, linear.inner())};
  for (size_t first = 0; first < linear.inner(); first += linear.head_width) {
    const Bounded own_keys = k.columns(first, linear.head_width);
    const Bounded values = v.columns(first, linear.head_width);
    Bounded scores = q.columns(first, linear.head_width)
                         .times({transposed(own_keys.value), transposed(own_keys.size)}, product);
    const Matrix by_column = transposed(values.size);
    const auto largest_values = collect(index_range(0, linear.head_width),
                                        [&](size_t col) { return std::ranges::max(by_column.row(col)); });
    for (size_t i = 0; i < latents; ++i) {
      const auto row = scores.value.row(i);
      const double mean = std::reduce(row.begin(), row.end()) / keys;
      for (double& score : row) score = (score - mean) / keys;
      const double largest = std::ranges::max(scores.size.row(i));
      const double share = largest * (rounding + 2 * std::ldexp(largest, ceilings.scores()));
      for (size_t col = 0; col < linear.head_width; ++col)
        heads.size(i, first + col) = share * largest_values[col];
    }
    paste(product(scores.value, values.value), heads.value, 0, first);
  }
  Lean lean{heads.times(weight(linear.wo), product),
            ceilings.scores() + ceilings.inputs + ceiling_of(linear.wv) + ceiling_of(linear.wo)};
  for (double& radius : lean.sum.size.cells()) radius += 0x1p-900;  // Far more than all that can underflow.
  return lean;
}

}  // namespace

void settle_faint_attention(const Linear& linear, const IsWanted& is_open, PartialAnswer& answer,
                            Product product) {
  const Ceilings ceilings(linear);
  constexpr int kFaint = -20;  // Arbitrary: with larger scores, other steps settle nearly every entry.
  if (ceilings.scores() > kFaint) return;
  const bool is_flat = ceilings.scores() < kCeilingOfZeros / 2;
  const Matrix& context = linear.context;
  const Lean lean = is_flat ? Lean{} : lean_of(linear, ceilings, product);

  ExactMatrix totals(Matrix(1, context.rows(), 1));
  for (const Matrix* factor : {&context, &linear.wv, &linear.wo}) {
    totals = totals.times(ExactMatrix(*factor), product);
  }
  const ExactMatrix residual(linear.residual);
  const int unit = std::min({0, totals.exponent(), residual.exponent()});
  const std::vector<Integer> total = totals.row(0, unit);
  const Integer divisor = power_of_two(-unit) * context.rows();
  const Integer most_half_steps = static_cast<std::int64_t>(kMaxOutput * kUnitsPerOne);
  for (size_t i = 0; i < linear.queries.rows(); ++i) {
    checkpoint();
    for (size_t j = 0; j < total.size(); ++j) {
      if (!is_open({i, j})) continue;
      Integer half_steps;
      Integer rest;
      divide_qr((residual.at(i, j, unit) * context.rows() + total[j]) * static_cast<int>(2 * kUnitsPerOne),
                divisor, half_steps, rest);
      if (rest != 0 || half_steps % 2 == 0 || abs(half_steps) > most_half_steps) continue;
      const std::int64_t below = (half_steps.convert_to<std::int64_t>() - 1) / 2;
      if (is_flat) {
        answer.settle_tie({i, j}, below);
      } else if (lean.has_a_sign_and_is_slight(i, j)) {
        answer.settle({i, j}, below + (lean.sum.value(i, j) > 0 ? 1 : 0));
      }
    }
  }
}

}  // namespace resampler::exact
