// The micro-kernels: a few rows of a times a few vectors of b, in registers. Compiled once for each target.
#if defined(RESAMPLER_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RESAMPLER_TILE_INL
#undef RESAMPLER_TILE_INL
#else
#define RESAMPLER_TILE_INL
#endif

#include "kernels/prefetch.hpp"
#include "kernels/reduce-inl.hpp"

#define RESAMPLER_UNROLLED _Pragma("GCC unroll 24")

HWY_BEFORE_NAMESPACE();
namespace resampler::kernels::HWY_NAMESPACE {

inline constexpr size_t kTileRows = 6;
/// 6 x 2 accumulators fill 16 registers, 6 x 4 fill 32.
inline constexpr size_t kAccumulatorsPerRow = kLanes == 8 || HWY_ARCH_ARM_A64 ? 4 : 2;

/// kDepthBlock rows of this many columns of b stay in the second-level cache.
inline constexpr size_t kColumnBlock = 192;

struct TileJob {
  const Operand& a;
  Panel b, c;
  size_t row, col;  ///< Within the strip.
  Write write;
  Prefetches& prefetches;
};

/// Calls `step(a(row), b(vector), row * Vectors + vector)` for one depth, and moves on to the next.
template <size_t Rows, size_t Vectors>
struct Cursor {
  const double* a;
  const double* b;
  size_t row_step, depth_step, stride;

  template <class Step>
  HWY_INLINE void advance(Step step) {
    Vec from_b[Vectors];
    RESAMPLER_UNROLLED for (size_t v = 0; v < Vectors; ++v) from_b[v] = load(b + v * kLanes);
    RESAMPLER_UNROLLED for (size_t row = 0; row < Rows; ++row) {
      const Vec from_a = splat(a[row * row_step]);
      RESAMPLER_UNROLLED for (size_t v = 0; v < Vectors; ++v) step(from_a, from_b[v], row * Vectors + v);
    }
    a += depth_step;
    b += stride;
  }
};

template <size_t Rows, size_t Vectors, class Step>
HWY_INLINE void sweep(const TileJob& job, const double* b, Step step) {
  Cursor<Rows, Vectors> cursor{job.a.data, b, job.a.row_step, job.a.depth_step, job.b.stride};
  for (size_t rounds = job.a.depth / kStepsPerRound; rounds > 0; --rounds) {
    job.prefetches.issue_round();
    // Unrolled further, GCC spills the sums.
    _Pragma("GCC unroll 2") for (size_t i = 0; i < kStepsPerRound; ++i) cursor.advance(step);
  }
  for (size_t rest = job.a.depth % kStepsPerRound; rest > 0; --rest) cursor.advance(step);
}

/// With float as the Lane, each double's place holds two floats.
template <class Lane>
struct AddProduct {
  static HWY_INLINE auto lanes(Vec v) { return hn::BitCast(hn::Repartition<Lane, Tag>(), v); }

  Vec* sums;
  HWY_INLINE void operator()(Vec a, Vec b, size_t i) const {
    sums[i] = hn::BitCast(kTag, hn::MulAdd(lanes(a), lanes(b), lanes(sums[i])));
  }
};

/// While a sum stays within a factor 2 of its start, before - after is exact (Sterbenz), so a second fused
/// operation recovers what the first one rounded away.
struct AddProductExactly {
  Vec* sums;
  Vec* errors;
  HWY_INLINE void operator()(Vec a, Vec b, size_t i) const {
    const Vec after = fused(a, b, sums[i]);
    errors[i] = hn::Add(errors[i], fused(a, b, hn::Sub(sums[i], after)));
    sums[i] = after;
  }
};

/// Where a tile's sum of this index belongs.
template <size_t Vectors>
HWY_INLINE Panel place_of(const Panel& c, size_t index) {
  return c.at(index / Vectors, index % Vectors * kLanes);
}

template <class Lane>
struct PlainTile {
  static constexpr size_t kVectors = kAccumulatorsPerRow;

  PlainTile(const Panel& /*b*/, size_t /*depth*/, size_t /*cols*/) {}
  void start(const Operand& /*strip*/) {}

  template <size_t Rows, size_t Vectors>
  HWY_NOINLINE void run(const TileJob& job) const {
    Vec sums[Rows * Vectors];
    RESAMPLER_UNROLLED for (Vec& sum : sums) sum = splat(0);
    const Panel c = job.c.rounded();
    RESAMPLER_UNROLLED for (size_t row = 0; row < Rows; ++row) __builtin_prefetch(c.at(row, 0).hi, 1);
    sweep<Rows, Vectors>(job, job.b.hi, AddProduct<Lane>{sums});
    const Write write = job.write;
    RESAMPLER_UNROLLED for (size_t i = 0; i < Rows * Vectors; ++i) {
      double* const to = place_of<Vectors>(c, i).hi;
      if (write == Write::kAdd)
        sums[i] =
            hn::BitCast(kTag, hn::Add(AddProduct<Lane>::lanes(sums[i]), AddProduct<Lane>::lanes(load(to))));
      store(sums[i], to);
    }
  }
};

/// A double-double product at two fused operations and two additions a term. Each sum starts from
/// 4 max|a| sum|b|, which its terms cannot move by more than a quarter. See docs/proof.md.
class CompensatedTile {
 public:
  static constexpr size_t kVectors = kAccumulatorsPerRow / 2;

  CompensatedTile(const Panel& b, size_t depth, size_t cols) {
    reduce_rows<SumOfSizes>(b.as_operand(depth, round_up(cols, kLanes)).transposed(), column_sums_);
  }
  void start(const Operand& strip) { reduce_rows<LargestSize>(strip, row_maxima_); }

  template <size_t Rows, size_t Vectors>
  HWY_NOINLINE void run(const TileJob& job) const {
    Vec sums[Rows * Vectors];
    Vec errors[Rows * Vectors];
    RESAMPLER_UNROLLED for (size_t i = 0; i < Rows * Vectors; ++i) {
      sums[i] = offset<Vectors>(job, i);
      errors[i] = splat(0);
    }
    sweep<Rows, Vectors>(job, job.b.hi, AddProductExactly{sums, errors});
    if (job.b.lo != nullptr) sweep<Rows, Vectors>(job, job.b.lo, AddProduct<double>{errors});
    const Panel c = job.c;
    const Write write = job.write;
    RESAMPLER_UNROLLED for (size_t i = 0; i < Rows * Vectors; ++i) {
      const Panel to = place_of<Vectors>(c, i);
      const Pair sum = two_sum(hn::Sub(sums[i], offset<Vectors>(job, i)), errors[i]);
      (write == Write::kAdd ? sum + Pair::read(to) : sum).write(to);
    }
  }

 private:
  template <size_t Vectors>
  HWY_INLINE Vec offset(const TileJob& job, size_t index) const {
    return hn::Mul(splat(4 * row_maxima_[job.row + index / Vectors]),
                   load(column_sums_ + job.col + index % Vectors * kLanes));
  }

  double column_sums_[kColumnBlock];
  double row_maxima_[kStripRows];
};

/// Runs the instance of the tile that has exactly this size.
template <class Tile, size_t Rows = kTileRows, size_t Vectors = Tile::kVectors>
HWY_INLINE void run_tile(const Tile& tile, size_t rows, size_t vectors, const TileJob& job) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return run_tile<Tile, Rows - 1, Vectors>(tile, rows, vectors, job);
  }
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return run_tile<Tile, Rows, Vectors - 1>(tile, Rows, vectors, job);
  }
  tile.template run<Rows, Vectors>(job);
}

}  // namespace resampler::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
