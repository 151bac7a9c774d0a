#include "resampler/judge.hpp"

#include <cmath>

#include "resampler/answer.hpp"

namespace resampler {
namespace {

/// round(x * 1e4) * 1e-4 can land an ulp from the nearest double; that is still the same four decimals.
bool has_four_decimals(double x) {
  const double units = x * kUnitsPerOne;
  return std::abs(units - std::nearbyint(units)) <= 0x1p-51 * std::abs(units);
}

}  // namespace

Judgement judge(const Expectation& expected, MatrixView output, const Contract& contract) {
  if (output.rows() != expected.values.rows() || output.cols() != expected.values.cols()) {
    return {Judgement::kWrongShape, {}, HUGE_VAL, expected.values.cells().size()};
  }
  const double rounding = contract.is_rounded() ? 0.5 / kUnitsPerOne : 0;
  Judgement result;
  const auto blame = [&](Judgement::Kind kind) {
    if (result.passed() || kind < result.kind) result.kind = kind;
    ++result.wrong;
  };
  const auto share_used = [&](double got, double value, double allowance) {
    const double excess = std::abs(got - value) - rounding;
    double used = excess <= 0 || std::isinf(allowance) ? 0 : excess / allowance;
    if (!std::isfinite(got)) {
      blame(Judgement::kNotFinite);
      used = HUGE_VAL;
    } else if (!(used <= 1)) {
      blame(Judgement::kWrongValues);
    } else if (contract.is_statement() && !has_four_decimals(got)) {
      blame(Judgement::kNotRounded);
      used = HUGE_VAL;
    }
    result.most_used = std::max(result.most_used, used);
    return used;
  };
  result.used = entrywise(share_used, output, expected.values, expected.allowance);
  return result;
}

}  // namespace resampler
