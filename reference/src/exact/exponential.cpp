#include "exact/exponential.hpp"

#include <cmath>

#include "resampler/execution.hpp"
#include "resampler/problem.hpp"

namespace resampler::exact {
namespace {

constexpr int kBitsInARoot = 7;
static_assert(kMaxWidth <= 1 << 2 * kBitsInARoot);

}  // namespace

const Integer& Exponential::operator()(const Integer& gap, int bits) {
  work_ += kWorkOfATerm;
  Precision& precision = precisions_[bits];
  auto known = precision.weights.find(gap);
  if (known == precision.weights.end())
    known = precision.weights.emplace(gap, compute(gap, bits, precision.scale)).first;
  return known->second;
}

// The series starts from an argument under 2^-s; s near the root of the bits takes the fewest products.
//
// Errors, in units of the last guard bit. The gap is under 2^25, so x errs by less than 2^26. Each of the
// under 2^15 terms of the series errs by less than 4. Each of the at most s + 18 squarings of a number below
// 1 doubles the error and adds 1. That is under 2^(s + 45) in all, so with s + 56 guard bits nearly all of
// the result's error is its own truncation.
Integer Exponential::compute(const Integer& gap, int bits, Integer& scale) {
  if (gap == 0) return power_of_two(bits);
  if (bit_count(gap) - 1 + unit_ - kBitsInARoot >= bit_count(bits)) return 0;  // The argument exceeds `bits`.
  const int small_bits = std::max(8, static_cast<int>(std::sqrt(bits)) / 2);
  const int guard_bits = small_bits + 56;
  const int point = bits + guard_bits;
  if (scale == 0) scale = sqrt(power_of_two(2 * point) / head_width_);
  Integer x = gap * scale >> -unit_;
  if (x >> point >= bits) return 0;
  const int halvings = std::max(0, bit_count(x) - point + small_bits);
  x >>= halvings;

  const auto times = [&](const Integer& a, const Integer& b) {
    constexpr double kBitPairsInANanosecond = 64 * 64;
    work_ += kWorkOfATerm + real(bit_count(a)) * real(bit_count(b)) / kBitPairsInANanosecond;
    checkpoint();
    return a * b >> point;
  };
  Integer sum = power_of_two(point);
  Integer term = x;
  for (unsigned n = 1; term != 0; ++n) {
    sum = n % 2 == 1 ? sum - term : sum + term;
    term = times(term, x) / (n + 1);
  }
  for (int i = 0; i < halvings; ++i) sum = times(sum, sum);
  return sum >> guard_bits;
}

}  // namespace resampler::exact
