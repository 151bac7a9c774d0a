#include "exact/fixed_point.hpp"

#include "resampler/execution.hpp"

namespace resampler::exact {

FixedPoint::Vector FixedPoint::vector_of(std::span<const Integer> units) const {
  Vector vector(units.size(), digits_);
  std::vector<std::uint32_t> chunks;
  for (size_t i = 0; i < units.size(); ++i) {
    chunks.clear();
    export_bits(units[i], std::back_inserter(chunks), kDigitBits, false);
    chunks.resize(digits_);
    std::int64_t rest = 0;
    for (size_t place = 0; place < digits_; ++place) vector(i, place) = pop_digit(rest += chunks[place]);
  }
  return vector;
}

// A run holds under 2^72 of its lowest place. The digits of a vector that it does not meet come to little
// over half of the first that it does, whose product starts three places, or 60 bits, below a unit. So a term
// loses about 2^11 units. A run that is left out whole loses less than one, and so does dropping those three
// places at the end.
std::vector<FixedPoint::Vector> FixedPoint::times(const Factor& factor,
                                                  std::span<const Vector> vectors) const {
  const size_t depth = vectors[0].rows();
  Grid<Line> strip(depth, digits_ + kRunLength - 1);
  for (size_t k = 0; k < depth; ++k) {
    for (size_t lane = 0; lane < vectors.size(); ++lane) {
      for (size_t place = 0; place < digits_; ++place) strip(k, place).cells[lane] = vectors[lane](k, place);
    }
  }
  const size_t lowest = digits_;  // So that a run at place 0 is the least that can matter.
  const size_t of_a_unit = lowest + kRunLength - 1;
  const int shift = static_cast<int>(of_a_unit) * kDigitBits - factor.ceiling;
  std::vector<Vector> products(vectors.size(), Vector(factor.rows, digits_));
  struct Space {
    std::vector<DigitRun> runs;
    std::vector<Line> sums;
  };
  constexpr size_t kCostOfADigit = 64;  // Arbitrary, in multiply-adds.
  std::vector<Space> spaces(threads_for(real(kCostOfADigit * factor.rows * depth * digits_)));
  parallel_for(factor.rows, spaces.size(), [&](size_t row, size_t worker) {
    Space space = std::move(spaces[worker]);  // Neighbours in `spaces` would share a cache line.
    space.runs.clear();
    for (size_t k = 0; k < depth; ++k) {
      const double entry = factor.entry(row, k);
      if (entry == 0) continue;
      const Dyadic x(entry);
      if (x.exponent + shift < 0) continue;
      auto rest = x.shifted((x.exponent + shift) % kDigitBits);
      DigitRun& run = space.runs.emplace_back(k, static_cast<size_t>((x.exponent + shift) / kDigitBits));
      for (double& digit : run.digits) digit = pop_digit(rest);
    }
    space.sums.assign(of_a_unit + strip.cols(), {});
    add_product(space.runs, strip, space.sums, lowest);
    for (size_t lane = 0; lane < vectors.size(); ++lane) {
      for (size_t place = 0; place < digits_; ++place)
        products[lane](row, place) = space.sums[of_a_unit + place].cells[lane];
    }
    spaces[worker] = std::move(space);
  });
  return products;
}

}  // namespace resampler::exact
