#pragma once

#include <algorithm>
#include <boost/multiprecision/cpp_dec_float.hpp>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#if defined(__clang__) && BOOST_VERSION < 107600
// This Boost tests the sign of an enum by casting -1 to it, which Clang refuses.
template <class T>
  requires std::is_enum_v<T>
struct boost::is_signed<T> : boost::false_type {};
template <class T>
  requires std::is_enum_v<T>
struct boost::is_unsigned<T> : boost::false_type {};
#endif

namespace resampler {

/// Bounds run from 1e-4000 to 1e1300. Their own rounding is covered by a factor of 2 in Ball::radius.
using Bound = long double;
static_assert(std::numeric_limits<Bound>::min_exponent10 < -4900, "bounds need a 15-bit exponent");

/// A cpp_dec_float with a bound on its distance from the true value. Each operation is charged 10^(1 -
/// Digits) of its operands' size; Boost's measured error is at most a tenth of that (docs/proof.md).
template <unsigned Digits>
struct Ball {
  using Real = boost::multiprecision::number<boost::multiprecision::cpp_dec_float<Digits>,
                                             boost::multiprecision::et_off>;
  static inline const Bound kEpsilon = std::pow(10.0L, 1 - static_cast<int>(Digits));

  Real mid = 0;
  Bound size = 0;   ///< At least |mid|.
  Bound error = 0;  ///< At least |true value - mid|.

  /// mantissa * 2^exponent: Boost's own conversion is slow.
  static Real to_real(double x) {
    static const std::vector<Real> powers_of_two = [] {
      std::vector<Real> powers(kBias + 1024, Real(1));
      const Real half("0.5");
      for (int i = kBias + 1; i < kBias + 1024; ++i) powers[i] = powers[i - 1] * 2;
      for (int i = kBias - 1; i >= 0; --i) powers[i] = powers[i + 1] * half;
      return powers;
    }();
    int exponent = 0;
    const auto mantissa = static_cast<std::int64_t>(std::frexp(x, &exponent) * 0x1p53);
    return Real(mantissa) * powers_of_two[exponent - 53 + kBias];
  }

  static Ball from(double x) { return rounded(to_real(x), std::abs(x), 0); }
  static Ball one() { return {Real(1), 1, 0}; }
  static Ball inverse_sqrt(std::size_t n) { return rounded(1 / sqrt(Real(n)), 1, kEpsilon); }

  /// The floor covers bounds that underflowed.
  Bound radius() const { return 2 * error + 1e-4000L; }

  friend Ball operator+(const Ball& a, const Ball& b) {
    return rounded(a.mid + b.mid, a.size + b.size, a.error + b.error);
  }
  friend Ball operator-(const Ball& a, const Ball& b) { return a + Ball{-b.mid, b.size, b.error}; }
  friend Ball operator*(const Ball& a, const Ball& b) {
    return rounded(a.mid * b.mid, a.size * b.size, a.size * b.error + a.error * (b.size + b.error));
  }

  /// 1/x, where both mid and the true value are at least 1.
  friend Ball reciprocal(const Ball& x) { return rounded(1 / x.mid, 1, x.error); }

  /// The same ball with a size near |mid|, which cancellation may have left far above it.
  friend Ball tightened(const Ball& x) {
    return {x.mid, std::min(x.size, std::abs(roughly(x.mid)) * kRoughly + 1e-2000L), x.error};
  }

  /// 1 / sqrt(x + eps), where both mid and the true value are at least 0. Its slope is steepest at the lower
  /// of the two.
  friend Ball inverse_sqrt_with(const Ball& x, double eps) {
    const Ball sum = x + from(eps);
    const Bound near = roughly(sum.mid);
    const Bound least = std::max<Bound>(eps, near / kRoughly - sum.radius()) / kRoughly;
    const Bound size = kRoughly / std::sqrt(near);
    return rounded(1 / sqrt(sum.mid), size, sum.error / (2 * least * std::sqrt(least)) + kEpsilon * size);
  }

  /// To about 15 digits. Boost's own conversion goes through text, which a global locale can garble.
  static Bound roughly(const Real& x) {
    double mantissa = 0;
    std::int32_t exponent = 0;
    x.backend().extract_parts(mantissa, exponent);
    return mantissa * std::pow(10.0L, exponent);
  }

  /// e^x for mid <= 0, from |e^t - 1| <= 2|t| for |t| <= 1.
  friend Ball exp(const Ball& x) {
    if (!(x.error < 1e2000L)) return unknown();
    if (x.mid < -9000 && (x.error < 1 || x.mid < -9000 - 2 * Real(x.error))) return {Real(0), 0, 1e-3900L};
    if (x.error > 1) return unknown();
    const Bound size = std::exp(static_cast<Bound>(x.mid.backend().extract_signed_long_long()) + 1);
    return rounded(exp(x.mid), size, 2 * x.error * size);
  }

 private:
  static constexpr Bound kRoughly = 1 + 1e-9L;  // Far more than `roughly` errs by.
  static constexpr int kBias = 1074 + 52;
  static Ball rounded(const Real& mid, Bound size, Bound error) {
    return {mid, size, error + kEpsilon * size};
  }
  static Ball unknown() { return {Real(0), 0, std::numeric_limits<Bound>::infinity()}; }
};

}  // namespace resampler
