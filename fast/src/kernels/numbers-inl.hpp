// Vectors of doubles and of double-doubles behind one interface. Compiled once for each SIMD target.
#if defined(RESAMPLER_NUMBERS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RESAMPLER_NUMBERS_INL
#undef RESAMPLER_NUMBERS_INL
#else
#define RESAMPLER_NUMBERS_INL
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <array>
#include <cmath>

#include "kernels/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace resampler::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<double, kMaxLanes>;
using Vec = hn::Vec<Tag>;
inline constexpr Tag kTag;
inline constexpr size_t kLanes = hn::MaxLanes(kTag);

HWY_INLINE Vec splat(double x) { return hn::Set(kTag, x); }
HWY_INLINE Vec load(const double* from) { return hn::LoadU(kTag, from); }
HWY_INLINE void store(Vec v, double* to) { hn::StoreU(v, kTag, to); }

/// a b + c with one rounding, also on targets where MulAdd rounds twice.
HWY_INLINE Vec fused(Vec a, Vec b, Vec c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  std::array<std::array<double, kLanes>, 3> lanes{};
  store(a, lanes[0].data());
  store(b, lanes[1].data());
  store(c, lanes[2].data());
  for (size_t i = 0; i < kLanes; ++i) lanes[2][i] = std::fma(lanes[0][i], lanes[1][i], lanes[2][i]);
  return load(lanes[2].data());
#endif
}

struct Pair;

struct Single {
  Vec hi;

  static HWY_INLINE Single from(Vec v) { return {v}; }
  static HWY_INLINE Single read(const Panel& at) { return {load(at.hi)}; }
  static HWY_INLINE Single from(const Pair& pair);
  HWY_INLINE void write(const Panel& at) const { store(hi, at.hi); }
};

HWY_INLINE Single operator+(Single a, Single b) { return {hn::Add(a.hi, b.hi)}; }
HWY_INLINE Single operator*(Single a, Single b) { return {hn::Mul(a.hi, b.hi)}; }
HWY_INLINE Single reciprocal(Single x) { return {hn::Div(splat(1), x.hi)}; }
HWY_INLINE Single inverse_sqrt(Single x) { return {hn::Div(splat(1), hn::Sqrt(x.hi))}; }
/// For x <= 0. The clamp keeps slow subnormals out: e^-700 is as good as 0 beside a total of 1 or more.
HWY_INLINE Single exp(Single x) {
  const Vec floor = splat(-700);
  return {hn::IfThenElseZero(hn::Gt(x.hi, floor), hn::Exp(kTag, hn::Max(x.hi, floor)))};
}

/// hi + lo with |lo| <= u |hi|, for u = 2^-53. Each operation errs by at most 16 u^2 of its operands' size.
struct Pair {
  Vec hi, lo;

  static HWY_INLINE Pair from(Vec v) { return {v, splat(0)}; }
  static HWY_INLINE Pair read(const Panel& at) { return {load(at.hi), load(at.lo)}; }
  static HWY_INLINE Pair from(Single x) { return from(x.hi); }
  static HWY_INLINE Pair from(const Pair& x) { return x; }
  HWY_INLINE void write(const Panel& at) const {
    store(hi, at.hi);
    store(lo, at.lo);
  }
};

HWY_INLINE Single Single::from(const Pair& pair) { return {pair.hi}; }

/// Knuth's error-free sum.
HWY_INLINE Pair two_sum(Vec a, Vec b) {
  const Vec sum = hn::Add(a, b);
  const Vec from_b = hn::Sub(sum, a);
  return {sum, hn::Add(hn::Sub(a, hn::Sub(sum, from_b)), hn::Sub(b, from_b))};
}

HWY_INLINE Pair operator+(Pair a, Pair b) {
  const Pair high = two_sum(a.hi, b.hi);
  return two_sum(high.hi, hn::Add(high.lo, hn::Add(a.lo, b.lo)));
}

HWY_INLINE Pair operator*(Pair a, Pair b) {
  const Vec high = hn::Mul(a.hi, b.hi);
  const Vec low = fused(a.hi, b.lo, fused(a.lo, b.hi, fused(a.hi, b.hi, hn::Neg(high))));
  const Vec sum = hn::Add(high, low);
  return {sum, hn::Sub(low, hn::Sub(sum, high))};  // Dekker's error-free sum, since |low| <= |high|.
}

/// One Newton step from the double: r + r (1 - x r).
HWY_INLINE Pair reciprocal(Pair x) {
  const Vec r = hn::Div(splat(1), x.hi);
  return two_sum(r, hn::Mul(r, fused(hn::Neg(r), x.lo, fused(hn::Neg(r), x.hi, splat(1)))));
}

/// One Newton step from the double: r + r (1 - x r^2) / 2.
HWY_INLINE Pair inverse_sqrt(Pair x) {
  const Pair r = Pair::from(inverse_sqrt(Single{x.hi}));
  const Pair residual = Pair::from(splat(1)) + r * r * Pair{hn::Neg(x.hi), hn::Neg(x.lo)};
  return two_sum(r.hi, hn::Mul(hn::Mul(r.hi, splat(0.5)), residual.hi));
}

/// e^x = 2^k e^r with |r| <= 0.35, for x <= 1, and 0 below -600. Relative error under 2^-90: r is off by at
/// most 2^-92, the series is cut at r^21 / 21! < 2^-97, and Horner's rule adds under 2^-96.
HWY_INLINE Pair exp(Pair x) {
  constexpr int kDegree = 20;
  constexpr int kPairTerms = 12;  // The rest is under 2^-46, so doubles err by under 2^-97 there.
  constexpr double kFactorial = 2432902008176640000.0;  // 20!, like every 20! / n!, is exact in a double.
  const Vec floor = splat(-600);
  const Vec k = hn::Round(hn::Mul(hn::Max(x.hi, floor), splat(1.4426950408889634)));
  const Pair r = x + Pair::from(k) * Pair{splat(-0x1.62e42fefa39efp-1), splat(-0x1.abc9e3b39803fp-56)};
  Vec tail = splat(1);
  double coefficient = 1;
  for (int n = kDegree; n > kPairTerms; --n) tail = fused(tail, r.hi, splat(coefficient *= n));
  Pair sum = Pair::from(tail);
  for (int n = kPairTerms; n > 0; --n) sum = sum * r + Pair::from(splat(coefficient *= n));
  const hn::RebindToSigned<Tag> integers;
  const auto biased = hn::BitCast(integers, hn::Add(k, splat(0x1p52 + 1023)));
  const Pair power = Pair::from(hn::BitCast(kTag, hn::ShiftLeft<52>(biased)));
  const Pair result = sum * reciprocal(Pair::from(splat(kFactorial))) * power;
  const auto in_range = hn::Gt(x.hi, floor);
  return {hn::IfThenElseZero(in_range, result.hi), hn::IfThenElseZero(in_range, result.lo)};
}

}  // namespace resampler::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
