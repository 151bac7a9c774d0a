#pragma once

#include <optional>

#include "exact/exponential.hpp"

namespace resampler::exact {

/// A real number that is less than `radius` from `centre`.
struct Estimate {
  Integer centre, radius;

  std::optional<int> sign() const {
    return abs(centre) >= radius ? std::optional(centre.sign()) : std::nullopt;
  }
};

/// A sum of terms c exp(-gap), with whole coefficients and distinct gaps, of which those with the smallest
/// gaps are known. By the Lindemann-Weierstrass theorem it is 0 only if every coefficient is.
class Series {
 public:
  /// `mass` is at least the sum of all the |c|.
  explicit Series(Integer mass = 0) : mass_(std::move(mass)) {}

  void add(const Integer& gap, const Integer& coefficient);
  size_t size() const { return terms_.size(); }
  /// Terms from this gap on are no longer known.
  void forget_from(const Integer& gap);
  void keep_first(size_t terms);

  Series operator+(const Series& other) const;
  Series operator*(const Series& other) const;

  /// -1, 0 or 1, if the known terms prove it.
  std::optional<int> sign(Exponential& exponential, int bits) const;

 private:
  /// No term has a smaller gap. The series must not be known to be 0.
  const Integer& least_gap() const { return terms_.empty() ? horizon_.value() : terms_.begin()->first; }
  bool is_zero() const { return terms_.empty() && !horizon_; }

  std::map<Integer, Integer> terms_;  // No coefficient is 0.
  std::optional<Integer> horizon_;
  Integer mass_;
};

}  // namespace resampler::exact
