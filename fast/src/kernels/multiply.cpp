#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/multiply.cpp"
#include <hwy/foreach_target.h>

#include <cstring>

#include "kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace resampler::kernels::HWY_NAMESPACE {

constexpr size_t kSliverSize = kTileRows * kDepthBlock + kMaxLanes;

/// Copies a strip of a transposed operand, sliver by sliver. Its lines lie a whole row of the matrix apart,
/// often a multiple of the page size, so in place they would evict one another.
HWY_INLINE void gather(const Operand strip, double* packed) {
  const size_t slivers = strip.rows / kTileRows;
  for (size_t k = 0; k < strip.depth; ++k) {
    const double* from = strip.data + k * strip.depth_step;
    for (size_t i = 0; i < slivers; ++i) {
      std::memcpy(packed + i * kSliverSize + k * kTileRows, from + i * kTileRows, kTileRows * sizeof(double));
    }
  }
}

/// Multiplies one strip by one panel of b after another. A panel stays in the first-level cache meanwhile.
template <class Tile>
HWY_INLINE void multiply_strip(const Operand& strip, const Operand* next_strip, Tile& tile, const Panel& b,
                               const Panel& c, size_t cols, Write write) {
  constexpr size_t kTileCols = Tile::kVectors * kLanes;
  HWY_ALIGN double packed[kStripRows / kTileRows * kSliverSize];
  const bool gathered = strip.depth_step > 4 * kMaxLanes && cols > 2 * kTileCols;
  if (gathered) gather(strip, packed);
  tile.start(strip);
  StripLines lines;
  Prefetches prefetches;
  if (next_strip != nullptr) {
    const size_t tiles = ceil_div(strip.rows, kTileRows) * ceil_div(cols, kTileCols);
    prefetches = lines.spread(*next_strip, tiles * std::max<size_t>(1, strip.depth / kStepsPerRound));
  }
  for (size_t col = 0; col < cols; col += kTileCols) {
    const size_t vectors = ceil_div(std::min(kTileCols, cols - col), kLanes);
    for (size_t row = 0; row < strip.rows; row += kTileRows) {
      Operand sliver = strip.take_rows(row, std::min(kTileRows, strip.rows - row));
      if (gathered && sliver.rows == kTileRows) {
        sliver = {packed + row / kTileRows * kSliverSize, kTileRows, strip.depth, 1, kTileRows};
      }
      run_tile(tile, sliver.rows, vectors,
               {sliver, b.at(0, col), c.at(row, col), row, col, write, prefetches});
    }
  }
}

template <class Tile>
void multiply_columns(const Operand& a, const Panel& b, const Panel& c, size_t cols, Write write) {
  const size_t depth_block = even_part(a.depth, kDepthBlock, kStepsPerRound);
  const auto strip_at = [&](size_t row, size_t k) {
    return a.take_rows(row, std::min(kStripRows, a.rows - row))
        .take_depth(k, std::min(depth_block, a.depth - k));
  };
  const bool likely_cached = a.rows * a.depth < 16'384;
  for (size_t k = 0; k < a.depth; k += depth_block) {
    Tile tile(b.at(k, 0), std::min(depth_block, a.depth - k), cols);
    for (size_t row = 0; row < a.rows; row += kStripRows) {
      const bool last_strip = row + kStripRows >= a.rows;
      const bool prefetch = !likely_cached && !(last_strip && k + depth_block >= a.depth);
      Operand next = a;
      if (prefetch) next = last_strip ? strip_at(0, k + depth_block) : strip_at(row + kStripRows, k);
      multiply_strip(strip_at(row, k), prefetch ? &next : nullptr, tile, b.at(k, 0), c.at(row, 0), cols,
                     k == 0 ? write : Write::kAdd);
    }
  }
}

template <class Tile>
void multiply_by(const Operand& a, const Panel& b, const Panel& c, size_t cols, Write write) {
  const size_t block = even_part(cols, kColumnBlock, 4 * kLanes);
  for (size_t col = 0; col < cols; col += block)
    multiply_columns<Tile>(a, b.at(0, col), c.at(0, col), std::min(block, cols - col), write);
}

void Multiply(const Operand& a, const Panel& b, const Panel& c, size_t cols, Write write) {
  (c.lo != nullptr ? multiply_by<CompensatedTile> : multiply_by<PlainTile<double>>)(a, b, c, cols, write);
}

void MultiplyFloats(const Operand& a, const Panel& b, const Panel& c, size_t cols) {
  multiply_by<PlainTile<float>>(a, b, c, cols, Write::kReplace);
}

void SumSquares(const Operand& a, double* sums) { reduce_rows<SumOfSquares>(a, sums); }

}  // namespace resampler::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace resampler::kernels {

HWY_EXPORT(Multiply);
HWY_EXPORT(MultiplyFloats);
HWY_EXPORT(SumSquares);

void multiply(const Operand& a, const Panel& b, const Panel& c, size_t cols, Write write) {
  HWY_DYNAMIC_DISPATCH(Multiply)(a, b, c, cols, write);
}

void multiply_floats(const Operand& a, const Panel& b, const Panel& c, size_t cols) {
  HWY_DYNAMIC_DISPATCH(MultiplyFloats)(a, b, c, cols);
}

void sum_squares(const Operand& a, double* sums) { HWY_DYNAMIC_DISPATCH(SumSquares)(a, sums); }

}  // namespace resampler::kernels
#endif
