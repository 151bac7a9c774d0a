#include "exact/series.hpp"

#include "resampler/execution.hpp"

namespace resampler::exact {

void Series::add(const Integer& gap, const Integer& coefficient) {
  if (coefficient == 0 || (horizon_ && gap >= *horizon_)) return;
  const auto term = terms_.try_emplace(gap).first;
  term->second += coefficient;
  if (term->second == 0) terms_.erase(term);
}

void Series::forget_from(const Integer& gap) {
  if (horizon_ && *horizon_ <= gap) return;
  horizon_ = gap;
  terms_.erase(terms_.lower_bound(*horizon_), terms_.end());
}

void Series::keep_first(size_t terms) {
  if (terms_.size() > terms)
    forget_from(std::next(terms_.begin(), static_cast<std::ptrdiff_t>(terms))->first);
}

Series Series::operator+(const Series& other) const {
  Series sum = *this;
  sum.mass_ += other.mass_;
  if (other.horizon_) sum.forget_from(*other.horizon_);
  for (const auto& [gap, coefficient] : other.terms_) sum.add(gap, coefficient);
  return sum;
}

Series Series::operator*(const Series& other) const {
  if (is_zero() || other.is_zero()) return Series();
  Series product(mass_ * other.mass_);
  if (horizon_) product.forget_from(*horizon_ + other.least_gap());
  if (other.horizon_) product.forget_from(*other.horizon_ + least_gap());
  for (const auto& [gap, coefficient] : terms_) {
    checkpoint();
    for (const auto& [other_gap, factor] : other.terms_) product.add(gap + other_gap, coefficient * factor);
  }
  return product;
}

// Relative to the first term, however small that is.
std::optional<int> Series::sign(Exponential& exponential, int bits) const {
  if (is_zero()) return 0;
  const Integer& first = least_gap();
  Estimate sum{0, mass_ * (Exponential::kError + (horizon_ ? exponential(*horizon_ - first, bits) : 0))};
  for (const auto& [gap, coefficient] : terms_) sum.centre += coefficient * exponential(gap - first, bits);
  return sum.sign();
}

}  // namespace resampler::exact
