#pragma once

#include "resampler/check.hpp"
#include "resampler/generator.hpp"
#include "resampler/golden.hpp"

namespace resampler {

/// The goldens that are fair to this contract and inside the limits, then generated cases.
class Suite {
 public:
  explicit Suite(const SuiteOptions& options);

  size_t size() const { return size_; }
  size_t skipped() const { return skipped_; }
  GeneratedCase at(size_t index) const;
  Shape shape_at(size_t index) const;
  /// Also a file name, in the suite's order.
  std::string name(size_t index, std::string_view family) const;

 private:
  Generator generator_;
  std::vector<NamedCase> goldens_;
  size_t size_ = 0;
  size_t skipped_ = 0;
};

/// The case rounded to the type, unless a number overflows.
std::optional<Case> held_by(Dtype dtype, const Case& arguments);

}  // namespace resampler
