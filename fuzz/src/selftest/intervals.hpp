// selftest/ tries our own engines: `arbitrary` makes cases, `laws` compares an engine with itself on changed
// cases, and `properties` compares it with the reference. This header is what the last two share.
#pragma once

#include "resampler/answer.hpp"
#include "resampler/properties.hpp"

namespace resampler {

/// An output with the radius of plain double arithmetic in the less accurate order; infinite on overflow.
Enclosure bounded(const Forward& forward, const Case& arguments);

/// The first entry where the two intervals are apart, or nothing.
std::string find_gap(const Enclosure& got, const Enclosure& truth);

}  // namespace resampler
