#pragma once

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "resampler/properties.hpp"

namespace resampler {

/// An arbitrary case, inside a property. The test then prints the distribution over one aspect of
/// `labels_of`, with the share of cases whose bound is infinite.
inline Case tagged_case(const std::string& aspect,
                        const rc::Gen<LabelledCase>& generator = arbitrary_labelled_case()) {
  const LabelledCase labelled = *generator;
  const auto labels = labels_of(labelled);
  RC_TAG(labels.at("bound") == "infinite" ? "infinite bound" : aspect + " " + labels.at(aspect));
  return labelled.arguments;
}

}  // namespace resampler
