#pragma once

#include <optional>

#include "judge/directions.hpp"
#include "judge/regression.hpp"

namespace resampler {

/// An error that is inside each entry's allowance, but too steady over the whole output to be rounding.
struct Bias {
  enum Kind { kLostKeys, kScale, kGain, kTf32 } kind;
  double size;  ///< The relative error of the scale or the attention term; else 1 for all of the mistake.
  double standard_errors;  ///< How far that is from 0.
  bool is_all;             ///< Without it the errors look like rounding.
  KeyRun lost = {};

  /// To follow "it".
  std::string text() const;
};

/// In a narrow type a real mistake can be smaller than one entry's noise, and still be certain over thousands
/// of entries. This regresses the errors on the direction in which each likely mistake moves the output.
/// It refers to its arguments, and works out what it needs when first asked.
class WholeOutputTest {
 public:
  WholeOutputTest(const Model& model, const Prediction& correct, const Expectation& expected,
                  const Contract& contract);

  /// The output must be finite and have the right shape.
  std::optional<Bias> find_bias(const Matrix& output) const;

  /// About the smallest relative error in the scale that `find_bias` would see on top of this output; or
  /// infinity, also if it is clearly above `of_interest`.
  double least_scale_error(const Matrix& output, double of_interest) const;

  const ScaleSlope& slope() const;

 private:
  bool has_enough_entries() const;
  Matrix errors_of(const Matrix& output) const;
  const Matrix& weights() const;
  const std::vector<Matrix>& controls() const;
  Regression along_scale() const;
  double least_scale_bias(const Regression& along_scale) const;
  double least_gain() const;
  /// The most that chance and correct code can give the coefficient, or a lower figure that is above
  /// `enough`.
  double innocent_reach(const Regression& regression, const Matrix& errors, double least,
                        double enough) const;
  std::optional<Bias> test(Bias::Kind kind, const Regression& regression, const Matrix& errors,
                           double least) const;
  std::optional<Bias> test_mistake(Bias::Kind kind, const Matrix& mistaken, const Matrix& errors,
                                   double least) const;
  std::optional<Bias> find_tf32(const Matrix& errors) const;

  const Model& model_;
  const Matrix& top_scores_;
  const Expectation& expected_;
  double rounding_;
  Matrix offset_, attention_;
  mutable Matrix weights_, head_weights_;
  mutable ScaleSlope slope_;
  mutable std::vector<Matrix> controls_;
};

}  // namespace resampler
