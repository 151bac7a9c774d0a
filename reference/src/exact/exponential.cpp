#include "exact/exponential.hpp"

#include "resampler/execution.hpp"
#include "resampler/problem.hpp"

namespace resampler::exact {
namespace {

constexpr int kGuardBits = 64;
constexpr int kSmallBits = 8;  // The series starts from an argument under 2^-8.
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

// Errors, in units of the last guard bit. The gap is under 2^25, so x errs by less than 2^26. Each of the
// under 2^15 terms of the series errs by less than 4. Each of the at most 26 squarings of a number below 1
// doubles the error and adds 1. That is under 2^53 in all, so nearly all of the result's error is its own
// truncation.
Integer Exponential::compute(const Integer& gap, int bits, Integer& scale) {
  if (gap == 0) return power_of_two(bits);
  if (bit_count(gap) - 1 + unit_ - kBitsInARoot >= bit_count(bits)) return 0;  // The argument exceeds `bits`.
  const int point = bits + kGuardBits;
  if (scale == 0) scale = sqrt(power_of_two(2 * point) / head_width_);
  Integer x = gap * scale >> -unit_;
  if (x >> point >= bits) return 0;
  const int halvings = std::max(0, bit_count(x) - point + kSmallBits);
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
  return sum >> kGuardBits;
}

}  // namespace resampler::exact
