#include "judge/directions.hpp"

#include <numeric>

#include "judge/regression.hpp"
#include "resampler/fast.hpp"

namespace resampler {
namespace {

/// For each key j, with D_j the output's move when it is lost: <errors, D_j>, and roughly <D_j, D_j>. Heads x
/// keys.
struct KeyEvidence {
  Matrix agreement, squared_length;
  Matrix score_size;  ///< Times squared_length.
};

// Losing key j moves a head's output o by about p_j (o - v_j). The errors are taken back through Wo, so that
// all the keys are weighed in one product.
KeyEvidence weigh_keys(const Model& model, const Matrix& errors, const Matrix& weights,
                       const Matrix& head_weights) {
  const Shape shape = model.arguments().shape();
  const size_t width = shape.head_width;
  const Matrix& wo = model.arguments().wo;
  const Matrix pull =
      dot_products(Operand::of(entrywise(std::multiplies(), errors, weights)), Operand::of(wo));
  const Matrix zeros(shape.heads, shape.keys());
  KeyEvidence evidence{zeros, zeros, zeros};
  model.visit_heads([&](const HeadBlock& block) {
    const size_t rows = block.output.rows();
    const size_t keys = block.keys.size();
    const Operand own_pull =
        Operand::of(pull).take_rows(block.first_row, rows).take_depth(block.head * width, width);
    const Matrix along_values = dot_products(own_pull, Operand::of(block.values));
    std::vector<double> centre(width);
    std::vector<double> agreement(keys);
    std::vector<double> squares(keys);
    std::vector<double> sizes(keys);
    for (size_t i = 0; i < rows; ++i) {
      double along_output = 0;
      for (size_t col = 0; col < width; ++col) {
        along_output += own_pull(i, col) * block.output(i, col);
        centre[col] += block.output(i, col) / real(rows);
      }
      const double head_weight = head_weights(block.first_row + i, block.head);
      for (size_t key = 0; key < keys; ++key) {
        const double p = block.weights(i, key);
        agreement[key] += p * (along_output - along_values(i, key));
        squares[key] += p * p * head_weight;
        sizes[key] += p * p * head_weight * std::abs(block.scores(i, key));
      }
    }
    for (size_t key = 0; key < keys; ++key) {
      const double spread =
          std::transform_reduce(centre.begin(), centre.end(), block.values.row(key).begin(), 0.0, std::plus(),
                                [](double mean, double value) { return square(value - mean); });
      evidence.agreement(block.head, block.keys[key]) += agreement[key];
      evidence.squared_length(block.head, block.keys[key]) += squares[key] * spread;
      evidence.score_size(block.head, block.keys[key]) += sizes[key] * spread;
    }
  });
  return evidence;
}

std::vector<double> over_heads(const Matrix& by_head) {
  std::vector<double> sums(by_head.cols());
  for (size_t head = 0; head < by_head.rows(); ++head)
    std::ranges::transform(sums, by_head.row(head), sums.begin(), std::plus());
  return sums;
}

}  // namespace

// A head's output moves by the sum of p_j (s_j - mean s) v_j. Errors e_j in the scores look like a scale
// error of sum p_j (s_j - mean s) e_j / sum p_j (s_j - mean s)^2.
ScaleSlope scale_slope(const Model& model) {
  const Shape shape = model.arguments().shape();
  Matrix heads(shape.rows(), shape.inner());
  Matrix mimicry(shape.rows(), shape.heads);
  std::vector<double> free_weights(shape.heads);
  model.visit_heads([&](const HeadBlock& block) {
    Matrix moves = block.weights;
    for (size_t i = 0; i < moves.rows(); ++i) {
      const auto scores = block.scores.row(i);
      const double mean = std::transform_reduce(scores.begin(), scores.end(), moves.row(i).begin(), 0.0);
      const auto weights = block.weights.row(i);
      free_weights[block.head] +=
          1 / std::transform_reduce(weights.begin(), weights.end(), weights.begin(), 0.0) - 1;
      double worst = 0;
      double variance = 0;
      for (size_t key = 0; key < scores.size(); ++key) {
        moves(i, key) *= scores[key] - mean;
        worst += std::abs(moves(i, key) * scores[key]);
        variance += moves(i, key) * (scores[key] - mean);
      }
      mimicry(block.first_row + i, block.head) = variance > 0 ? worst / variance : 0;
    }
    paste(matrix_product(moves, block.values), heads, block.first_row, block.head * shape.head_width);
  });
  ScaleSlope slope{
      matrix_product(heads, model.arguments().wo), {}, std::reduce(free_weights.begin(), free_weights.end())};
  if (!model.noise().is_narrow()) return slope;
  const Matrix mimicked = tabulate(heads.rows(), heads.cols(), [&](size_t i, size_t col) {
    return heads(i, col) * mimicry(i, col / shape.head_width);
  });
  slope.mimicked = matrix_product(mimicked, model.arguments().wo);
  return slope;
}

Wiring KeyRun::dropped_from(const Problem& problem) const {
  Wiring wiring(problem);
  std::erase_if(wiring.keys, [&](size_t key) { return first <= key && key < end; });
  return wiring;
}

Matrix weights_by_head(const Case& arguments, const Matrix& weights) {
  const Shape shape = arguments.shape();
  Matrix mean_squares(shape.heads, shape.width);
  for (size_t k = 0; k < shape.inner(); ++k) {
    const auto sums = mean_squares.row(k / shape.head_width);
    for (size_t col = 0; col < sums.size(); ++col) sums[col] += square(arguments.wo(k, col));
  }
  for (double& x : mean_squares.cells()) x /= real(shape.head_width);
  return dot_products(Operand::of(weights), Operand::of(mean_squares));
}

KeyRun likeliest_lost_keys(const Model& model, const Matrix& errors, const Matrix& weights,
                           const Matrix& head_weights) {
  const KeyEvidence evidence = weigh_keys(model, errors, weights, head_weights);
  const std::vector<double> agreement = over_heads(evidence.agreement);
  const std::vector<double> squared_length = over_heads(evidence.squared_length);
  // Supposing key j lost lowers the squared error by 2 <errors, D_j> - <D_j, D_j>. The run with the largest
  // sum of those is Kadane's.
  KeyRun best;
  KeyRun current;
  double best_gain = 0;
  double gain = 0;
  for (size_t key = 0; key < agreement.size(); ++key) {
    if (gain <= 0) current.first = key;
    gain = std::max(gain, 0.0) + 2 * agreement[key] - squared_length[key];
    current.end = key + 1;
    if (gain <= best_gain) continue;
    best_gain = gain;
    best = current;
  }
  // In units of the errors' variance, the gain is about the square of the standard errors that the exact test
  // will find. Arbitrary: under 3 it has no chance of reaching 8.
  constexpr double kLeastGain = 3 * 3;
  const double variance = weighted_dot(weights, errors, errors) / real(errors.cells().size());
  if (!(best_gain > kLeastGain * variance)) return {};
  const auto over_run = [&](const std::vector<double>& xs) {
    return std::accumulate(&xs[best.first], &xs[best.end - 1] + 1, 0.0);
  };
  best.score_size = over_run(over_heads(evidence.score_size)) / over_run(squared_length);
  return best;
}

Matrix with_rounded_operands(const Model& model, Dtype type, Rounding rounding) {
  const bool truncates = rounding == Rounding::kTowardZero;
  const auto round = [=](double x) { return truncates ? truncated_to(type, x) : rounded_to(type, x); };
  Wiring wiring(model.arguments());
  wiring.rewrite = [&](Case& c) { c = mapped(std::move(c), round); };
  wiring.store = on_each(round);
  // Kernels differ in which numbers stand for the weights and the heads, but truncation shrinks any of them.
  wiring.stored_stages = kInputs | kProjections | (truncates ? kProbabilities | kHeads : 0);
  const Matrix rounded = model.predict(wiring, Detail::kValues).values;
  // The residual and bo are no operands.
  return entrywise([](double x, double rounded_offset, double offset) { return x - rounded_offset + offset; },
                   rounded, offset_of(model.arguments(), round), offset_of(model.arguments()));
}

}  // namespace resampler
