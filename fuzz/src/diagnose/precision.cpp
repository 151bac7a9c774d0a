// Outputs that are right but for the rounding of a narrower type. Any slip that is small enough fits such a
// type's allowance, so fitting it is not enough: the outputs must also bear that type's own errors.
#include <fmt/ranges.h>

#include <algorithm>

#include "diagnose/diagnose.hpp"

namespace resampler {
namespace {

/// The most of its allowance that any output uses under `narrower`; infinite if none can be judged.
double most_used_under(const Trials& trials, const Contract& narrower) {
  std::optional<double> most;
  for (const auto& trial : trials) {
    const Prediction correct = Model(trial->arguments, narrower.arithmetic())
                                   .predict(Wiring(trial->arguments), Detail::kValuesAndAllowance);
    if (!is_fair(narrower, correct)) continue;
    const double used =
        judge({trial->expected.values, correct.allowance}, trial->reply.output, narrower).most_used;
    most = std::max(most.value_or(0), used);
    if (used > 1) break;
  }
  return most.value_or(HUGE_VAL);
}

/// Whether the errors contain those of `emulate`, by least squares over all the entries of all the cases.
bool bear_errors_of(const Trials& trials, const std::function<Matrix(const Trial&)>& emulate) {
  // Arbitrary: only a name, and advice that is run before it is given, rest on these.
  constexpr double kMostDeparture = 0.4;
  constexpr double kStandardErrors = 4;
  double agreement = 0;
  double signal = 0;
  double all_errors = 0;
  double entries = 0;
  for (const auto& trial : trials) {
    const Matrix& truth = trial->expected.values;
    const auto error = [&](double x, double right) {
      return trial->contract.is_rounded() ? to_four_decimals(x) - to_four_decimals(right) : x - right;
    };
    const Matrix mark = entrywise(error, emulate(*trial), truth);
    const Matrix errors = entrywise(error, trial->reply.output, truth);
    const Matrix ones(truth.rows(), truth.cols(), 1.0);
    // Each case counts by its entries, whatever the size of its errors.
    const double size = weighted_dot(ones, errors, errors) + weighted_dot(ones, mark, mark);
    if (!std::isnormal(size)) continue;
    const double weight = real(truth.cells().size()) / size;
    agreement += weight * weighted_dot(ones, mark, errors);
    signal += weight * weighted_dot(ones, mark, mark);
    all_errors += weight * weighted_dot(ones, errors, errors);
    entries += real(truth.cells().size());
  }
  const double coefficient = agreement / signal;
  const double variance = std::max(0.0, all_errors - coefficient * agreement) / (entries - 1) / signal;
  return std::abs(coefficient - 1) < kMostDeparture && coefficient > kStandardErrors * std::sqrt(variance);
}

bool are_stored_in(const Trials& trials, Dtype type) {
  return type != Dtype::kTf32 &&
         std::ranges::all_of(trials, [&](const auto& t) { return holds(type, t->reply.output.cells()); });
}

bool bear_mark_of(const Trials& trials, Dtype type) {
  // Float32's sums err as much as its operands, which blurs the mark, but no double is a float32 by chance.
  if (type == Dtype::kFloat32 && are_stored_in(trials, type)) return true;
  const auto in_operands = [&](Rounding rounding) {
    return bear_errors_of(trials,
                          [&](const Trial& t) { return with_rounded_operands(t.model, type, rounding); });
  };
  const auto round = [=](double x) { return rounded_to(type, x); };
  return in_operands(Rounding::kNearest) ||
         bear_errors_of(trials, [&](const Trial& t) { return entrywise(round, t.expected.values); }) ||
         (type == Dtype::kTf32 && in_operands(Rounding::kTowardZero));
}

/// How a user would declare arithmetic in `type`, given what the outputs are.
std::optional<Contract> declaration(const Trials& trials, Dtype type) {
  const Contract& promised = trials[0]->contract;
  const bool rounded = std::ranges::all_of(
      trials, [](const auto& trial) { return looks_rounded(trial->reply.output, Dtype::kFloat32); });
  if (are_stored_in(trials, type) || type == Dtype::kFloat32) return Contract{type, rounded};
  if (promised.storage() > Dtype::kFloat32) return std::nullopt;
  return Contract{Dtype::kFloat32, rounded, type};
}

}  // namespace

std::vector<Contract> narrower_contracts(const Trials& wrong_values) {
  std::vector<Contract> contracts;
  for (const Dtype type : {Dtype::kFloat32, Dtype::kTf32, Dtype::kFloat16, Dtype::kBfloat16}) {
    if (type <= wrong_values[0]->contract.arithmetic()) continue;
    const auto contract = declaration(wrong_values, type);
    if (!contract || most_used_under(wrong_values, *contract) > 1 || !bear_mark_of(wrong_values, type))
      continue;
    // TF32 rounds as float16 does, but leaves its outputs in float32.
    contracts.insert(type == Dtype::kFloat16 && !contract->compute ? contracts.begin() : contracts.end(),
                     *contract);
  }
  return contracts;
}

bool fit_precision(const Trials& wrong_values, Diagnosis& diagnosis) {
  diagnosis.looser = narrower_contracts(wrong_values);
  std::vector<std::string_view> types =
      collect(diagnosis.looser, [](const Contract& contract) { return traits(contract.arithmetic()).name; });
  if (types.empty()) {
    // One step in float32 leaves no mark that can be worked out, but few other slips have just that size.
    constexpr double kLeastUsed = 0.01;  // Arbitrary.
    const Contract& promised = wrong_values[0]->contract;
    if (promised.arithmetic() != Dtype::kFloat64) return false;
    const double used = most_used_under(wrong_values, {Dtype::kFloat32, promised.is_rounded()});
    if (used < kLeastUsed || used > 1) return false;
    types.push_back(traits(Dtype::kFloat32).name);
  }
  diagnosis.add("narrow-precision",
                fmt::format("the outputs are right only to the precision of {}", fmt::join(types, " or ")));
  return true;
}

}  // namespace resampler
