#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

#include "resampler/matrix.hpp"

namespace resampler {

/// Random numbers that are the same on every platform, which the standard distributions are not.
class Draw {
 public:
  /// What the numbers are for. Streams with other keys are independent; each small case has the next one.
  enum Key : std::uint64_t {
    kInputs,
    kWeights,
    kDetails,
    kTwists,
    kShapes,
    kOrder,
    kRepeats,
    kSmallCases,
    kBlockSizes = UINT32_MAX
  };

  Draw(std::uint64_t seed, std::uint64_t key) : engine_(seed * 0x9e3779b97f4a7c15 + key) {}

  std::uint64_t seed() { return engine_(); }
  /// Both ends included.
  size_t between(size_t least, size_t most) { return least + engine_() % (most - least + 1); }
  bool one_in(size_t n) { return engine_() % n == 0; }

  template <class Range>
  auto pick(const Range& choices) {
    return std::data(choices)[between(0, std::size(choices) - 1)];
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return pick<std::initializer_list<T>>(choices);
  }

  template <class T>
  std::vector<T> shuffled(std::vector<T> items) {
    for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[between(0, i - 1)]);
    return items;
  }

  /// Nearly normal, and never beyond 3.5: a sum of four uniform numbers.
  double normal() {
    const std::uint64_t bits = engine_();
    const auto sum =
        static_cast<int>((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48));
    return (sum - 2 * 0xffff) * (1.7320508075688772 / 0x10000);
  }

  Matrix normal(size_t rows, size_t cols, double deviation) {
    return tabulate(rows, cols, [&](size_t, size_t) { return normal() * deviation; });
  }

 private:
  std::mt19937_64 engine_;
};

inline void scale(Matrix& matrix, double factor) {
  for (double& x : matrix.cells()) x = x * factor + 0.0;  // Never -0.0.
}

}  // namespace resampler
