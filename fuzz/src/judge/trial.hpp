#pragma once

#include <memory>

#include "judge/model.hpp"
#include "resampler/implementation.hpp"

namespace resampler {

/// A case, what correct code may return for it, and what the implementation did.
struct Trial {
  Trial(std::string name, Case arguments, const Contract& contract);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  void receive(Reply answer);

  /// Ways to fail. A case is shrunk only to one that fails in the same way.
  enum Symptom {
    kNone,
    kWrongValues,
    kNotFinite,
    kWrongShape,
    kChangedArguments,
    kException,
    kCrash,
    kTimeout
  };
  Symptom symptom() const;
  bool failed() const { return symptom() != kNone; }
  /// To follow "it"; empty for a pass.
  std::string failure() const;

  std::string name;
  Case arguments;
  Shape shape;
  Contract contract;
  Model model;
  Prediction correct;
  Expectation expected;
  Reply reply;
  Judgement judgement;
};

using Trials = std::vector<std::shared_ptr<const Trial>>;

}  // namespace resampler
