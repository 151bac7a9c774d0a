#pragma once

#include "diagnose/planting.hpp"
#include "resampler/coverage.hpp"

namespace resampler {

/// Whether a case passed only because its allowance has no end, or spans more than the answer's neighbours.
bool proves_nothing(const Trial& passed);

/// Tracks whether code that does no attention at all would have passed too.
class Shortcuts {
 public:
  void add(Planting& planting);
  /// What a lazy implementation could have done and passed all the same, or nothing.
  std::string blind_spot() const;

 private:
  struct Shortcut {
    bool matters = false;  ///< Its output was not simply the true one.
    bool exposed = false;
  };

  Shortcut no_attention_, no_scores_;
  bool only_exact_digits_ = true;
};

/// Whether correct code would pass this case alone, and not be told that it is inconclusive.
bool is_conclusive(const Trial& trial);

/// Tracks which forms of the catalogued mistakes these cases would have failed.
class Exposure {
 public:
  Exposure();

  void add(Planting& planting);

  /// The mistakes that are not shown to fail in every form that these shapes have room for.
  std::vector<std::string> not_cleared(const Contract& contract) const;
  void note_in(Coverage& coverage) const;

 private:
  /// A later one replaces an earlier one.
  enum State : char { kNoRoom, kNotPlanted, kPassed, kFailed };

  std::vector<std::vector<State>> forms_;  // By mistake and variant.
  double budget_ = 0, work_done_ = 0;
};

}  // namespace resampler
