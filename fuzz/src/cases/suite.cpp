#include "cases/suite.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "judge/model.hpp"

namespace resampler {

std::optional<Case> held_by(Dtype dtype, const Case& arguments) {
  Case rounded = rounded_to(dtype, arguments);
  for (const Matrix* matrix : rounded.matrices()) {
    if (std::ranges::any_of(matrix->cells(), [](double x) { return std::isinf(x); })) return std::nullopt;
  }
  return rounded;
}

Suite::Suite(const SuiteOptions& options)
    : generator_(options.seed, options.contract.arithmetic(), options.limits) {
  if (options.cases == 0) throw InputError("--cases: running no case would prove nothing");
  const Dtype dtype = options.contract.arithmetic();
  for (const auto& [name, arguments] : built_in_goldens()) {
    const auto held = options.limits.allows(arguments.shape()) ? held_by(dtype, arguments) : std::nullopt;
    if (!held || !is_fair(options.contract,
                          Model(*held, dtype).predict(Wiring(held->shape()), Model::kValuesAndAllowance))) {
      ++skipped_;
    } else if (!options.cases || goldens_.size() < *options.cases / 3) {
      goldens_.push_back({name, *held});
    }
  }
  size_ = options.cases.value_or(goldens_.size() + generator_.usual_count());
}

GeneratedCase Suite::at(size_t index) const {
  if (index < goldens_.size()) return {"golden", goldens_[index].arguments};
  return generator_.at(index - goldens_.size());
}

Shape Suite::shape_at(size_t index) const {
  return index < goldens_.size() ? goldens_[index].arguments.shape()
                                 : generator_.shape_at(index - goldens_.size());
}

std::string Suite::name(size_t index, std::string_view family) const {
  return fmt::format("{:04}-{}{}", index, family, index < goldens_.size() ? "-" + goldens_[index].name : "");
}

}  // namespace resampler
