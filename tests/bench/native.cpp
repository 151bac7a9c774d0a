// What the benchmark measures from C++, as JSON.
//   bench_native                                   the FMA peak of all cores
//   bench_native LATENTS FEATS D HEADS [TARGET]    the engines' best times, and the memory that they add
#include <fmt/format.h>

#include <chrono>
#include <fstream>
#include <optional>

#include "peak.hpp"
#include "resampler/execution.hpp"
#include "resampler/proven.hpp"
#include "resampler/simd.hpp"
#include "support.hpp"

namespace resampler {
namespace {

template <class F>
double best_seconds(F f) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::seconds(1);
  double best = HUGE_VAL;
  for (int runs = 0; runs < 3 || Clock::now() < end; ++runs) {
    const auto start = Clock::now();
    f();
    best = std::min(best, std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

/// Not getrusage, whose figure starts from the parent's.
size_t peak_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  size_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes * 1024;
}

void measure_peak() {
  constexpr size_t kRounds = 20'000'000;
  const size_t threads = threads_for(HUGE_VAL);
  const double seconds =
      best_seconds([&] { parallel_for(threads, threads, [](size_t, size_t) { spin_at_peak(kRounds); }); });
  fmt::print(R"({{"flops": {}, "threads": {}, "target": "{}"}})",
             spin_at_peak(kRounds) * static_cast<double>(threads) / seconds, threads, simd_targets().front());
}

void measure_engines(const Shape& shape) {
  const Case c = random_case(shape);
  const size_t before = peak_bytes();
  const double fast = best_seconds([&] { fast_forward(c); });
  const double proven = best_seconds([&] { proven_answer(c); });
  fmt::print(R"({{"fast": {}, "proven": {}, "operations": {}, "extra_bytes": {}, "input_bytes": {}}})", fast,
             proven, 2 * multiply_adds(shape, cheaper_order(shape)), peak_bytes() - before,
             sizeof(double) * shape.numbers());
}

}  // namespace
}  // namespace resampler

int main(int argc, char** argv) {
  if (argc < 5) {
    resampler::measure_peak();
    return 0;
  }
  const auto size = [&](int index) { return std::stoul(argv[index]); };
  std::optional<resampler::ForcedSimdTarget> target;
  if (argc > 5) target.emplace(argv[5]);
  resampler::measure_engines({size(1), size(2), size(3), size(4), size(3) / size(4)});
}
