#pragma once

#include "cases/families.hpp"
#include "resampler/contract.hpp"

namespace resampler {

/// One of the generated cases of a run.
struct Step {
  Recipe recipe;
  /// If the code is too slow for it, the run is inconclusive. The others are sizes that only kernels reach.
  bool is_essential = true;
};

/// A case that is sent over and over, for a race to show.
struct Repeat {
  Recipe recipe;
  size_t times;
};

/// The generated cases of a run, in order: small shapes with every family, taking turns with the shapes of
/// shapes.hpp. The dear ones come last, by rising work. Depends only on the constructor's arguments.
class Plan {
 public:
  /// Without a `count`, everything that is planned. Throws InputError for impossible limits.
  Plan(const SuiteOptions& options, std::optional<size_t> count);

  size_t size() const { return size_; }
  /// Whether the count left out some of what is planned.
  bool is_short() const { return share_ < 1; }
  Step at(size_t index) const;
  std::vector<Repeat> repeats() const;

 private:
  Recipe small_case(size_t turn) const;

  SuiteOptions options_;
  Shape smallest_;
  std::vector<Step> cheap_, dear_;
  size_t size_ = 0;
  double share_ = 1;  ///< Of a whole run.
};

}  // namespace resampler
