#include "diagnose/reproduce.hpp"

#include "resampler/answer.hpp"

namespace resampler {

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
  return Fit{misfit / static_cast<double>(got.size()),
             wiring.finish || (trial.judgement.kind == Judgement::kWrongValues && apart && nearer)};
}

}  // namespace resampler
