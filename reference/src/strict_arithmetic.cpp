// Compiled into every library. The proof counts each rounding to double, so flags from a parent project that
// change the arithmetic must stop the build.
#include <cfloat>

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    __FINITE_MATH_ONLY__
#error "resampler-oracle cannot prove digits under fast-math: remove -ffast-math and its parts from its flags"
#endif

#if FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16  // 16 differs from 0 only for _Float16.
#error "resampler-oracle cannot prove digits in x87 arithmetic: compile it with -msse2 -mfpmath=sse"
#endif
