// judge/ says whether an output is right, with no I/O. `model` and `noise` give each entry an allowance,
// `expect` adds the true values, `judge` tests the entries and `whole_output` tests them together. A Trial
// holds all of that for one case.
#pragma once

#include <memory>

#include "judge/whole_output.hpp"
#include "resampler/implementation.hpp"

namespace resampler {

/// A case, what correct code may return for it, and what the implementation did.
struct Trial : std::enable_shared_from_this<Trial> {
  Trial(std::string name, Case arguments, const Contract& contract);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  void receive(Reply answer);
  /// Whether another output would pass, entry by entry and as a whole.
  bool accepts(const Matrix& output) const;

  /// Ways to fail. A case is shrunk only to one that fails in the same way.
  enum Symptom {
    kNone,
    kWrongValues,
    kBiased,
    kNotFinite,
    kWrongShape,
    kChangedArguments,
    kException,
    kCrash,
    kTimeout,
    kOverflow  ///< A wrong output that correct code could give too, since the case is beyond the type's
               ///< range.
  };
  Symptom symptom() const;
  bool failed() const { return symptom() != kNone && symptom() != kOverflow; }
  /// To follow "it"; empty for a pass.
  std::string failure() const;

  std::string name;
  Case arguments;
  Shape shape;
  Contract contract;
  Model model;
  Prediction correct;
  /// Whether the expected values are proven ones. In a narrower type than float64 they are at first the
  /// model's, whose own noise is 2^-29 of that type's or less. Every failure is judged against proven ones.
  bool is_proven;
  Expectation expected;
  WholeOutputTest whole_output;
  Reply reply;
  Judgement judgement;
  std::optional<Bias> bias;  ///< Looked for only if every entry passes.
};

/// Arbitrary. A large case makes each try of a mistake slow, and also makes a match by coincidence unlikely.
inline bool is_large(const Trial& trial) { return trial.shape.numbers() > 50'000; }

using Trials = std::vector<std::shared_ptr<const Trial>>;

}  // namespace resampler
