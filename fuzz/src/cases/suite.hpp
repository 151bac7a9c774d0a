// cases/ decides what is sent. `shapes` crosses the sizes, `families` gives each shape values that make some
// mistake loud, `plan` puts them in order, and a Suite adds the goldens. `shrink` makes a failing case small.
#pragma once

#include <functional>

#include "cases/plan.hpp"
#include "resampler/golden.hpp"

namespace resampler {

struct SuiteCase {
  std::string name;  ///< Also a file name, in the suite's order.
  std::string_view family;
  Case arguments;
};

/// The goldens that are inside the limits and fair to the contract, then the plan's cases.
class Suite {
 public:
  /// `is_fair` says whether correct code can be expected to get a case right.
  Suite(const SuiteOptions& options, const std::function<bool(const Case&, const Contract&)>& is_fair);

  size_t size() const { return goldens_.size() + plan_.size(); }
  size_t skipped() const { return skipped_; }
  SuiteCase at(size_t index) const;
  Shape shape_at(size_t index) const;
  bool is_essential(size_t index) const;
  std::vector<Repeat> repeats() const { return plan_.repeats(); }

 private:
  Dtype dtype_;
  size_t skipped_ = 0;
  std::vector<NamedCase> goldens_;
  Plan plan_;
};

/// The case rounded to the type, unless a number overflows.
std::optional<Case> held_by(Dtype dtype, const Case& arguments);

}  // namespace resampler
