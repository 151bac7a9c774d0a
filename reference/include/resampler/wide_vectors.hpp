#pragma once

namespace resampler {

#ifdef __x86_64__
template <class F>
[[gnu::target("avx2"), gnu::flatten]] auto compiled_for_avx2(F& f) {
  return f();
}
#endif

/// Calls `f`, with its plain loops compiled for wider vectors if this CPU has them. No bit of a result
/// changes, since the build forbids fusing and reordering.
template <class F>
auto with_wide_vectors(F f) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return compiled_for_avx2(f);
#endif
  return f();
}

}  // namespace resampler
