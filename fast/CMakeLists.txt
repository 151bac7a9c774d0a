resampler_library(fast)
target_link_libraries(resampler_fast PUBLIC resampler::reference PRIVATE hwy::hwy)
# Tiles are arrays of vectors, whose size must be known; Arm uses NEON.
target_compile_definitions(resampler_fast PRIVATE "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
