#include "diagnose/planting.hpp"

#include <algorithm>

#include "cases/demand.hpp"
#include "resampler/answer.hpp"

namespace resampler {
namespace {

/// Arbitrary: faulty code rounds differently from the code that passed, so a fault is planted at this share
/// of its strength.
constexpr double kPlantedShare = 0.75;

/// Upwards, as a report prints it.
double to_two_digits(double x) {
  const double units = std::pow(10, 1 - std::floor(std::log10(x)));
  return std::ceil(x * units) / units;
}

bool fails_without(const Trial& passed, size_t count) {
  const size_t feats = passed.shape.feats;
  const size_t keys = passed.shape.keys();
  // The ends of [feats; latents] and of [latents; feats].
  const std::array<size_t, 4> firsts{0, keys - count, std::min(feats, keys - count),
                                     feats - std::min(feats, count)};
  return std::ranges::all_of(firsts, [&](size_t first) {
    return would_fail(passed, KeyRun{first, first + count}.dropped_from(passed.arguments));
  });
}

}  // namespace

bool would_fail(const Trial& passed, const Wiring& mistake) {
  const bool is_rounded = passed.contract.is_rounded();
  const auto plant = [&](double mistaken, double right, double truth, double got) {
    if (mistake.finish) return mistake.finish(truth);
    const double planted = (is_rounded ? truth : got) + kPlantedShare * (mistaken - right);
    return is_rounded ? to_four_decimals(planted) : planted;
  };
  return !passed.accepts(entrywise(plant, passed.model.predict(mistake, Detail::kValues).values,
                                   passed.correct.values, passed.expected.values, passed.reply.output));
}

void Sensitivity::add(const Trial& passed) {
  constexpr double kMostWorkForABetterFigure = 1e8;  // Arbitrary.
  if (!scale_error_ || work(passed.shape) <= kMostWorkForABetterFigure) try_scale(passed);
  try_lost_keys(passed);
}

void Sensitivity::try_scale(const Trial& passed) {
  constexpr double kLargestError = 0.9;
  constexpr double kWorthwhileStep = 0.9;  // Arbitrary, like the tries below.
  const double of_interest = scale_error_.value_or(kLargestError) * kWorthwhileStep;
  const double rounding = passed.contract.is_rounded() ? 0.5 / kUnitsPerOne : 0;
  const Matrix by_entry = entrywise(
      [&](double slope, double allowance, double truth, double got) {
        const double error = (allowance + rounding + std::abs(got - truth)) / std::abs(slope);
        return std::isnan(error) ? HUGE_VAL : error;
      },
      passed.whole_output.slope().direction, passed.expected.allowance, passed.expected.values,
      passed.reply.output);
  // That is a first-order estimate, so it is planted, and raised a few times if it passes.
  double error =
      std::min(std::ranges::min(by_entry.cells()),
               passed.whole_output.least_scale_error(passed.reply.output, of_interest * kPlantedShare)) /
      kPlantedShare;
  for (int tries = 0; tries < 4 && error < of_interest; ++tries) {
    error = to_two_digits(error * (tries == 0 ? 1.05 : 1.3));
    const auto fails = [&](double factor) {
      Wiring wiring(passed.arguments);
      wiring.scale *= factor;
      return would_fail(passed, wiring);
    };
    if (error >= scale_error_.value_or(1) || !fails(1 + error) || !fails(1 - error)) continue;
    scale_error_ = error;
    return;
  }
}

void Sensitivity::try_lost_keys(const Trial& passed) {
  const size_t keys = passed.shape.keys();
  if (keys < most_keys_) return;
  if (std::exchange(most_keys_, keys) < keys) lost_keys_.reset();
  // By doubling and then halving, between a count that passes and one that fails.
  size_t passes = 0;
  for (size_t count = lost_keys_.value_or(2) - 1; count > passes && count < keys;) {
    if (fails_without(passed, count)) {
      lost_keys_ = count;
    } else {
      passes = count;
    }
    count = lost_keys_ ? (passes + *lost_keys_) / 2 : 2 * count;
  }
}

void Sensitivity::note_in(Coverage& coverage) const {
  coverage.scale_error = scale_error_;
  coverage.lost_keys = lost_keys_;
  coverage.most_keys = most_keys_;
}

}  // namespace resampler
