// A norm's weight is sized so that the norm gives back numbers like those that the family made.
//
// That is not enough where the family steers the scores, since a norm divides each row by a number of its
// own. There two ballast columns, which the norm's weight then erases, make that number the same for every
// row: exactly for the inputs, and nearly for the heads, where they are constants that outweigh the rest.
//
// The magnitudes here are arbitrary unless a comment derives them: no verdict rests on them.
#include <cmath>
#include <numeric>

#include "cases/dressing.hpp"
#include "resampler/fast.hpp"

namespace resampler {
namespace {

enum Place { kLatents, kFeats, kQueries, kKeys };

/// A family's first turn gives its style to every norm, and later turns to one at a time.
RowStyle style_at(const Dressing& d, Place place) {
  const size_t first = d.block.norms_inputs() ? kLatents : kQueries;
  const size_t places = (d.block.has(Feature::kQkNorm) ? kKeys : kFeats) + 1 - first;
  const size_t turn = d.draft.level % (places + 1);
  return turn == 0 || first + turn - 1 == place ? d.draft.row_style : RowStyle::kUsual;
}

/// In deviations. Derived: its square times the unit roundoff is at least 1/16, so E[x^2] - mean^2 is far
/// off.
double large_mean(Dtype dtype) {
  return dtype == Dtype::kFloat64    ? 0x1p25
         : dtype == Dtype::kFloat32  ? 1024
         : dtype == Dtype::kBfloat16 ? 8
                                     : 16;
}

/// What a norm's input is multiplied by. Derived: in float16, the square of a centred 64 is in range.
double input_factor(const Dressing& d, RowStyle style, double deviation, double largest) {
  if (style == RowStyle::kNearEps)
    return std::sqrt(d.arguments.spec.eps) / deviation * d.draw.pick({0.5, 1.0, 2.0});
  return d.draft.dtype == Dtype::kFloat16 && largest > 64 ? std::exp2(5 - std::ilogb(largest)) : 1;
}

/// The weight that undoes the norm of rows of this deviation, once they are multiplied by `factor`.
double undoing(const Dressing& d, double deviation, double factor) {
  return std::sqrt(deviation * deviation + d.arguments.spec.eps / (factor * factor));
}

Matrix varied_weight(size_t size, double typical, Draw& draw) {
  return tabulate(1, size, [&](size_t, size_t) {
    return typical * (draw.pick({0.5, 0.75, 1.25, 1.5}) + draw.normal() / 16);
  });
}

/// Powers of two, which can be undone without rounding.
Matrix exact_weight(size_t size, Draw& draw) {
  return tabulate(1, size, [&](size_t, size_t) { return draw.pick({0.5, 1.0, 2.0, -1.0}); });
}

bool centres(const Dressing& d) { return d.arguments.spec.norm == Norm::kLayer; }

/// Gives every row the same mean square, and under a layer norm a mean of 0. Returns its root.
double add_ballast(const Dressing& d, Matrix& rows) {
  std::vector<std::pair<double, double>> needs;  // For each row, the ballast's mean and the squares with it.
  double most = 0;
  for (size_t i = 0; i < rows.rows(); ++i) {
    const auto row = rows.row(i);
    const double mean = centres(d) ? -std::reduce(row.begin(), row.end()) / 2 : 0;
    needs.emplace_back(mean, std::inner_product(row.begin(), row.end(), row.begin(), 2 * mean * mean));
    most = std::max(most, needs.back().second);
  }
  for (size_t i = 0; i < rows.rows(); ++i) {
    const double apart = std::sqrt((most - needs[i].second) / 2);
    rows(i, d.spare.value()) = needs[i].first + apart;
    rows(i, d.spare.value() + 1) = needs[i].first - apart;
  }
  return most > 0 ? std::sqrt(most / real(rows.cols())) : 1;
}

/// Gives each row a size and a mean of its own.
void vary_rows(Dressing& d, Matrix& rows, double size, RowStyle style) {
  if (style == RowStyle::kUsual && d.draft.family.name == "patterned" && d.draw.one_in(2)) return;
  for (size_t i = 0; i < rows.rows(); ++i) {
    const double factor = d.draw.pick({0.5, 1.0, 1.5});
    const bool is_large = style == RowStyle::kLargeMean && centres(d);
    const double mean =
        size * (is_large ? large_mean(d.draft.dtype) * d.draw.pick({-1.0, 0.75, 1.25}) : d.draw.normal() / 2);
    for (double& x : rows.row(i)) x = factor * (x + mean);
  }
}

void norm_input(Dressing& d, Place place, Matrix& rows, Matrix& weight, Matrix& bias,
                const std::vector<bool>& is_free) {
  const RowStyle style = style_at(d, place);
  const double size = typical_size(rows.cells());
  double deviation = size;
  if (d.spare) {
    weight = exact_weight(rows.cols(), d.draw);
    rows = tabulate(rows.rows(), rows.cols(),
                    [&](size_t i, size_t col) { return rows(i, col) / weight(0, col) + 0.0; });
    deviation = add_ballast(d, rows);
    weight(0, *d.spare) = weight(0, *d.spare + 1) = 0;
  } else {
    weight = varied_weight(rows.cols(), 1, d.draw);
    vary_rows(d, rows, size, style);
  }
  const double largest = largest_size(rows.cells());
  // Derived: up to 128 each square is in float16's range, but a wide row's sum of them is not. Large latents
  // would drown the attention, so only the feats are enlarged.
  const bool overflows_a_half_sum = d.draft.dtype == Dtype::kFloat16 && place == kFeats &&
                                    rows.cols() >= 128 && style == RowStyle::kUsual && largest > 0 &&
                                    d.draw.one_in(2);
  const double factor =
      overflows_a_half_sum ? std::exp2(6 - std::ilogb(largest)) : input_factor(d, style, deviation, largest);
  scale(rows, factor);
  scale(weight, undoing(d, deviation, factor));
  if (centres(d))
    bias = tabulate(1, rows.cols(),
                    [&](size_t, size_t col) { return is_free[col] ? size * d.draw.normal() / 2 : 0; });
}

/// Q or K before its norm.
struct Projection {
  const Matrix& input;
  Matrix &weight, &bias;

  /// One head to a row. It leaves out the positions and the bias, which are no larger than the rest.
  Matrix heads(size_t most_rows, size_t width) const {
    const Matrix all =
        matrix_product(MatrixView(input).some_rows(0, std::min(most_rows, input.rows())), weight);
    return copy_of({all.cells().data(), all.cells().size() / width, width});
  }
};

/// Columns 1 and 2 of each head take its mean away, and get constants of twice the longest head.
void add_head_ballast(Dressing& d, const Projection& p) {
  const size_t width = d.shape.head_width;
  const auto for_each_head = [&](Matrix& matrix, auto f) {
    for (size_t first = 0; first < matrix.cells().size(); first += width)
      f(matrix.cells().subspan(first, width));
  };
  const auto balance = [&](std::span<double> head) {
    head[1] = head[2] = 0;
    if (centres(d)) head[1] = head[2] = 0.0 - std::reduce(head.begin(), head.end()) / 2;
  };
  for_each_head(p.weight, balance);
  for_each_head(p.bias, balance);
  Matrix heads = p.heads(SIZE_MAX, width);
  double longest = 1;
  for_each_head(heads, [&](std::span<double> head) {
    longest = std::max(longest, typical_size(head) * std::sqrt(real(width)));
  });
  const auto constant = p.weight.row(d.spare.value() + (d.block.norms_inputs() ? 2 : 0));
  for (size_t first = 0; first < constant.size(); first += width)
    constant[first + 2] = -(constant[first + 1] = 2 * longest);
}

/// `pattern` is the weight's, before it is sized.
void norm_heads(Dressing& d, Place place, const Projection& p, Matrix pattern, Matrix& weight, Matrix& bias) {
  constexpr size_t kSampleRows = 64;
  const size_t width = d.shape.head_width;
  const RowStyle style = style_at(d, place);
  if (d.spare && d.draft.carriers > 0 && width >= kHeadWidthForBallast) {
    add_head_ballast(d, p);
    pattern(0, 1) = pattern(0, 2) = 0;
  }
  Matrix heads = p.heads(kSampleRows, width);
  constexpr double kBeyondTheSample = 2;
  double largest = kBeyondTheSample * largest_size(heads.cells());
  for (size_t i = 0; i < heads.rows() && centres(d) && width > 1; ++i) {
    const double mean = std::reduce(heads.row(i).begin(), heads.row(i).end()) / real(width);
    for (double& x : heads.row(i)) x -= mean;
  }
  const double deviation = typical_size(heads.cells());
  if (style == RowStyle::kLargeMean && centres(d)) {
    const double mean = large_mean(d.draft.dtype) / 2;
    p.weight = tabulate(p.weight.rows(), p.weight.cols(), [&](size_t i, size_t j) {
      return p.weight(i, j) + mean * p.weight(i, j / width * width);
    });
    largest *= 1 + mean;
  }
  const double factor = input_factor(d, style, deviation, largest);
  scale(p.weight, factor);
  scale(p.bias, factor);
  scale(weight = std::move(pattern), undoing(d, deviation, factor));
  if (!centres(d)) return;
  bias = d.draft.steers_column(0) ? Matrix(1, width) : d.draw.normal(1, width, deviation / 2);
}

}  // namespace

void add_norms(Dressing& d) {
  Case& c = d.arguments;
  if (d.block.has(Feature::kQkNorm)) {
    const size_t width = d.shape.head_width;
    const bool is_steered = d.draft.steers_column(0);
    const Matrix of_queries = is_steered ? exact_weight(width, d.draw) : varied_weight(width, 1, d.draw);
    const Matrix of_keys =
        is_steered ? entrywise([](double x) { return 1 / x; }, of_queries) : varied_weight(width, 1, d.draw);
    norm_heads(d, kQueries, {c.latents, c.wq, c.bq}, of_queries, c.q_norm_weight, c.q_norm_bias);
    norm_heads(d, kKeys, {d.shape.feats > 0 ? c.feats : c.latents, c.wk, c.bk}, of_keys, c.k_norm_weight,
               c.k_norm_bias);
  }
  if (!d.block.norms_inputs()) return;
  norm_input(d, kLatents, c.latents, c.latents_norm_weight, c.latents_norm_bias, d.free_latents);
  norm_input(d, kFeats, c.feats, c.feats_norm_weight, c.feats_norm_bias, d.free_feats);
}

}  // namespace resampler
