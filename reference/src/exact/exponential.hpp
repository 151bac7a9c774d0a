#pragma once

#include <map>

#include "exact/integer.hpp"

namespace resampler::exact {

/// The weight of a key whose raw score is some gap below the top, in fixed point. It remembers its results.
class Exponential {
 public:
  /// Derived in the source file, which needs bits <= kMostBits.
  static constexpr int kError = 2;
  static constexpr int kMostBits = 1 << 17;

  /// Gaps are in units of 2^unit, where unit <= 0.
  Exponential(int unit, size_t head_width) : unit_(unit), head_width_(head_width) {}

  /// 2^bits exp(-gap / sqrt(head width)), off by less than kError, for gap >= 0. Exact for a gap of 0.
  const Integer& operator()(const Integer& gap, int bits);

  /// About the nanoseconds spent so far, counted and not timed, so that no result depends on the machine.
  double work() const { return work_; }

 private:
  struct Precision {
    Integer scale;  // 1 / sqrt(head width), with guard bits.
    std::map<Integer, Integer> weights;
  };

  Integer compute(const Integer& gap, int bits, Integer& scale);

  int unit_;
  size_t head_width_;
  std::map<int, Precision> precisions_;
  double work_ = 0;
};

/// The work of finding an entry in a map and multiplying it by something short.
inline constexpr double kWorkOfATerm = 300;

}  // namespace resampler::exact
