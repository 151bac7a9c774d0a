// cases/ decides what is sent. `shapes` crosses the sizes, `families` gives each shape values that make some
// mistake loud, `dressing` adds the options of `--block`, `plan` puts them in order, and a Suite adds the
// goldens. `shrink` makes a failing case small.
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
  /// Whether correct code can be expected to get a case right.
  using Fairness = std::function<bool(const Case&, const Contract&)>;

  Suite(const SuiteOptions& options, const Fairness& is_fair);
  /// The user's goldens alone, under their own names. Only limits that were given leave any out.
  Suite(std::vector<NamedCase> goldens, const SuiteOptions& options, const Fairness& is_fair);

  size_t size() const { return goldens_.size() + (plan_ ? plan_->size() : 0); }
  size_t skipped() const { return skipped_; }
  bool is_short() const { return plan_ && plan_->is_short(); }
  SuiteCase at(size_t index) const;
  Shape shape_at(size_t index) const;
  /// Of the case with this name, unless it is a golden or a repeat.
  std::optional<Recipe> recipe_of(const std::string& name) const;
  bool is_essential(size_t index) const;
  std::vector<Repeat> repeats() const { return plan_ ? plan_->repeats() : std::vector<Repeat>(); }
  /// Of the case with this name; size() for a repeat.
  size_t index_of(const std::string& name) const;

 private:
  Step step(size_t index) const { return plan_.value().at(index - goldens_.size()); }
  void add_if_fair(NamedCase golden, bool is_allowed, const Contract& contract, const Fairness& is_fair);

  Dtype dtype_;
  size_t skipped_ = 0;
  std::vector<NamedCase> goldens_;
  std::optional<Plan> plan_;
};

/// The limits, widened where they are silent so as to allow a user's own shape.
ShapeLimits admitting(ShapeLimits limits, const Shape& shape);

/// The case rounded to the type, unless a number overflows.
std::optional<Case> held_by(Dtype dtype, const Case& arguments);

}  // namespace resampler
