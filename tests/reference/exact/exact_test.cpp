#include <gtest/gtest.h>

#include <boost/multiprecision/cpp_bin_float.hpp>
#include <random>

#include "reference/src/exact/exact_matrix.hpp"
#include "reference/src/exact/exponential.hpp"
#include "reference/src/exact/fixed_point.hpp"
#include "reference/src/exact/long_pass.hpp"
#include "resampler/reference.hpp"
#include "support.hpp"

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

TEST(FixedPoint, ProductsAreWithinTheirBoundAtEverySize) {
  constexpr int kBits = 400;
  constexpr int kCeiling = 7;
  std::mt19937_64 engine(1);
  const FixedPoint numbers(kBits);
  // One term each, so that no other's share of the bound can hide it.
  const Matrix factor = tabulate(kBits + 150, 1, [&](size_t i, size_t) {
    return std::ldexp(real(engine() >> 10) - 0x1p53, kCeiling - 53 - static_cast<int>(i));
  });
  std::vector<Integer> units(kStripWidth);
  std::vector<FixedPoint::Vector> vectors;
  for (Integer& x : units) {
    for (int bits = 0; bits < kBits + 50; bits += 50) x = x << 50 | engine() >> 14;
    vectors.push_back(numbers.vector_of({&x, 1}));
  }
  const auto products = numbers.times({factor.rows(), std::cref(factor), kCeiling}, vectors);
  for (size_t lane = 0; lane < units.size(); ++lane) {
    for (size_t i = 0; i < factor.rows(); ++i) {
      const Real truth = ldexp(Real(factor(i, 0)) * Real(units[lane]), -kCeiling);
      EXPECT_LT(abs(Real(FixedPoint::units_of(products[lane], i)) - truth), 1 << FixedPoint::kTermErrorBits)
          << i;
    }
  }
}

/// The latents are on boundaries. The second half of the heads undoes the first, but for `nudge` in Wq.
Case nearly_cancelling_heads(double nudge) {
  Case c = random_case({11, 4, 6, 6, 1});
  for (double& x : c.latents.cells()) x = (2 * std::floor(16 * x) + 1) / 32;
  for (Matrix* weight : {&c.wq, &c.wk, &c.wv}) paste(column_range(*weight, 0, 3), *weight, 0, 3);
  paste(entrywise(std::negate(), take_rows(c.wo, index_range(0, 3))), c.wo, 3, 0);
  paste(Matrix{{0, 0, 0, nudge, nudge, nudge}}, c.wq, 0, 0);
  c.wv(0, 0) = c.wv(0, 3) = 1e-200;
  return c;
}

PartialAnswer after_long_passes(const Case& c) {
  PartialAnswer answer(c.latents.rows(), c.latents.cols());
  const auto is_open = [&](Entry entry) { return answer.is_open(entry); };
  settle_by_long_passes(linearise(c, is_open, plain_product).block, is_open, answer);
  return answer;
}

TEST(LongPasses, SettleNearTiesAtEachOfTheirPrecisions) {
  // Small nudges move each entry the same way, and one of 1e-7 needs no long numbers.
  const Answer expected = reference_answer(nearly_cancelling_heads(1e-7));
  EXPECT_NE(expected, reference_answer(nearly_cancelling_heads(-1e-7)));
  for (const double nudge : {1e-30, 1e-120, 1e-300})
    EXPECT_EQ(after_long_passes(nearly_cancelling_heads(nudge)).finish(), expected) << nudge;
}

TEST(LongPasses, LeaveTiesOpen) {
  Case c = nearly_cancelling_heads(0);
  c.spec.latents_in_keys = false;
  c.wk = Matrix(6, 6);
  c.wo = Matrix(6, 6, 0.3);
  c.feats = stacked(c.feats, entrywise(std::negate(), c.feats));
  const PartialAnswer answer = after_long_passes(c);
  for (size_t cell = 0; cell < c.latents.cells().size(); ++cell)
    EXPECT_TRUE(answer.is_open({cell / 6, cell % 6}));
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
