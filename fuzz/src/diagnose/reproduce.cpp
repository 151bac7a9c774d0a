#include "diagnose/reproduce.hpp"

#include "resampler/answer.hpp"

namespace resampler {
namespace {

/// In a narrow type, an allowance also holds a mistake that merely resembles the fault. The right one leaves
/// next to nothing of the error, in the entries that it or the fault moves clearly, or else only noise.
/// `allowance` is the mistake's own.
bool leaves_only_noise(const Trial& trial, const Matrix& mistaken, const Matrix& allowance, double rounding) {
  constexpr double kClearMove = 0.5;     // Arbitrary, in allowances.
  constexpr size_t kManyEntries = 1024;  // Arbitrary: enough for their noise to be steady.
  // Tuned on scales, caps, masks and merges in the 16-bit types: shares of the squared error, and the root
  // mean square that rounding reaches, in allowances.
  constexpr double kMostLeft = 1.0 / 8;
  constexpr double kNextToNothing = 1.0 / 200;
  constexpr double kUsualNoise = 0.1;
  const size_t count = mistaken.cells().size();
  double left = 0;
  double errors = 0;
  double noise = 0;
  for (size_t i = 0; i < count; ++i) {
    const auto squared_gap = [&](const Matrix& a, const Matrix& b, const Matrix& unit) {
      return square(std::max(0.0, std::abs(a.cells()[i] - b.cells()[i]) - rounding) / unit.cells()[i]);
    };
    const Expectation& truth = trial.expected;
    noise += squared_gap(trial.reply.output, mistaken, allowance) / real(count);
    const double error = squared_gap(trial.reply.output, truth.values, truth.allowance);
    if (std::max(error, squared_gap(mistaken, truth.values, truth.allowance)) < square(kClearMove)) continue;
    left += squared_gap(trial.reply.output, mistaken, truth.allowance);
    errors += error;
  }
  const bool is_more_than_noise = count >= kManyEntries && noise > square(kUsualNoise);
  return !(left > (is_more_than_noise ? kNextToNothing : kMostLeft) * errors);
}

}  // namespace

std::optional<Fit> fit(const Trial& trial, const Wiring& wiring, Dtype dtype, double rounding_steps) {
  const auto got = trial.reply.output.cells();
  const auto truth = trial.expected.values.cells();
  const double rounding = trial.contract.is_rounded() && !wiring.finish ? rounding_steps / kUnitsPerOne : 0;
  const auto finish = [&](double x) { return wiring.finish ? wiring.finish(x) : x; };

  const Matrix values = trial.model.predict(wiring, Detail::kValues).values;
  double misfit = 0;
  double truths_misfit = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const double unit = trial.expected.allowance.cells()[i] + rounding;
    misfit += std::pow((got[i] - finish(values.cells()[i])) / unit, 2);
    truths_misfit += std::pow((got[i] - truth[i]) / unit, 2);
  }
  // Allowances cost several times more than values, so spare a large case that is no nearer than the truth.
  if (trial.failed() && got.size() > 1024 && !(misfit <= truths_misfit)) return std::nullopt;

  const auto allowance_in = [&](const Model& model) {
    return model.predict(wiring, Detail::kValuesAndAllowance).allowance;
  };
  const Matrix allowance = dtype == trial.contract.arithmetic() ? allowance_in(trial.model)
                                                                : allowance_in(Model(trial.arguments, dtype));
  for (size_t i = 0; i < got.size(); ++i) {
    const double value = values.cells()[i];
    const double reach = allowance.cells()[i] + rounding;
    const double ulps = 0x1p-51 * std::abs(got[i]);
    if (!(got[i] + ulps >= finish(value - reach) && got[i] - ulps <= finish(value + reach))) {
      return std::nullopt;
    }
  }

  const auto used = trial.judgement.used.cells();
  const auto worst = static_cast<size_t>(std::ranges::max_element(used) - used.begin());
  const double value = values.cells()[worst];
  const bool apart = std::abs(value - truth[worst]) > allowance.cells()[worst];
  const bool nearer =
      std::abs(got[worst] - value) - rounding < (std::abs(got[worst] - truth[worst]) - rounding) / 2;
  const bool is_telling = trial.judgement.kind == Judgement::kWrongValues && apart && nearer &&
                          leaves_only_noise(trial, values, allowance, rounding);
  return Fit{misfit / real(got.size()), wiring.finish || is_telling};
}

}  // namespace resampler
