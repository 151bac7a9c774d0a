#pragma once

#include "judge/trial.hpp"

namespace resampler {

/// Whether a case passed only because its allowance has no end, or spans more than the answer's neighbours.
bool proves_nothing(const Trial& passed);

/// Tracks what a pass is worth: which wrong implementations these cases would have failed.
class Exposure {
 public:
  Exposure();

  void add(const Trial& passed);

  /// Catalogued mistakes that would have passed every case.
  std::vector<std::string> unexposed(const Contract& contract) const;
  /// False if a case was too large to try them on, so that `unexposed` may list too many.
  bool tried_every_case() const { return tried_every_case_; }
  /// What a lazy implementation could have done and passed all the same, or nothing.
  std::string blind_spot() const;

 private:
  struct Shortcut {
    bool matters = false;  ///< Its output was not simply the true one.
    bool exposed = false;
  };

  enum State : char { kHidden, kExposed };
  std::vector<State> mistakes_;
  Shortcut no_attention_, no_scores_;
  bool only_exact_digits_ = true;
  bool tried_every_case_ = true;
};

}  // namespace resampler
