#include "resampler/matrix.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>

#include "resampler/wide_vectors.hpp"

namespace resampler {

// Sizes are in the order of their bits, with NaN above infinity. A maximum of integers can be vectorised.
void prefer_huge_pages(void* block, size_t bytes) {
  if (std::align(static_cast<size_t>(getpagesize()), 1, block, bytes) != nullptr)
    madvise(block, bytes, MADV_HUGEPAGE);  // A refusal is harmless.
}

double largest_size(std::span<const double> numbers) {
  const auto most = std::bit_cast<double>(with_wide_vectors([&] {
    std::int64_t bits = 0;
#pragma GCC unroll 4
    for (const double x : numbers) bits = std::max(bits, std::bit_cast<std::int64_t>(x) & INT64_MAX);
    return bits;
  }));
  return std::isnan(most) ? HUGE_VAL : most;
}

}  // namespace resampler
