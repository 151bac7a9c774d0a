#include "cases/suite.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace resampler {
namespace {

std::vector<NamedCase> usable_goldens(const SuiteOptions& options,
                                      const std::function<bool(const Case&, const Contract&)>& is_fair,
                                      size_t& skipped) {
  options.contract.validate();
  if (options.cases == 0) throw InputError("--cases: running no case would prove nothing");
  std::vector<NamedCase> goldens;
  for (const auto& [name, arguments] : built_in_goldens()) {
    const auto held = options.limits.allows(arguments.shape())
                          ? held_by(options.contract.arithmetic(), arguments)
                          : std::nullopt;
    if (!held || !is_fair(*held, options.contract)) {
      ++skipped;
    } else if (!options.cases || goldens.size() < *options.cases / 3) {
      goldens.push_back({name, *held});
    }
  }
  return goldens;
}

}  // namespace

std::optional<Case> held_by(Dtype dtype, const Case& arguments) {
  Case rounded = rounded_to(dtype, arguments);
  for (const Matrix* matrix : rounded.matrices()) {
    if (std::ranges::any_of(matrix->cells(), [](double x) { return std::isinf(x); })) return std::nullopt;
  }
  return rounded;
}

Suite::Suite(const SuiteOptions& options, const std::function<bool(const Case&, const Contract&)>& is_fair)
    : dtype_(options.contract.arithmetic()),
      goldens_(usable_goldens(options, is_fair, skipped_)),
      plan_(options, options.cases ? std::optional(*options.cases - goldens_.size()) : std::nullopt) {}

SuiteCase Suite::at(size_t index) const {
  if (index < goldens_.size()) {
    return {fmt::format("{:04}-golden-{}", index, goldens_[index].name), "golden", goldens_[index].arguments};
  }
  const Recipe recipe = plan_.at(index - goldens_.size()).recipe;
  return {fmt::format("{:04}-{}", index, recipe.family->name), recipe.family->name, recipe.make(dtype_)};
}

Shape Suite::shape_at(size_t index) const {
  return index < goldens_.size() ? goldens_[index].arguments.shape()
                                 : plan_.at(index - goldens_.size()).recipe.shape;
}

bool Suite::is_essential(size_t index) const {
  return index < goldens_.size() || plan_.at(index - goldens_.size()).is_essential;
}

}  // namespace resampler
