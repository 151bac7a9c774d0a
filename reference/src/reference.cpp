#include "resampler/reference.hpp"

#include <cfloat>

#include "ball.hpp"
#include "formula.hpp"
#include "resampler/exact.hpp"

namespace resampler {
namespace {

/// Calls `attempt(Ball)` with more and more digits until it succeeds. Scores stay below 1e1245 and values
/// below 1e940, so the last step reaches the smallest double for any finite input.
template <class F>
void raise_precision_until(const Problem& problem, F attempt) {
  const DefaultFloatEnvironment environment;
  problem.require_finite();
  if (attempt(Ball<50>{}) || attempt(Ball<400>{}) || attempt(Ball<2600>{})) return;
  throw std::logic_error("the reference ran out of precision");
}

template <class Ball>
void narrow(PartialAnswer& answer, Entry entry, const Ball& value) {
  using Real = typename Ball::Real;
  if (!(value.radius() < 1e-6L)) return;
  const Real limit(
      static_cast<std::int64_t>(2 * kMaxOutput));  // Past the limit, and still an int64 in units.
  const Real units = std::clamp<Real>(value.mid, -limit, limit) * static_cast<int>(kUnitsPerOne);
  const auto below = floor(units).template convert_to<std::int64_t>();
  const Real past_boundary = (units - below) * 2 - 1;  // In half units.
  const Bound reach = 2 * kUnitsPerOne * (value.radius() + Ball::kEpsilon * (1 + value.size));
  // Nearly every entry is far from its boundary, and converting a bound is slow.
  if ((reach < 1e-9L && abs(past_boundary) * 100'000'000 > 1) || abs(past_boundary) > Real(reach)) {
    answer.settle(entry, below + (past_boundary > 0 ? 1 : 0));
  }
}

/// To about 15 digits. Boost's own conversion goes through text, which a global locale can garble.
template <class Real>
double roughly(const Real& x) {
  double mantissa = 0;
  std::int32_t exponent = 0;
  x.backend().extract_parts(mantissa, exponent);
  return static_cast<double>(mantissa * std::pow(10.0L, exponent));
}

template <class Ball>
Interval to_interval(const Ball& value) {
  const double first = roughly(value.mid);
  if (!std::isfinite(first)) return {first, 0, HUGE_VAL};
  const auto rest = value.mid - Ball::to_real(first);
  const double second = roughly(rest);
  const Interval sum = exact_sum(first, second);
  Interval near = exact_sum(sum.hi, sum.lo + roughly(rest - Ball::to_real(second)));
  near.radius = static_cast<double>(value.radius()) + 0x1p-102 * std::abs(near.hi) + 4 * DBL_MIN;
  return near;
}

}  // namespace

Answer reference_answer(const Problem& problem) {
  const DefaultFloatEnvironment environment;
  problem.require_finite();
  const auto values = formula<Ball<50>>(problem);
  PartialAnswer answer(values.rows(), values.cols());
  for (size_t row = 0; row < values.rows(); ++row) {
    for (size_t col = 0; col < values.cols(); ++col) narrow(answer, {row, col}, values(row, col));
  }
  settle_exactly(problem, answer);
  return answer.finish();
}

Enclosure reference_enclosure(const Problem& problem) {
  Enclosure enclosure;
  raise_precision_until(problem, [&]<class Ball>(const Ball&) {
    const Grid<Ball> values = formula<Ball>(problem);
    enclosure = entrywise(to_interval<Ball>, values);
    return std::ranges::equal(values.cells(), enclosure.cells(), [](const Ball& value, const Interval& near) {
      return value.radius() < 0x1p-102L * std::min(std::abs(near.hi), DBL_MAX) + DBL_MIN;
    });
  });
  return enclosure;
}

}  // namespace resampler
