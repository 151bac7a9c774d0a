#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/kernels.hpp"

namespace resampler {

/// Zeroed panels cut from one allocation, which the allocator can hand back without fresh page faults.
class Scratch {
 public:
  /// Calls `lay_out(*this)` twice: to measure, then to cut.
  template <class F>
  explicit Scratch(F lay_out) {
    lay_out(*this);
    memory_ = Matrix(1, used_ + kLine);
    used_ = (kLine - reinterpret_cast<std::uintptr_t>(start()) / sizeof(double) % kLine) % kLine;
    lay_out(*this);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  kernels::Panel take(size_t rows, size_t cols, bool double_double = false) {
    // An odd number of cache lines to a row spreads a column over all the cache's sets.
    const size_t stride = (kernels::ceil_div(cols + kernels::kMaxLanes - 1, kLine) | 1) * kLine;
    double* hi = cut(rows * stride);
    return {hi, double_double ? cut(rows * stride) : nullptr, stride};
  }

 private:
  static constexpr size_t kLine = 8;

  double* start() { return memory_.cells().data(); }
  double* cut(size_t count) {
    used_ += count;
    return start() != nullptr ? start() + used_ - count : nullptr;
  }

  Matrix memory_;
  size_t used_ = 0;
};

/// to(k, i) = row(i)[k], where row(i) points to `depth` numbers.
template <class Row>
void transpose_into(size_t rows, size_t depth, Row row, const kernels::Panel& to) {
  constexpr size_t kRowsAtOnce = 8;  // Fills a cache line of `to` at each step.
  for (size_t first = 0; first < rows; first += kRowsAtOnce) {
    const size_t count = std::min(kRowsAtOnce, rows - first);
    std::array<const double*, kRowsAtOnce> from{};
    for (size_t i = 0; i < count; ++i) from[i] = row(first + i);
    for (size_t k = 0; k < depth; ++k) {
      double* line = to.hi + k * to.stride + first;
      for (size_t i = 0; i < count; ++i) line[i] = from[i][k];
    }
  }
}

inline void transpose_into(const Operand& from, const kernels::Panel& to) {
  transpose_into(from.rows, from.depth, [&](size_t i) { return from.data + i * from.row_step; }, to);
}

}  // namespace resampler
