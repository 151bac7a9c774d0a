#include "cases/probe_cases.hpp"

#include <numbers>

namespace resampler {
namespace {

using std::numbers::pi;

/// Spreads 0, 1, 2, ... evenly over [0, 1), with neighbours far apart.
double scattered(size_t i) { return std::fmod(real(i + 1) * (std::numbers::phi - 1), 1); }

/// Fills a tensor with copies of a part.
void tile(const Matrix& part, Matrix& whole) {
  whole = tabulate(whole.rows(), whole.cols(),
                   [&](size_t i, size_t j) { return part(i % part.rows(), j % part.cols()); });
}

/// Wo's gain where the output shows weights: enough for the residual's rounding to hide none of them.
constexpr double kWeightsGain = 1024;

}  // namespace

size_t index_of(Matrix Case::* tensor) {
  return static_cast<size_t>(std::ranges::find(kTensors, tensor, &TensorKind<Matrix>::member) -
                             kTensors.begin());
}

ProbeCases::ProbeCases(const Case& like, Dtype dtype)
    : shape_(like.shape()),
      spec_(like.spec),
      features_(Problem(like).features()),
      tensors_(like.given()),
      dtype_(dtype) {
  for (size_t index = 0; index < kTensorCount; ++index)
    items_.push_back(std::max<size_t>(1, like.items_of(index)));
}

Matrix ProbeCases::blank(size_t index) const {
  const auto& kind = kTensors[index];
  return {items_[index] * shape_[kind.rows], shape_[kind.cols], kind.neutral()};
}

Case ProbeCases::blank() const {
  Case c{{}, {}, {}, {}, {}, {}, shape_.heads, spec_};
  for (const size_t index : tensors_) c.tensor(index) = blank(index);
  return c;
}

Matrix ProbeCases::random(size_t index, bool are_alike) const {
  const auto& kind = kTensors[index];
  Matrix whole = blank(index);
  const bool is_grouped = kind.cols == Extent::kKeyInner && shape_.group > 1;
  const size_t rows = are_alike ? shape_[kind.rows] : whole.rows();
  const size_t cols = are_alike && is_grouped ? shape_.head_width : whole.cols();
  Draw draw(index, Draw::kDetails);
  // With a row in common, the values do not average to nothing over many keys.
  const Matrix common = draw.normal(1, cols, kind.member == &Case::feats ? 0.7 : 0);
  const double deviation = kind.role == Role::kWeight  ? 1 / std::sqrt(real(rows))
                           : kind.role == Role::kInput ? 0.8
                                                       : 0.4;
  tile(tabulate(rows, cols,
                [&](size_t, size_t j) {
                  return kind.role == Role::kMask ? real(draw.between(0, 1))
                                                  : kind.neutral() + common(0, j) + deviation * draw.normal();
                }),
       whole);
  for (size_t item = 0; kind.role == Role::kMask && item < whole.rows() && cols > 0; ++item)
    whole(item, are_alike ? 0 : item % cols) = 1;
  return whole;
}

Case ProbeCases::inputs_only() const {
  Case c = blank();
  for (const auto input : {&Case::latents, &Case::feats}) c.*input = random(index_of(input));
  return c;
}

Case ProbeCases::dense() const {
  Case c = inputs_only();
  for (const auto weight : {&Case::wq, &Case::wk, &Case::wv, &Case::wo}) c.*weight = random(index_of(weight));
  scale(c.wq, spec_.scale.value_or(0) == 0 ? 2 : 2 / (*spec_.scale * std::sqrt(real(shape_.head_width))));
  scale(c.wo, 8);
  return c;
}

Matrix ProbeCases::showing_heads(size_t shift) const {
  const size_t shown = std::min(shape_.inner(), shape_.width);
  return tabulate(shape_.inner(), shape_.width,
                  [&](size_t i, size_t j) { return j < shown && i == (j + shift) % shown ? kHeadsGain : 0; });
}

double ProbeCases::balanced_sign(size_t col) {
  return (scattered(col / 2 * 7) < 0.5) == (col % 2 == 0) ? 1 : -1;
}

Case ProbeCases::alike_rows(const std::function<double(size_t)>& entry, bool is_graded, size_t shift) const {
  Case c = blank();
  for (Matrix* input : {&c.latents, &c.feats})
    tile(tabulate(1, input->cols(), [&](size_t, size_t col) { return entry(col); }), *input);
  tile(tabulate(c.wv.rows(), shape_.group > 1 ? shape_.head_width : c.wv.cols(),
                [&](size_t i, size_t j) {
                  return i != (j + shift) % c.wv.rows() ? 0
                         : is_graded                    ? std::round(32 + 128 * scattered(j)) / 64
                                                        : 1;
                }),
       c.wv);
  c.wo = showing_heads();
  return c;
}

size_t ProbeCases::slots() const {
  const size_t columns = std::min(shape_.width, shape_.feats_width());
  return std::min({shape_.head_width, columns - std::min(columns, marker(0)), shape_.width / shape_.heads});
}

// A row is the cosine and the sine of its angle, and then a 1 among the markers. Under a norm, columns 2 and
// 3 are the first two negated, column 4 is a zero to measure from, and column 5 marks the keys of no run.
// Every row then has the mean 1 / width and the mean square 3 / width.
double ProbeCases::norm_gain(size_t width) const {
  if (!features_.norms_inputs()) return 1;
  const double mean = spec_.norm == Norm::kLayer ? 1 / real(width) : 0;
  return 1 / std::sqrt(3 / real(width) - mean * mean + spec_.eps);
}

double ProbeCases::weight_gain() const {
  const double gain = norm_gain(shape_.feats_width());
  return kWeightsGain * gain * rounded_to(dtype_, 1 / gain);
}

void ProbeCases::steer(Case& c, const Scores& scores, double arc) const {
  const size_t width = shape_.head_width;
  // The circle lies in a head's first two columns. A norm on the heads needs it spread over all of them.
  const bool is_spread = features_.has(Feature::kQkNorm);
  const auto along = [&](size_t axis, size_t col) {
    return is_spread ? ((col >> axis & 1) == 0 ? 1.0 : -1.0) : col == axis ? 1.0 : 0.0;
  };
  const double multiplier = spec_.scale.value_or(1 / std::sqrt(real(width))) * (is_spread ? real(width) : 1);
  const double product = multiplier == 0 ? 0 : scores.height / multiplier;
  const double length = std::sqrt(std::abs(product));
  for (Matrix* weight : {&c.q_norm_weight, &c.k_norm_weight}) scale(*weight, length > 0 ? length : 1);
  const auto fill = [&](Matrix& weight, double size, bool is_query) {
    for (size_t col = 0; col < weight.cols(); ++col) {
      const size_t head = col / width;
      const bool is_turned = is_query && scores.keys <= Scores::kScrambled && head > 0;
      const double turn = (is_turned ? arc * scattered(head) / 2 : 0) +
                          (is_query && scores.are_rows_apart && head % 2 == 1 ? pi : 0) +
                          (scores.do_keys_differ && shape_.group == 1 ? real(head) : 0);
      for (size_t axis = 0; axis < 2; ++axis) {
        const double x = size / norm_gain(weight.rows()) *
                         (std::cos(turn) * along(axis, col % width) +
                          (axis == 0 ? 1 : -1) * std::sin(turn) * along(1 - axis, col % width));
        weight(axis, col) = (features_.norms_inputs() ? x / 2 : x) + 0.0;
        if (features_.norms_inputs()) weight(2 + axis, col) = 0 - x / 2;
      }
    }
  };
  const double size = is_spread && length > 0 ? 1 : length;
  const bool faces_away = (product < 0) != (scores.keys == Scores::kOneOnTop);
  fill(c.wq, faces_away ? -size : size, true);
  fill(c.wk, size, false);
}

Case ProbeCases::showing_weights(const Scores& scores, std::span<const size_t> cuts) const {
  Case c = blank();
  const bool is_normed = features_.norms_inputs();
  constexpr double kLevelSpread = 3;  // Of the scores, before the heads are turned.
  const double arc = scores.is_level ? std::acos(1 - kLevelSpread / std::abs(scores.height)) : pi;
  const auto angle = [&](size_t key) {
    if (scores.keys == Scores::kAlike) return 0.0;
    if (scores.keys == Scores::kOneOnTop) return key == scores.top ? 0 : pi;
    const bool is_in_order = scores.keys == Scores::kInOrder && key < shape_.feats;
    return arc * (is_in_order ? real(key) / real(shape_.feats) : scattered(key));
  };
  const auto rows = [&](size_t first_key, size_t count, size_t width) {
    Matrix part(count, width);
    for (size_t i = 0, key = first_key; i < count; ++i, ++key) {
      const double length =
          scores.are_rows_apart && !is_normed && key >= shape_.feats && i % 2 == 1 ? 0.125 : 1;
      part(i, 0) = length * std::cos(angle(key));
      part(i, 1) = angle(key) == pi ? 0 : length * std::sin(angle(key));
      for (size_t axis = 0; axis < 2 && is_normed; ++axis) part(i, 2 + axis) = 0 - part(i, axis);
      const auto after = static_cast<size_t>(std::ranges::upper_bound(cuts, key) - cuts.begin());
      if (after > 0 && after < cuts.size()) {
        part(i, marker(after - 1)) = 1;
      } else if (is_normed) {
        part(i, marker(0) - 1) = 1;
      }
    }
    return part;
  };
  tile(rows(0, shape_.feats, shape_.feats_width()), c.feats);
  tile(rows(shape_.feats, shape_.latents, shape_.width), c.latents);
  steer(c, scores, arc);
  for (size_t run = 0; run + 1 < cuts.size(); ++run) {
    for (size_t head = 0; head < shape_.heads; ++head) {
      const size_t col = shape_.key_head(head) * shape_.head_width + run;
      c.wv(marker(run), col) = 1 / norm_gain(c.wv.rows());
      if (is_normed) c.wv(marker(0) - 2, col) = -c.wv(marker(run), col);
      c.wo(head * shape_.head_width + run, head * slots() + run) = kWeightsGain;
    }
  }
  return c;
}

}  // namespace resampler
