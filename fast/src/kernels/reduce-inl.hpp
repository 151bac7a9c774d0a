// Reductions along the rows of an operand, in memory order. Compiled once for each SIMD target.
#if defined(RESAMPLER_REDUCE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RESAMPLER_REDUCE_INL
#undef RESAMPLER_REDUCE_INL
#else
#define RESAMPLER_REDUCE_INL
#endif

#include <algorithm>

#include "kernels/numbers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace resampler::kernels::HWY_NAMESPACE {

struct Sum {
  static HWY_INLINE Vec join(Vec a, Vec b) { return hn::Add(a, b); }
  static HWY_INLINE Vec join_lanes(Vec v) { return hn::SumOfLanes(kTag, v); }
};
struct SumOfSquares : Sum {
  static HWY_INLINE Vec term(Vec x) { return hn::Mul(x, x); }
};
struct SumOfSizes : Sum {
  static HWY_INLINE Vec term(Vec x) { return hn::Abs(x); }
};
struct LargestSize {
  static HWY_INLINE Vec term(Vec x) { return hn::Abs(x); }
  static HWY_INLINE Vec join(Vec a, Vec b) { return hn::Max(a, b); }
  static HWY_INLINE Vec join_lanes(Vec v) { return hn::MaxOfLanes(kTag, v); }
};

template <class Op>
HWY_INLINE double join_one(double so_far, double x) {
  return hn::GetLane(Op::join(splat(so_far), Op::term(splat(x))));
}

template <class Op>
HWY_INLINE double reduce_run(const double* x, size_t count) {
  Vec even = splat(0);
  Vec odd = splat(0);
  size_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = Op::join(even, Op::term(load(x + i)));
    odd = Op::join(odd, Op::term(load(x + i + kLanes)));
  }
  double result = hn::GetLane(Op::join_lanes(Op::join(even, odd)));
  for (; i < count; ++i) result = join_one<Op>(result, x[i]);
  return result;
}

template <class Op>
void reduce_rows(const Operand a, double* out) {
  if (a.depth_step == 1) {
    for (size_t row = 0; row < a.rows; ++row) out[row] = reduce_run<Op>(a.data + row * a.row_step, a.depth);
    return;
  }
  std::fill_n(out, a.rows, 0.0);
  for (size_t k = 0; k < a.depth; ++k) {
    const double* x = a.data + k * a.depth_step;
    size_t i = 0;
    for (; i + kLanes <= a.rows; i += kLanes) store(Op::join(load(out + i), Op::term(load(x + i))), out + i);
    for (; i < a.rows; ++i) out[i] = join_one<Op>(out[i], x[i]);
  }
}

}  // namespace resampler::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
