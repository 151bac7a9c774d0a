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

double planted(const Contract& contract, double mistaken, double right, double truth, double got) {
  const double sum = (contract.is_rounded() ? truth : got) + kPlantedShare * (mistaken - right);
  return contract.is_rounded() ? to_four_decimals(sum) : sum;
}

bool fails_without(Planting& planting, size_t count) {
  const Trial& passed = planting.passed;
  const size_t feats = passed.shape.feats;
  const size_t keys = passed.shape.keys();
  // The ends of [feats; latents] and of [latents; feats].
  const std::array<size_t, 4> firsts{0, keys - count, std::min(feats, keys - count),
                                     feats - std::min(feats, count)};
  return std::ranges::all_of(firsts, [&](size_t first) {
    return planting.would_fail(KeyRun{first, first + count}.dropped_from(passed.arguments));
  });
}

}  // namespace

const RowSample& Planting::aim(const Matrix& interest) {
  if (!sample_) right_ = sample_.emplace(passed, interest).attention(Wiring(passed.arguments));
  return *sample_;
}

bool Planting::fails_in_sample(const Wiring& mistake, const Matrix& on_top_of) {
  if (!can_sample(mistake)) return false;
  const Expectation& expected = passed.expected;
  const auto loudness = [](double value, double offset, double allowance) {
    return std::abs(value - offset) / allowance;
  };
  const RowSample& sample =
      sample_ ? *sample_
              : aim(entrywise(loudness, expected.values, offset_of(passed.arguments), expected.allowance));
  const auto as_row = [](const RowSample::Entries& entries) {
    return copy_of({entries.data(), 1, entries.size()});
  };
  const Expectation few{as_row(sample.of(expected.values)), as_row(sample.of(expected.allowance)),
                        expected.is_fair};
  const Matrix output =
      entrywise(std::bind_front(planted, passed.contract), as_row(sample.attention(mistake)), as_row(right_),
                few.values, as_row(sample.of(on_top_of)));
  return !judge(few, output, passed.contract).passed();
}

bool Planting::fails_as_a_whole(const Wiring& mistake) const {
  const auto plant = [&](double mistaken, double right, double truth, double got) {
    return mistake.finish ? mistake.finish(truth) : planted(passed.contract, mistaken, right, truth, got);
  };
  return !passed.accepts(entrywise(plant, passed.model.predict(mistake, Detail::kValues).values,
                                   passed.correct.values, passed.expected.values, passed.reply.output));
}

void Sensitivity::add(Planting& planting) {
  constexpr double kMostWorkForABetterFigure = 1e8;  // Arbitrary.
  if (!scale_error_ || work(planting.passed.shape) <= kMostWorkForABetterFigure) try_scale(planting);
  try_lost_keys(planting);
}

void Sensitivity::try_scale(Planting& planting) {
  const Trial& passed = planting.passed;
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
  if (is_large(passed) && error < of_interest) planting.aim(entrywise(std::negate(), by_entry));
  for (int tries = 0; tries < 4 && error < of_interest; ++tries) {
    error = to_two_digits(error * (tries == 0 ? 1.05 : 1.3));
    const auto fails = [&](double factor) {
      Wiring wiring(passed.arguments);
      wiring.scale *= factor;
      return planting.would_fail(wiring);
    };
    if (error >= scale_error_.value_or(1) || !fails(1 + error) || !fails(1 - error)) continue;
    scale_error_ = error;
    return;
  }
}

void Sensitivity::try_lost_keys(Planting& planting) {
  const size_t keys = planting.passed.shape.keys();
  if (keys < most_keys_) return;
  if (std::exchange(most_keys_, keys) < keys) lost_keys_.reset();
  // By doubling and then halving, between a count that passes and one that fails.
  size_t passes = 0;
  for (size_t count = lost_keys_.value_or(2) - 1; count > passes && count < keys;) {
    if (fails_without(planting, count)) {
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
