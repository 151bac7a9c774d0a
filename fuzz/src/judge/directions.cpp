#include "judge/directions.hpp"

#include <numeric>

#include "judge/regression.hpp"
#include "resampler/fast.hpp"

namespace resampler {
namespace {

/// For each key j, with D_j the output's move when it is lost: <errors, D_j>, and roughly <D_j, D_j>.
struct KeyEvidence {
  std::vector<double> agreement, squared_length;
  std::vector<double> score_size;  ///< Times squared_length.
};

// Losing key j moves a head's output o by about p_j (o - v_j). The errors are taken back through Wo, so that
// all the keys are weighed in one product.
KeyEvidence weigh_keys(const Model& model, const Matrix& errors, const Matrix& weights) {
  const Shape shape = model.arguments().shape();
  const Matrix& wo = model.arguments().wo;
  const Matrix pull = matrix_product(wo, transposed(entrywise(std::multiplies(), errors, weights)));
  const Matrix head_weights = matrix_product(entrywise(std::multiplies(), wo, wo), transposed(weights));
  const std::vector<double> zeros(shape.keys());
  KeyEvidence evidence{zeros, zeros, zeros};
  model.visit_heads([&](const HeadBlock& block) {
    const size_t rows = block.output.rows();
    const size_t width = shape.head_width;
    const auto of_block = [&](const Matrix& m) {
      return tabulate(width, rows,
                      [&](size_t col, size_t i) { return m(block.head * width + col, block.first_row + i); });
    };
    const Matrix own_pull = of_block(pull);
    const Matrix own_weights = of_block(head_weights);
    const Matrix along_values = matrix_product(block.values, own_pull);
    std::vector<double> along_output(rows);
    std::vector<double> mean_weight(rows);
    std::vector<double> centre(width);
    for (size_t i = 0; i < rows; ++i) {
      for (size_t col = 0; col < width; ++col) {
        along_output[i] += own_pull(col, i) * block.output(i, col);
        mean_weight[i] += own_weights(col, i) / real(width);
        centre[col] += block.output(i, col) / real(rows);
      }
    }
    for (size_t key = 0; key < block.keys.size(); ++key) {
      const size_t place = block.keys[key];
      double spread = 0;
      for (size_t col = 0; col < width; ++col) spread += std::pow(block.values(key, col) - centre[col], 2);
      for (size_t i = 0; i < rows; ++i) {
        const double p = block.weights(i, key);
        evidence.agreement[place] += p * (along_output[i] - along_values(key, i));
        const double squared_length = p * p * mean_weight[i] * spread;
        evidence.squared_length[place] += squared_length;
        evidence.score_size[place] += squared_length * std::abs(block.scores(i, key));
      }
    }
  });
  return evidence;
}

}  // namespace

// A head's output moves by the sum of p_j (s_j - mean s) v_j. Errors e_j in the scores look like a scale
// error of sum p_j (s_j - mean s) e_j / sum p_j (s_j - mean s)^2.
ScaleSlope scale_slope(const Model& model) {
  const Shape shape = model.arguments().shape();
  Matrix heads(shape.rows(), shape.inner());
  Matrix mimicry(shape.rows(), shape.heads);
  double free_weights = 0;
  model.visit_heads([&](const HeadBlock& block) {
    Matrix moves = block.weights;
    for (size_t i = 0; i < moves.rows(); ++i) {
      const auto scores = block.scores.row(i);
      const double mean = std::inner_product(scores.begin(), scores.end(), moves.row(i).begin(), 0.0);
      const auto weights = block.weights.row(i);
      free_weights += 1 / std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0) - 1;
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
  const Matrix mimicked = tabulate(heads.rows(), heads.cols(), [&](size_t i, size_t col) {
    return heads(i, col) * mimicry(i, col / shape.head_width);
  });
  return {matrix_product(heads, model.arguments().wo), matrix_product(mimicked, model.arguments().wo),
          free_weights};
}

Wiring KeyRun::dropped_from(const Problem& problem) const {
  Wiring wiring(problem);
  std::erase_if(wiring.keys, [&](size_t key) { return first <= key && key < end; });
  return wiring;
}

KeyRun likeliest_lost_keys(const Model& model, const Matrix& errors, const Matrix& weights) {
  const KeyEvidence evidence = weigh_keys(model, errors, weights);
  // Supposing key j lost lowers the squared error by 2 <errors, D_j> - <D_j, D_j>. The run with the largest
  // sum of those is Kadane's.
  KeyRun best;
  KeyRun current;
  double best_gain = 0;
  double gain = 0;
  for (size_t key = 0; key < evidence.agreement.size(); ++key) {
    if (gain <= 0) current.first = key;
    gain = std::max(gain, 0.0) + 2 * evidence.agreement[key] - evidence.squared_length[key];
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
  best.score_size = over_run(evidence.score_size) / over_run(evidence.squared_length);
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
