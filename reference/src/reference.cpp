#include "resampler/reference.hpp"

#include <cfloat>

#include "ball.hpp"
#include "ball_algebra.hpp"
#include "resampler/exact.hpp"

namespace resampler {
namespace {

template <class Ball>
Grid<Ball> formula(const Problem& item) {
  BallAlgebra<Ball> algebra(item);
  return block_output(algebra, item, projections(algebra, item));
}

double operations(const Shape& shape) {
  constexpr size_t kCostOfExp = 30;
  return 2 * real(shape.latents * shape.width * shape.inner() +
                  shape.keys() * shape.feats_width() * shape.key_inner()) +
         real(shape.latents * shape.keys()) * real(2 * shape.inner() + kCostOfExp * shape.heads);
}

template <class Ball>
void narrow(PartialAnswer& answer, Entry entry, const Ball& value) {
  using Real = Ball::Real;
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

template <class Ball>
void narrow_all(const Problem& item, PartialAnswer& answer) {
  const Grid<Ball> values = formula<Ball>(item);
  for (const size_t row : answer.open_rows()) {
    for (size_t col = 0; col < values.cols(); ++col) {
      if (answer.is_open({row, col})) narrow(answer, {row, col}, values(row, col));
    }
  }
}

template <class Ball>
Interval to_interval(const Ball& value) {
  const auto roughly = [](const auto& x) { return static_cast<double>(Ball::roughly(x)); };
  const double first = roughly(value.mid);
  if (!std::isfinite(first)) return {first, 0, HUGE_VAL};
  const auto rest = value.mid - Ball::to_real(first);
  const double second = roughly(rest);
  const Interval sum = exact_sum(first, second);
  Interval near = exact_sum(sum.hi, sum.lo + roughly(rest - Ball::to_real(second)));
  near.radius = static_cast<double>(value.radius()) + 0x1p-102 * std::abs(near.hi) + 4 * DBL_MIN;
  return near;
}

/// Whether the intervals are as narrow as doubles can make them.
template <class Ball>
bool enclose_with(const Problem& item, Enclosure& enclosure) {
  const Grid<Ball> values = formula<Ball>(item);
  enclosure = entrywise(to_interval<Ball>, values);
  return std::ranges::equal(values.cells(), enclosure.cells(), [](const Ball& value, const Interval& near) {
    return value.radius() < 0x1p-102L * std::min(std::abs(near.hi), DBL_MAX) + DBL_MIN;
  });
}

}  // namespace

void settle_by_reference(const Problem& item, PartialAnswer& answer) {
  const auto is_open = [&] { return !answer.open_rows().empty(); };
  narrow_all<Ball<50>>(item, answer);
  settle_exactly(item, answer);
  // What is left has a norm's square root in it. Arbitrary: each step is taken if it costs a minute at most.
  constexpr double kMostAt400Digits = 1e8;
  constexpr double kMostAt2600Digits = 3e6;
  if (is_open() && operations(item.shape()) <= kMostAt400Digits) narrow_all<Ball<400>>(item, answer);
  if (is_open() && operations(item.shape()) <= kMostAt2600Digits) narrow_all<Ball<2600>>(item, answer);
  for (const size_t row : answer.open_rows()) {
    for (size_t col = 0; col < item.shape().width; ++col) {
      if (answer.is_open({row, col})) refuse_as_undecided({row, col});
    }
  }
}

Answer reference_answer(const Problem& problem) {
  const DefaultFloatEnvironment environment;
  problem.require_finite();
  return answer_by_item(problem, kDoubleOperationsPerBallOperation * operations(problem.shape()),
                        [](const Problem& item) {
                          PartialAnswer answer(item.shape().latents, item.shape().width);
                          settle_by_reference(item, answer);
                          return answer.finish();
                        });
}

// In the plain block scores stay below 1e1245 and values below 1e940, so the last step reaches the
// smallest double for any finite input. Options can leave wider intervals, which still hold the true values.
Enclosure reference_enclosure(const Problem& problem) {
  const DefaultFloatEnvironment environment;
  problem.require_finite();
  return enclose_by_item(
      problem, kDoubleOperationsPerBallOperation * operations(problem.shape()),
      [](const Problem& item, size_t /*index*/) {
        Enclosure enclosure;
        if (!enclose_with<Ball<50>>(item, enclosure) && !enclose_with<Ball<400>>(item, enclosure))
          enclose_with<Ball<2600>>(item, enclosure);
        return enclosure;
      });
}

}  // namespace resampler
