#pragma once

#include <gtest/gtest.h>

#include "resampler/check.hpp"

namespace resampler {

/// EXPECT_TRUE(resampler::IsCorrect(my_forward)) prints the whole report when it fails.
inline testing::AssertionResult IsCorrect(const std::function<Matrix(const Case&)>& forward,
                                          const CheckOptions& options = {}) {
  const Report report = check(forward, options);
  return testing::AssertionResult(report.passed()) << "\n" << to_text(report);
}

}  // namespace resampler
