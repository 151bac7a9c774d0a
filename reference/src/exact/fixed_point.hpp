#pragma once

#include <functional>

#include "exact/digits.hpp"

namespace resampler::exact {

/// Vectors of numbers under 2^58 in size, with as many bits after the point as are asked for. They are only
/// ever multiplied by doubles, which takes time linear in those bits.
class FixedPoint {
 public:
  /// A row of digits for each entry, the lowest first.
  using Vector = Matrix;

  /// A matrix of doubles that are under 2^ceiling in size, divided by that.
  struct Factor {
    size_t rows;
    std::function<double(size_t, size_t)> entry;
    int ceiling;
  };

  /// Derived in the source file: each term of a product errs by less than 2^this units.
  static constexpr int kTermErrorBits = 12;

  /// A unit is 2^-bits, where `bits` is a multiple of kDigitBits.
  explicit FixedPoint(int bits) : digits_(static_cast<size_t>(bits / kDigitBits) + kWholeDigits) {}

  /// From counts of units, none negative.
  Vector vector_of(std::span<const Integer> units) const;
  static Integer units_of(const Vector& vector, size_t index) {
    return from_digits(vector.cols(), [&](size_t place) { return vector(index, place); });
  }

  /// The factor times each of up to kStripWidth vectors.
  std::vector<Vector> times(const Factor& factor, std::span<const Vector> vectors) const;

 private:
  static constexpr size_t kWholeDigits = 3;

  size_t digits_;
};

}  // namespace resampler::exact
