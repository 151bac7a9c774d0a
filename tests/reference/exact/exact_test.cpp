#include <gtest/gtest.h>

#include <boost/multiprecision/cpp_bin_float.hpp>
#include <random>

#include "reference/src/exact/exact_matrix.hpp"
#include "reference/src/exact/exponential.hpp"

namespace resampler::exact {
namespace {

using Real =
    boost::multiprecision::number<boost::multiprecision::cpp_bin_float<700>, boost::multiprecision::et_off>;

TEST(ExactMatrix, MultipliesWithoutErrorOverTheWholeRangeOfDoubles) {
  constexpr size_t kDepth = 25;
  std::mt19937_64 engine(1);
  for (const unsigned spread : {1U, 60U, 600U, 2090U}) {  // Planes are dense, of both kinds, and sparse.
    const auto draw = [&](size_t, size_t) {
      return std::ldexp(real(engine() >> 11) - 0x1p52, static_cast<int>(engine() % spread) - 1120);
    };
    const Matrix a = tabulate(2, kDepth, draw);
    const Matrix b = tabulate(kDepth, 3, draw);
    const auto in_units = [](double x) { return Integer(ldexp(Real(x), 1074)); };
    const ExactMatrix product = ExactMatrix(a).times(ExactMatrix(b), plain_product);
    for (size_t i = 0; i < 6; ++i) {
      Integer sum;
      for (size_t k = 0; k < kDepth; ++k) sum += in_units(a(i / 3, k)) * in_units(b(k, i % 3));
      EXPECT_EQ(product.at(i / 3, i % 3, -2 * 1074), sum);
    }
  }
}

TEST(ExactMatrix, TheLongestSumOfTheLargestDigitsIsExact) {
  constexpr int kDigit = (1 << 19) - 1;
  const ExactMatrix product = ExactMatrix(Matrix(1, kMaxWidth, kDigit))
                                  .times(ExactMatrix(Matrix(kMaxWidth, 1, -kDigit)), plain_product);
  EXPECT_EQ(product.at(0, 0, 0), Integer(kDigit) * -kDigit * kMaxWidth);
}

TEST(ExactMatrix, TheLongestSumOfScatteredNumbersIsExact) {
  constexpr size_t kDepth = ExactMatrix::kMostDepth;
  constexpr size_t kRows = 7;  // One row is full, so every plane is scattered.
  constexpr double kLargeDigits = 0x7ffff'7ffffp0;
  Matrix a(kRows, kDepth);
  std::ranges::fill(a.row(1), kLargeDigits);
  const Matrix b = tabulate(kDepth, 11, [](size_t k, size_t j) { return k == j ? 1 : -kLargeDigits; });
  const ExactMatrix product = ExactMatrix(a).times(ExactMatrix(b), plain_product);
  for (size_t j = 0; j < b.cols(); ++j) {
    EXPECT_EQ(product.at(1, j, 0), Integer(kLargeDigits) * (1 - Integer(kLargeDigits) * (kDepth - 1)));
    EXPECT_EQ(product.at(2, j, 0), 0);
  }
}

TEST(ExactMatrix, RoundsWithinItsBound) {
  const Matrix values{{0.1, -1e300, 0x1p40 - 0x1p-12, 3e-300, 0, 524287.5}};
  const Matrix rounded = ExactMatrix(values).rounded(0);
  for (size_t i = 0; i < values.cols(); ++i) {
    EXPECT_NEAR(rounded(0, i), values(0, i), 0x1p-51 * std::abs(values(0, i)) + 0x1p-1000);
  }
}

TEST(Exponential, IsWithinItsBoundFromTinyGapsToPastItsLastBit) {
  constexpr int kUnit = -300;
  std::mt19937_64 engine(1);
  for (const size_t width : {size_t{1}, size_t{3}, kMaxWidth}) {
    Exponential exponential(kUnit, width);
    for (const int bits : {128, 2048}) {
      for (int size = 0; size < 270; size += size < 225 ? 25 : 1) {
        const Integer gap = Integer(engine()) << size;
        const Real truth = ldexp(exp(-ldexp(Real(gap), kUnit) / sqrt(Real(width))), bits);
        EXPECT_LT(abs(Real(exponential(gap, bits)) - truth), Exponential::kError) << size;
      }
    }
  }
}

}  // namespace
}  // namespace resampler::exact
