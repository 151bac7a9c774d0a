#pragma once

#include "judge/noise.hpp"
#include "judge/wiring.hpp"
#include "resampler/judge.hpp"

namespace resampler {

/// The output of an implementation with some wiring.
struct Prediction {
  Matrix values;
  Matrix allowance;    ///< Empty unless asked for.
  Matrix top_scores;   ///< latents x heads.
  double largest = 0;  ///< Of any intermediate, unscaled scores included.
};

/// The block in double arithmetic, open to mistakes, with the noise that a type adds. It refers to its case.
class Model {
 public:
  enum Detail { kValues, kValuesAndAllowance };

  Model(const Case& arguments, Dtype dtype, Detail most_detail = kValuesAndAllowance);

  const Case& arguments() const { return arguments_; }
  Prediction predict(const Wiring& wiring, Detail detail) const;

 private:
  struct Run;

  Noisy input(const Matrix& matrix, Detail detail) const;
  Noisy project(const Noisy& rows, const Matrix& weight, Detail detail) const;

  const Case& arguments_;
  Noise noise_;
  Noisy q_, k_, v_;
};

// `correct` is the model's prediction, with its allowance, for the statement's wiring.
bool is_fair(const Contract& contract, const Prediction& correct);
Expectation expect(const Case& arguments, const Contract& contract, const Prediction& correct);

}  // namespace resampler
