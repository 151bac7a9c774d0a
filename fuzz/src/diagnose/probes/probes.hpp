#pragma once

#include "judge/trial.hpp"
#include "resampler/probing.hpp"

namespace resampler {

/// The judged reply to a case of this shape, or nothing if there can be none: time is up, the case is beyond
/// the type, or no output was saved for it.
using Ask = std::function<std::shared_ptr<const Trial>(const std::string& name, const Shape&,
                                                       const std::function<Case()>&)>;

struct ProbeOptions {
  Ask ask;
  size_t calls_for_weights = 1;   ///< For a first reading of the weights; more show more keys one by one.
  const Trial* failed = nullptr;  ///< The failure to explain. Faults that are far fainter are passed over.
};

struct ProbeResult {
  Probing probing;
  std::shared_ptr<const Trial> failed = {};    ///< The probe that showed the fault.
  std::string mistake = {}, explanation = {};  ///< If that probe shows a named mistake by itself.
  bool needs_an_option = false;                ///< Every stage was right while the options were neutral.
  bool holds_inexact_numbers = false;  ///< Rows with every digit in use came through the values unharmed.
  bool may_be_the_range_of_exp =
      true;  ///< False if the fault showed in a probe where no row's scores are all high or all low.
};

/// Probes the stages in order, with cases like this one, up to the first that is wrong.
ProbeResult probe(const Case& like, const Contract& contract, const ProbeOptions& options);

}  // namespace resampler
