#include "judge/whole_output.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "resampler/answer.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace {

// A coefficient counts only if it is above all of: a least size, kStandardErrors standard errors, and
// kTimesTheControls times that of any control.

/// Arbitrary: fewer entries give no standard error to rely on.
constexpr size_t kFewestEntries = 256;
/// Arbitrary likewise. One weight's error moves a whole row of entries, however wide the row is.
constexpr double kFewestFreeWeights = 32;
/// Tuned on PyTorch kernels at model shapes, where correct code stays under 0.1 and a mistake gives 1.
constexpr double kLeastShareOfAMistake = 0.6;
/// Derived: the best of all runs among a million keys reaches about 6 by chance.
constexpr double kStandardErrors = 8;
/// Derived, in unit roundoffs: a scale may be built from four rounded constants, such as log2(e), a square
/// root, and a fourth root that is used twice.
constexpr double kScaleRoundings = 4;
/// Derived likewise: equal weights, their total, its reciprocal and the values may each round one way.
constexpr double kGainRoundings = 4;
/// Derived: a score may be stored before it is scaled, and after.
constexpr double kScoreRoundings = 2;
/// Tuned on the same kernels, in u^2 of the output: rounding has a bias of that order in any direction.
constexpr double kLeastVisibleMove = 10;

// A control is the block with every intermediate rounded, on a grid of its own. On repeated rows, low-rank
// weights or nearly representable values, errors are not independent and standard errors are too small; the
// controls then err together just as correct code does.
constexpr size_t kGrids = 8;
/// Derived: a normal number is this many times the largest of kGrids others once in 7,000 draws.
constexpr double kTimesTheControls = 4;
/// Derived, in the accumulator's unit roundoffs: a sum near 1 that truncates can lose a term under 2 whole.
constexpr double kSwallowedWeight = 4;

}  // namespace

std::string Bias::text() const {
  const std::string amount =
      fmt::format("{:.2g}% too {}", 100 * std::abs(size), size > 0 ? "large" : "small");
  const std::string cause =
      kind == kScale  ? "the scale were " + amount
      : kind == kGain ? "the attention term were " + amount
      : kind == kTf32 ? "the operands of products were rounded to TF32"
      : lost.size() == 1
          ? fmt::format("key {} of [feats; latents] were ignored", lost.first)
          : fmt::format("keys {} to {} of [feats; latents] were ignored", lost.first, lost.end - 1);
  return fmt::format("erred over the whole output as if {} ({:.0f} standard errors; no one entry shows it)",
                     cause, std::min(standard_errors, 9999.0));
}

WholeOutputTest::WholeOutputTest(const Model& model, const Prediction& correct, const Expectation& expected,
                                 const Contract& contract)
    : model_(model),
      top_scores_(correct.top_scores),
      expected_(expected),
      rounding_(contract.is_rounded() ? 0.5 / kUnitsPerOne : 0),
      offset_(offset_of(model.arguments())),
      attention_(entrywise(std::minus(), expected.values, offset_)) {}

bool WholeOutputTest::has_enough_entries() const {
  return expected_.is_fair && attention_.cells().size() >= kFewestEntries;
}

Matrix WholeOutputTest::errors_of(const Matrix& output) const {
  return entrywise(std::minus(), output, expected_.values);
}

const Matrix& WholeOutputTest::weights() const {
  // Tuned on normal inputs: the last rounding is the usual error, and an allowance is far above the rest.
  // Weights make the test sharper or blunter, never unfair.
  constexpr double kUsualShare = 1.0 / 8;
  const auto weight = [&](double value, double allowance) {
    return 1 / (std::pow(model_.noise().output_unit() * value, 2) + std::pow(kUsualShare * allowance, 2) +
                rounding_ * rounding_);
  };
  if (weights_.cells().empty()) weights_ = entrywise(weight, expected_.values, expected_.allowance);
  return weights_;
}

const ScaleSlope& WholeOutputTest::slope() const {
  if (slope_.direction.cells().empty()) slope_ = scale_slope(model_);
  return slope_;
}

const std::vector<Matrix>& WholeOutputTest::controls() const {
  if (!controls_.empty()) return controls_;
  const Noise& noise = model_.noise();
  const Dtype output_type = noise.output_type;
  const Case& given = model_.arguments();
  const auto is_held = [&](size_t index) { return holds(noise.dtype, given.tensor(index).cells()); };
  const std::optional<Case> changed = std::ranges::all_of(given.given(), is_held)
                                          ? std::nullopt
                                          : std::optional(rounded_to(noise.dtype, given));
  const Case& converted = changed ? *changed : given;
  const std::optional<Model> own =
      changed ? std::make_optional<Model>(converted, noise.dtype, Detail::kValues) : std::nullopt;
  // In float32 a sum that truncates errs far more than storing it does, so the grid is made that coarse.
  const double splitter = 1 + std::exp2(std::ceil(std::log2(model_.score_shrinkage() / 0x1p-53)));
  const auto round = [&](std::span<double> numbers) {
    if (noise.is_narrow()) return round_to(noise.dtype, numbers);
    for (double& x : numbers) x = x * splitter - (x * splitter - x);  // Veltkamp's.
  };
  std::vector<Matrix> controls(kGrids + 1);
  const auto run_control = [&](size_t index, size_t /*worker*/) {
    const double stretch = std::exp2(real(index % kGrids) / kGrids);  // Grid 0 is the type's own.
    Wiring wiring(converted);
    wiring.store = [&](std::span<double> numbers) {
      for (double& x : numbers) x *= stretch;
      round(numbers);
      for (double& x : numbers) x /= stretch;
    };
    wiring.stored_stages = kAllStages | kInputs | kNormSteps;
    if (index == kGrids) {  // The last one loses the weights that an accumulator can swallow.
      wiring.store = on_each([&](double p) { return p < kSwallowedWeight * noise.sum_unit ? 0 : p; });
      wiring.stored_stages = kProbabilities;
    }
    const auto finish = [&](double x, double converted_offset, double offset) {
      if (output_type != noise.dtype) x += rounded_to(output_type, offset) - converted_offset;
      x = rounded_to(output_type, x * stretch) / stretch;
      return rounding_ > 0 ? to_four_decimals(x) : x;
    };
    controls[index] =
        errors_of(entrywise(finish, (own ? *own : model_).predict(wiring, Detail::kValues).values,
                            offset_of(converted), offset_));
  };
  constexpr size_t kMostThreads = 4;  // Each copies K and V.
  parallel_for(controls.size(), std::min(kMostThreads, threads_for(100 * real(converted.shape().numbers()))),
               run_control);
  return controls_ = std::move(controls);
}

double WholeOutputTest::innocent_reach(const Regression& regression, const Matrix& errors, double least,
                                       double enough) const {
  if (!(regression.squared_length() > 0) || slope().free_weights < kFewestFreeWeights) return HUGE_VAL;
  if (least > enough) return least;
  double reach = std::max(least, kStandardErrors * regression.standard_error(errors));
  if (reach > enough) return reach;  // Spares the controls, which are most of the cost.
  for (const Matrix& control : controls()) {
    const double coefficient = regression.coefficient(control);
    reach =
        std::isfinite(coefficient) ? std::max(reach, kTimesTheControls * std::abs(coefficient)) : HUGE_VAL;
  }
  return reach;
}

std::optional<Bias> WholeOutputTest::test(Bias::Kind kind, const Regression& regression, const Matrix& errors,
                                          double least) const {
  const double coefficient = regression.coefficient(errors);
  const double size = std::abs(coefficient);
  if (!std::isfinite(size) || !(size > innocent_reach(regression, errors, least, size))) return std::nullopt;
  const double visible = kLeastVisibleMove * std::pow(model_.noise().unit, 2);
  if (size * size * regression.squared_length() <=
      visible * visible * weighted_dot(weights(), expected_.values, expected_.values)) {
    return std::nullopt;
  }
  // Arbitrary, and only a name rests on it: the first control rounds about as often as code can.
  constexpr double kMostVariance = 1.5;
  const Matrix rest = regression.residuals(errors);
  const Matrix& usual = controls().front();
  const bool is_all =
      weighted_dot(weights(), rest, rest) < kMostVariance * weighted_dot(weights(), usual, usual);
  return Bias{kind, coefficient, size / regression.standard_error(errors), is_all};
}

// Correct code is biased along the attention term, the output and the scale, so those are set aside.
std::optional<Bias> WholeOutputTest::test_mistake(Bias::Kind kind, const Matrix& mistaken,
                                                  const Matrix& errors, double least) const {
  const Regression regression(weights(), errors_of(mistaken),
                              {&attention_, &expected_.values, &slope().direction});
  const double share = regression.coefficient(errors);
  return share > 0 && share < 1 / kLeastShareOfAMistake ? test(kind, regression, errors, least)
                                                        : std::nullopt;
}

Regression WholeOutputTest::along_scale() const {
  return {weights(), slope().direction, {&attention_, &expected_.values}};
}

double WholeOutputTest::least_scale_bias(const Regression& along_scale) const {
  const double mimicked = kScoreRoundings * std::abs(along_scale.coefficient(slope().mimicked));
  return std::max(kScaleRoundings, mimicked) * model_.noise().unit + model_.score_shrinkage();
}

double WholeOutputTest::least_gain() const {
  const Shape shape = model_.arguments().shape();
  double top = 0;
  for (const double score : top_scores_.cells()) top += std::abs(score) / real(top_scores_.cells().size());
  // Weights may be exp(log p) with log p stored, or their scores may be the larger numbers. Each step of the
  // three sums on the way may truncate by an ulp.
  return (kGainRoundings + std::max(std::log(real(shape.keys())), kScoreRoundings * top)) *
             model_.noise().unit +
         2 * model_.noise().sum_unit * real(shape.feats_width() + shape.keys() + shape.inner());
}

// An allowance for sums that truncate grows with d, and at a model's width it would hold TF32's errors too.
std::optional<Bias> WholeOutputTest::find_tf32(const Matrix& errors) const {
  // Derived: rounding the operands of Wo alone moves the attention term by 0.6 u. Arbitrary: half of that.
  const double least_error = 0.3 * traits(Dtype::kTf32).unit_roundoff();
  if (weighted_dot(weights(), errors, errors) <
      least_error * least_error * weighted_dot(weights(), attention_, attention_)) {
    return std::nullopt;
  }
  for (const Rounding rounding : {Rounding::kNearest, Rounding::kTowardZero}) {
    const Matrix mistaken = with_rounded_operands(model_, Dtype::kTf32, rounding);
    if (auto bias = test_mistake(Bias::kTf32, mistaken, errors, kLeastShareOfAMistake)) return bias;
  }
  return std::nullopt;
}

std::optional<Bias> WholeOutputTest::find_bias(const Matrix& output) const {
  const Noise& noise = model_.noise();
  if (!has_enough_entries() || noise.dtype == Dtype::kFloat64) return std::nullopt;
  const Matrix errors = errors_of(output);
  if (!noise.is_narrow()) return find_tf32(errors);

  const Regression scale = along_scale();
  if (head_weights_.cells().empty()) head_weights_ = weights_by_head(model_.arguments(), weights());
  if (const KeyRun lost = likeliest_lost_keys(model_, scale.residuals(errors), weights(), head_weights_);
      lost.size() > 0) {
    const Matrix mistaken = model_.predict(lost.dropped_from(model_.arguments()), Detail::kValues).values;
    // The lost keys' scores may be off one way, and the others' the other way.
    const double least = std::max(kLeastShareOfAMistake, 2 * kScoreRoundings * noise.unit * lost.score_size);
    if (auto bias = test_mistake(Bias::kLostKeys, mistaken, errors, least)) {
      bias->lost = lost;
      return bias;
    }
  }
  if (auto bias = test(Bias::kScale, scale, errors, least_scale_bias(scale))) return bias;
  return test(Bias::kGain, {weights(), attention_, {&offset_, &slope().direction}}, errors, least_gain());
}

double WholeOutputTest::least_scale_error(const Matrix& output, double of_interest) const {
  if (!has_enough_entries() || !model_.noise().is_narrow()) return HUGE_VAL;
  const Matrix errors = errors_of(output);
  const Regression regression = along_scale();
  const double own = std::abs(regression.coefficient(errors));
  const double least =
      own + innocent_reach(regression, errors, least_scale_bias(regression), of_interest - own);
  return least <= of_interest ? least : HUGE_VAL;
}

}  // namespace resampler
