#pragma once

#include <array>
#include <span>

#include "kernels/kernels.hpp"

namespace resampler::kernels {

/// Rows of the left factor that are multiplied together, and the depth steps between a tile's prefetches.
inline constexpr size_t kStripRows = 24;
inline constexpr size_t kStepsPerRound = 8;

/// Addresses for one tile to prefetch, `per_round` at a time.
struct Prefetches {
  const double* const* next = nullptr;
  const double* const* end = nullptr;
  size_t per_round = 0;

  void issue_round() {
    for (size_t i = 0; i < per_round && next != end; ++i) __builtin_prefetch(*next++, 0, 2);
  }
};

/// The cache lines of the next strip. Spread over this strip's arithmetic, reading a weight costs almost
/// nothing.
class StripLines {
 public:
  Prefetches spread(const Operand& strip, size_t rounds) {
    const Operand runs = strip.depth_step == 1 ? strip : strip.transposed();
    const double** line = lines_.data();
    for (size_t run = 0; run < runs.rows; ++run) {
      const double* start = runs.data + run * runs.row_step;
      for (size_t i = 0; i + 1 < runs.depth; i += kLine) *line++ = start + i;
      *line++ = start + runs.depth - 1;
    }
    return {lines_.data(), line, ceil_div(static_cast<size_t>(line - lines_.data()), rounds)};
  }

 private:
  static constexpr size_t kLine = 8;
  std::array<const double*, kStripRows * kDepthBlock / kLine + kDepthBlock> lines_;
};

}  // namespace resampler::kernels
