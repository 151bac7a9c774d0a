#include <algorithm>

#include "judge/model.hpp"
#include "resampler/exact.hpp"
#include "resampler/proven.hpp"
#include "resampler/reference.hpp"

namespace resampler {
namespace {

/// Whether it is narrow enough for a report's 9 digits, and to tell its side of a rounding boundary.
/// Arbitrary.
bool shows_its_digits(const Interval& interval) {
  const double units = interval.hi * kUnitsPerOne;
  const bool is_near_a_boundary =
      std::abs(units - std::floor(units) - 0.5) < 1e-4 + 0x1p-50 * std::abs(units);
  return interval.radius <= (is_near_a_boundary ? 1e-12 : 1e-9);
}

/// The true values, from the cheapest engine whose proven radius is lost in the allowance.
Enclosure true_values(const Case& arguments, const Contract& contract, const Matrix& allowance) {
  const auto is_sharp = [&](const Interval& interval, double allowed) {
    constexpr double kShareOfTheAllowance = 1.0 / 64;  // Arbitrary.
    return std::isfinite(interval.hi + interval.radius) &&
           interval.radius <= allowed * kShareOfTheAllowance &&
           (!contract.is_statement() || shows_its_digits(interval));
  };
  if (contract.arithmetic() != Dtype::kFloat64) {
    Enclosure enclosure = enclose_sharply(
        arguments, [&](Entry e, const Interval& x) { return is_sharp(x, allowance(e.row, e.col)); });
    if (std::ranges::equal(enclosure.cells(), allowance.cells(), is_sharp)) return enclosure;
  }
  // A column of zeros has almost no allowance, and is not worth exact arithmetic.
  std::vector<double> sorted(allowance.cells().begin(), allowance.cells().end());
  const auto typical = sorted.begin() + std::ssize(sorted) * 9 / 10;
  std::ranges::nth_element(sorted, typical);
  const double least = std::isinf(*typical) ? 0 : *typical;
  Enclosure enclosure = enclose(arguments, Precision::kDoubleDouble);
  const auto is_vague = [&](Entry e) {
    return !is_sharp(enclosure(e.row, e.col), std::max(allowance(e.row, e.col), least));
  };
  enclose_exactly(arguments, is_vague, enclosure, matrix_product);
  // Behind a norm only the reference does better. On a large case that takes minutes, so there a finite
  // radius is left to widen the allowance.
  constexpr double kMostWork = 1e7;  // Arbitrary: a few seconds.
  const bool is_small = multiply_adds(arguments.shape(), Order::kDirect) <= kMostWork;
  const auto needs_more = [&](size_t cell) {
    const Interval& x = enclosure.cells()[cell];
    return is_small ? is_vague({cell / enclosure.cols(), cell % enclosure.cols()})
                    : !std::isfinite(x.hi + x.radius);
  };
  const bool is_left = Problem(arguments).features().has_norm() &&
                       std::ranges::any_of(index_range(0, enclosure.cells().size()), needs_more);
  return is_left ? reference_enclosure(arguments) : enclosure;
}

}  // namespace

bool is_in_range(const Contract& contract, const Prediction& correct) {
  // Derived: room for a base-2 softmax, which multiplies the scores by 1.44, and for a difference of two.
  constexpr double kHeadroom = 2.5;
  return correct.largest * kHeadroom <= traits(contract.arithmetic()).largest();
}

bool is_fair(const Contract& contract, const Prediction& correct) {
  // Arbitrary: a fifth of the distance to a rounding boundary.
  constexpr double kWidestForFourDecimals = 1e-5;
  const double widest = std::ranges::max(correct.allowance.cells());
  return is_in_range(contract, correct) &&
         widest < (contract.is_statement() ? kWidestForFourDecimals : HUGE_VAL);
}

bool is_fair_case(const Case& arguments, const Contract& contract) {
  const Model model(arguments, contract.arithmetic());
  return is_fair(contract, model.predict(Wiring(arguments), Detail::kValuesAndAllowance));
}

Expectation expect(const Case& arguments, const Contract& contract, const Prediction& correct) {
  const Enclosure truth = true_values(arguments, contract, correct.allowance);
  return {entrywise([](const Interval& x) { return x.hi; }, truth),
          entrywise([](const Interval& x, double allowed) { return allowed + x.radius; }, truth,
                    correct.allowance),
          is_fair(contract, correct)};
}

Expectation expect(const Case& arguments, const Contract& contract) {
  contract.validate();
  return expect(
      arguments, contract,
      Model(arguments, contract.arithmetic()).predict(Wiring(arguments), Detail::kValuesAndAllowance));
}

}  // namespace resampler
