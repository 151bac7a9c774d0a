#pragma once

#include "judge/rows.hpp"
#include "resampler/fast.hpp"
#include "resampler/judge.hpp"

namespace resampler {

/// The output of an implementation with some wiring.
struct Prediction {
  Matrix values;
  Matrix allowance;    ///< Empty unless asked for.
  Matrix top_scores;   ///< Rows of the output x heads; only with the allowance.
  double largest = 0;  ///< Of any input or intermediate, unscaled scores included.
};

/// One head's attention for some of the latents.
struct HeadBlock {
  size_t head, first_row;
  std::span<const size_t> keys;  ///< The visible ones.
  const Matrix &scores, &weights, &values, &output;
};

/// The block in double arithmetic, open to mistakes, with the noise that a type adds. It refers to its case.
class Model {
 public:
  using Visit = std::function<void(const HeadBlock&)>;

  Model(const Case& arguments, Dtype dtype, Detail most_detail = Detail::kValuesAndAllowance);

  const Case& arguments() const { return arguments_; }
  const Noise& noise() const { return noise_; }
  Prediction predict(const Wiring& wiring, Detail detail) const;
  /// Shows the attention of the right wiring, block by block, for one row of the output or for all. Different
  /// heads may be shown at once.
  void visit_heads(const Visit& visit, std::optional<size_t> only_row = std::nullopt) const;
  /// The share by which truncation can shrink the scores.
  double score_shrinkage() const;

 private:
  class Run;

  /// The first half of the formula, which most mistakes leave as it is.
  struct Item {
    Problem problem;
    Projections<Noisy> qkv;
    Matrix value_terms;
    double largest;
  };

  Model(const Case& arguments, Dtype dtype, Detail most_detail, const Wiring& wiring);
  Prediction run_items(const Wiring& wiring, Detail detail) const;

  const Case& arguments_;
  Noise noise_;
  std::vector<Item> items_;
  double largest_input_ = 0;
};

/// The output without any attention: the residual and bo, each through `convert` if there is one.
Matrix offset_of(const Problem& problem, const std::function<double(double)>& convert = {});

/// Whether correct code can be expected to get this case right.
bool is_fair_case(const Case& arguments, const Contract& contract);

// `correct` is the model's prediction, with its allowance, for the right wiring.
bool is_in_range(const Contract& contract, const Prediction& correct);
bool is_fair(const Contract& contract, const Prediction& correct);
Expectation expect(const Case& arguments, const Contract& contract, const Prediction& correct);

}  // namespace resampler
