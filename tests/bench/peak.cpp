// The most double operations that a core can do: independent multiply-adds in registers.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "peak.hpp"

HWY_BEFORE_NAMESPACE();
namespace resampler::HWY_NAMESPACE {

double Spin(std::size_t rounds, double factor) {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr int kChains = 12;
  const hn::ScalableTag<double> tag;
  const auto x = hn::Set(tag, factor);
  hn::Vec<decltype(tag)> sums[kChains];
  for (int i = 0; i < kChains; ++i) sums[i] = hn::Set(tag, i);
  for (std::size_t round = 0; round < rounds; ++round) {
    _Pragma("GCC unroll 12") for (auto& sum : sums) sum = hn::MulAdd(sum, x, x);
  }
  double total = 0;
  _Pragma("GCC unroll 12") for (const auto& sum : sums) total += hn::GetLane(sum);
  return total > 0 ? 2.0 * kChains * static_cast<double>(hn::Lanes(tag) * rounds) : 0;
}

}  // namespace resampler::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace resampler {

HWY_EXPORT(Spin);

double spin_at_peak(std::size_t rounds) { return HWY_DYNAMIC_DISPATCH(Spin)(rounds, 0.5); }

}  // namespace resampler
#endif
