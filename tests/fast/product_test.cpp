#include "resampler/product.hpp"

#include <gtest/gtest.h>

#include "resampler/exact.hpp"

namespace resampler {
namespace {

/// Small whole numbers, so that every order of summing gives the same. One entry in `period` is set.
Matrix whole_numbers(size_t rows, size_t cols, size_t period) {
  return tabulate(rows, cols, [&](size_t i, size_t j) {
    return (i * cols + j) % period == 0 ? real((i * 7 + j * j) % 11) - 5 : 0;
  });
}

TEST(Product, AgreesWithPlainLoopsOnEachOfItsPaths) {
  for (const size_t rows : {0, 1, 3, 40, 301}) {
    for (const size_t depth : {0, 5, 261}) {
      for (const size_t cols : {1, 64, 403}) {
        for (const size_t period : {1, 101}) {
          const Matrix a = whole_numbers(rows, depth, 1);
          const Matrix b = whole_numbers(depth, cols, period);
          const Matrix right = plain_product(a, b);
          EXPECT_EQ(matrix_product(a, b), right);
          EXPECT_EQ(dot_products(Operand::of(a), Operand::of(transposed(b))), right);
        }
      }
    }
  }
}

TEST(Product, APackedFactorGivesPartsOfTheSumAndCountsItsEntries) {
  const Matrix a = whole_numbers(9, 50, 1);
  const Matrix b = whole_numbers(50, 13, 3);
  for (const bool as_list : {false, true}) {
    const PackedFactor factor(Operand::of(b).transposed(), as_list);
    EXPECT_EQ(factor.times(Operand::of(a).take_depth(20, 7), 20),
              plain_product(column_range(a, 20, 7), MatrixView(b).some_rows(20, 7)));
    const Matrix is_set = entrywise([](double x) { return x != 0 ? 1.0 : 0.0; }, b);
    EXPECT_EQ(Matrix(1, 13, factor.counts()), plain_product(Matrix(1, 50, 1.0), is_set));
  }
}

TEST(Product, OfSquaresKeepsFiveDigitsWhateverTheSizes) {
  const auto squared = [](const Matrix& m) { return entrywise(std::multiplies(), m, m); };
  for (const int span : {0, 25, 49, 52, 80, 200}) {  // Floats are used up to about 50.
    for (const int shift : {-230, -90, 0, 150}) {
      for (const size_t cols : {1, 17, 403}) {
        // Each row of a and each column of b has its own size, so that no sum has a large term to hide in.
        Matrix a = whole_numbers(7, 261, 1);
        Matrix b = whole_numbers(261, cols, 2);
        for (double& x : a.cells()) x = std::ldexp(x / 3, shift);
        for (double& x : a.row(3)) x = std::ldexp(x, -span);
        for (size_t k = 0; k < b.rows(); ++k) b(k, cols / 2) = std::ldexp(b(k, cols / 2), -span);
        const PackedFactor factor(Operand::of(b).transposed(), false);
        const auto is_near = [](double x, double y) { return std::abs(x - y) <= 1e-5 * y + 1e-300; };
        EXPECT_TRUE(std::ranges::equal(PackedSquares(factor).times_squares_of(a).cells(),
                                       plain_product(squared(a), squared(b)).cells(), is_near))
            << span << " " << shift << " " << cols;
      }
    }
  }
}

TEST(LargestSize, CountsANanAsInfinite) {
  std::vector<double> numbers(37, 0.5);
  numbers[20] = -3;
  EXPECT_EQ(largest_size(numbers), 3);
  numbers[35] = -NAN;
  EXPECT_EQ(largest_size(numbers), HUGE_VAL);
  EXPECT_EQ(largest_size({}), 0);
}

}  // namespace
}  // namespace resampler
