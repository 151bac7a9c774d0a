#pragma once

#include <functional>

#include "diagnose/places.hpp"
#include "judge/trial.hpp"
#include "resampler/answer.hpp"

namespace resampler {

/// What a stage should give and what it gave, in its own units.
struct Reading {
  Matrix truth, got;
  Matrix slack;  ///< The allowance.
  std::vector<Counted> rows, cols;

  /// A trial's output, less `baseline`, over `unit`. It must have the right shape.
  static Reading of(const Trial& trial, const Matrix& baseline, double unit);
  /// Less the residual and bo.
  static Reading of_attention(const Trial& trial, double unit);

  double error(Entry e) const { return got(e.row, e.col) - truth(e.row, e.col); }
  bool is_wrong(Entry e) const { return !(std::abs(error(e)) <= slack(e.row, e.col)); }
  std::vector<Entry> wrong_entries() const;
  /// The one that uses most of its allowance.
  Entry worst() const;
  /// The largest error, as a share of the largest true entry. Infinite for an entry that is not finite.
  double loudness() const;
  /// Whether an account of the entry is as near to it as rounding allows, or explains nearly all of its
  /// error.
  bool agrees(Entry e, double account) const;
  bool all_agree(std::span<const Entry> entries, const std::function<double(Entry)>& account) const;
  /// The factor from truth to output, if one fits all these entries.
  std::optional<double> gain(std::span<const Entry> entries) const;
  /// The type that one or two roundings to would give errors of this size, if there is one.
  std::optional<Dtype> rounding_like() const;
  /// A clause that says so, or nothing.
  std::string rounding_text() const;

  /// If not, more entries may be wrong than show, and where they lie says little.
  bool is_clear() const;
  /// "latents 65 and up of head 2", or nothing if they are in every row or the error is not clear.
  std::string rows_of(std::span<const Entry> entries) const;
};

/// What the wrong entries are instead, and where. To follow a plural subject: "are zero in columns 33 and
/// up".
std::string describe_difference(const Reading& reading);

std::string percent_text(double share);
/// With enough digits to tell it from 1.
std::string factor_text(double factor);

}  // namespace resampler
