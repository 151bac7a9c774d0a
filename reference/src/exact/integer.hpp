#pragma once

#include <boost/multiprecision/cpp_int.hpp>

namespace resampler::exact {

/// Of any size. A product of four ordinary doubles fits the 384 bits that need no allocation.
using Integer =
    boost::multiprecision::number<boost::multiprecision::cpp_int_backend<384>, boost::multiprecision::et_off>;

inline Integer power_of_two(int exponent) { return Integer(1) << exponent; }

/// The least n with x < 2^n, for x >= 0.
inline int bit_count(const Integer& x) { return x == 0 ? 0 : static_cast<int>(msb(x)) + 1; }

}  // namespace resampler::exact
