#pragma once

#include "judge/noise.hpp"
#include "judge/wiring.hpp"
#include "resampler/judge.hpp"

namespace resampler {

/// The output of an implementation with some wiring.
struct Prediction {
  Matrix values;
  Matrix allowance;    ///< Empty unless asked for.
  Matrix top_scores;   ///< latents x heads; only with the allowance.
  double largest = 0;  ///< Of any input or intermediate, unscaled scores included.
};

/// One head's attention for some of the latents.
struct HeadBlock {
  size_t head, first_row;
  const Matrix &scores, &weights, &values, &output;
};

/// The block in double arithmetic, open to mistakes, with the noise that a type adds. It refers to its case.
class Model {
 public:
  enum Detail { kValues, kValuesAndAllowance };

  Model(const Case& arguments, Dtype dtype, Detail most_detail = kValuesAndAllowance);

  const Case& arguments() const { return arguments_; }
  const Noise& noise() const { return noise_; }
  Prediction predict(const Wiring& wiring, Detail detail) const;
  /// Shows the attention of the right wiring, block by block.
  void visit_heads(const std::function<void(const HeadBlock&)>& visit) const;
  /// The share by which truncation can shrink the scores.
  double score_shrinkage() const;

 private:
  struct Run;

  Noisy input(const Matrix& matrix, Detail detail) const;
  Noisy project(const Noisy& rows, const Matrix& weight, Detail detail, const Matrix& start = {}) const;

  const Case& arguments_;
  Noise noise_;
  Noisy q_, k_, v_;
  /// For each column of V, the sum of its terms' squares: for the mean key, and as a mean over the keys.
  Matrix value_terms_;
};

/// Turns scores into weights.
void softmax(std::span<double> row, double least_shift = -HUGE_VAL, double epsilon = 0);

/// Whether correct code can be expected to get this case right.
bool is_fair_case(const Case& arguments, const Contract& contract);

// `correct` is the model's prediction, with its allowance, for the statement's wiring.
bool is_in_range(const Contract& contract, const Prediction& correct);
bool is_fair(const Contract& contract, const Prediction& correct);
Expectation expect(const Case& arguments, const Contract& contract, const Prediction& correct);

}  // namespace resampler
