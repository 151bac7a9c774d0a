// Let group g of a head have n_g keys, weight w_g and values that sum to Z_g, with w_0 = 1. The head gives
//   sum w_g Z_g / sum w_g n_g  =  Z_0 / n_0  +  sum w_g (Z_g n_0 - Z_0 n_g) / (n_0 total),
// a rational part and a tail. Heads with the same total share one tail, since their Z_g add.
#include "exact/entry.hpp"

#include <cmath>

#include "exact/series.hpp"
#include "resampler/execution.hpp"

namespace resampler::exact {
namespace {

/// Arbitrary: the work, in about nanoseconds, after which an entry is given up: a fixed part, and a part for
/// each key of each head.
constexpr double kMostWork = 2e9;
constexpr double kMostWorkForAKey = 1e5;
constexpr int kMostBitsToStartWith = 2048;  // Arbitrary.
constexpr auto kUnits = static_cast<int>(kUnitsPerOne);

class Tail {
 public:
  Tail(std::vector<size_t> heads, std::span<const HeadValues> values, Attention& attention)
      : heads_(std::move(heads)), values_(values), attention_(attention), top_sum_(sum(0)) {
    for (const size_t head : heads_) mass_ += values[head].largest;
    value_bits_ = bit_count(mass_);
    mass_ *= 2 * top_keys() * ranking().key_count();
    while (first_ < ranking().groups() && is_level(first_)) ++first_;
  }

  const Integer& top_sum() const { return top_sum_; }
  size_t top_keys() const { return keys_in(0); }
  bool is_zero() const { return first_ == ranking().groups(); }
  /// Of its largest term.
  const Integer& least_gap() const { return ranking().gap(first_); }

  /// The tail times 2^bits exp(shift), where shift <= least_gap().
  Estimate estimate(const Integer& shift, int bits) const {
    const Attention::Weights& weights = attention_.weights(heads_[0], shift, bits);
    // Values that are longer than the weights lose their last bits, which moves the dividend by under mass.
    const int dropped = std::max(0, value_bits_ - bits - 2);
    Integer weighted;
    Integer value;
    Integer term;
    for (size_t i = 0; i < weights.of_group.size(); ++i) {
      const size_t group = weights.first_group + i;
      if (heads_.size() == 1 && keys_in(group) == 1) {  // The usual case, without an allocation.
        value = values_[heads_[0]].by_key[ranking().keys(group)[0]];
      } else {
        value = sum(group);
      }
      value >>= dropped;
      multiply(term, value, *weights.of_group[i]);
      weighted += term;
    }
    const Integer dividend = weighted * power_of_two(dropped) * top_keys() - top_sum_ * weights.sum;
    // The weights move the dividend by kError mass, and the total by kError keys in 2^bits. The division
    // truncates.
    return {dividend * power_of_two(bits) / (attention_.total(heads_[0], bits) * top_keys()),
            (Exponential::kError * (ranking().key_count() + 1) + 1) * mass_ + 2};
  }

  /// The tail is the first of these over the second.
  std::pair<Series, Series> quotient(size_t terms) const {
    Series dividend(mass_);
    Series divisor(top_keys() * ranking().key_count());
    const auto fill = [&](Series& series, size_t group, auto coefficient_of) {
      for (; group < ranking().groups() && series.size() <= terms; ++group) {
        series.add(ranking().gap(group), coefficient_of(group));
      }
      series.keep_first(terms);
    };
    fill(dividend, first_, [&](size_t group) { return coefficient(group); });
    fill(divisor, 0, [&](size_t group) { return Integer(top_keys() * keys_in(group)); });
    return {dividend, divisor};
  }

 private:
  const Ranking& ranking() const { return attention_.ranking(heads_[0]); }
  size_t keys_in(size_t group) const { return ranking().keys(group).size(); }

  Integer sum(size_t group) const {
    Integer total;
    for (const size_t head : heads_) {
      for (const size_t key : attention_.ranking(head).keys(group)) total += values_[head].by_key[key];
    }
    return total;
  }

  Integer coefficient(size_t group) const { return sum(group) * top_keys() - top_sum_ * keys_in(group); }
  bool is_level(size_t group) const {
    return keys_in(group) == top_keys() ? sum(group) == top_sum_ : coefficient(group) == 0;
  }

  std::vector<size_t> heads_;
  std::span<const HeadValues> values_;
  Attention& attention_;
  Integer top_sum_;
  Integer mass_;  // At least the sum of the sizes of the coefficients.
  int value_bits_ = 0;
  size_t first_ = 1;
};

/// An entry is numerator / denominator plus its tails, in units of 1 / one.
struct Parts {
  Integer numerator, denominator, one;
  std::vector<Tail> tails;

  Estimate estimate_tails(const Integer& shift, int bits) const {
    Estimate sum;
    for (const Tail& tail : tails) {
      const Estimate part = tail.estimate(shift, bits);
      sum = {sum.centre + part.centre, sum.radius + part.radius};
    }
    return sum;
  }

  /// The entry times 2^bits.
  Estimate estimate(int bits) const {
    const Estimate sum = estimate_tails(0, bits);
    const Integer scaled = numerator * power_of_two(bits);
    return {scaled / denominator + sum.centre, sum.radius + (scaled % denominator == 0 ? 0 : 1)};
  }

  /// The nearest steps to the two ends of an interval around the entry. Halves go up.
  std::pair<std::int64_t, std::int64_t> nearest_steps(int bits) const {
    const Estimate tail = estimate_tails(0, bits);
    const Integer centre = numerator * power_of_two(bits) + denominator * tail.centre;
    const Integer scale = denominator * one << bits;
    return {nearest_step(centre - denominator * tail.radius, scale),
            nearest_step(centre + denominator * tail.radius, scale)};
  }

  bool is_rational_part_halfway_from(std::int64_t step) const {
    return 2 * kUnits * numerator == (2 * step + 1) * denominator * one;
  }

  /// It needs relative precision only, however small the tails are.
  std::optional<int> sign_of_tails(int bits) const {
    return estimate_tails(std::ranges::min_element(tails, {}, &Tail::least_gap)->least_gap(), bits).sign();
  }

  /// The sum of the tails times all their divisors, in which terms of different heads can cancel exactly.
  Series expand_tails(size_t terms, double& work) const {
    auto [dividend, divisor] = tails[0].quotient(terms);
    for (const Tail& tail : std::span(tails).subspan(1)) {
      const auto [top, bottom] = tail.quotient(terms);
      work += kWorkOfATerm * real((dividend.size() + 2 * divisor.size()) * bottom.size());
      dividend = dividend * bottom + top * divisor;
      divisor = divisor * bottom;
      dividend.keep_first(terms);
      divisor.keep_first(terms);
    }
    return dividend;
  }
};

Parts split(const Terms& terms) {
  const std::span<const HeadValues> values = terms.values;
  Attention& attention = terms.attention;
  Parts parts{terms.residual, 1, power_of_two(-terms.unit), {}};
  for (const HeadValues& head : values) {
    if (head.is_constant) parts.numerator += head.by_key[0];
  }
  for (const std::vector<size_t>& team : attention.teams()) {
    std::vector<size_t> heads;
    std::ranges::copy_if(team, std::back_inserter(heads),
                         [&](size_t head) { return !values[head].is_constant; });
    if (heads.empty()) continue;
    Tail tail(std::move(heads), values, attention);
    parts.numerator = parts.numerator * tail.top_keys() + tail.top_sum() * parts.denominator;
    parts.denominator *= tail.top_keys();
    if (!tail.is_zero()) parts.tails.push_back(std::move(tail));
  }
  return parts;
}

}  // namespace

std::int64_t nearest_step(const Integer& numerator, const Integer& denominator) {
  // Too large to print either way, and the offset makes the division a floor.
  const Integer limit = static_cast<std::int64_t>(2 * kMaxOutput * kUnitsPerOne);
  const Integer steps = (2 * kUnits * numerator + (2 * limit + 1) * denominator) / (2 * denominator);
  return (std::clamp<Integer>(steps, 0, 2 * limit) - limit).convert_to<std::int64_t>();
}

std::optional<Rounded> round_entry(const Terms& terms) {
  const Parts parts = split(terms);
  if (parts.tails.empty()) {
    const std::int64_t nearest = parts.nearest_steps(0).first;
    return parts.is_rational_part_halfway_from(nearest - 1) ? Rounded{nearest - 1, true} : Rounded{nearest};
  }

  Exponential& exponential = terms.attention.exponential();
  const double start = exponential.work();
  const size_t keys = terms.values.size() * terms.attention.ranking(0).key_count();
  const double most_work = kMostWork + kMostWorkForAKey * real(keys);
  size_t length = 2;
  double expanding = 0;
  double summing = 0;
  // A row's entries tend to need the same precision, so each starts where the last was settled.
  int& enough_bits = terms.attention.enough_bits;
  auto [below, above] = parts.nearest_steps(Attention::kFirstBits);
  // Off a boundary, the rational part rules out a tie, and more bits will tell. On one, the tails' sign does.
  const auto is_on_a_boundary = [&] {
    return above == below + 1 && parts.is_rational_part_halfway_from(below);
  };
  for (int bits = enough_bits; bits <= Exponential::kMostBits && below != above; bits += bits / 2) {
    enough_bits = std::min(bits, kMostBitsToStartWith);
    if (bits > Attention::kFirstBits && !is_on_a_boundary())
      std::tie(below, above) = parts.nearest_steps(bits);
    const bool is_halfway = is_on_a_boundary();
    std::optional<int> side = is_halfway ? parts.sign_of_tails(bits) : std::nullopt;
    // Tails can cancel each other, which no precision shows. Expanding them gets at least half of the work.
    summing += real(keys) * (kWorkOfATerm + bits) / 8;
    const double spent = exponential.work() - start + summing;
    const double share = std::min(most_work, spent + most_work * bits / Exponential::kMostBits);
    while (!side && is_halfway && parts.tails.size() > 1 && expanding < share) {
      side = parts.expand_tails(length, expanding).sign(exponential, bits);
      expanding += kWorkOfATerm * real(length);
      length *= 2;
    }
    if (side) return Rounded{*side > 0 ? above : below, *side == 0};
    if (spent > most_work) break;
  }
  return below == above ? std::optional(Rounded{below}) : std::nullopt;
}

Interval enclose_entry(const Terms& terms, int smallest) {
  constexpr int kBits = 104;
  const Parts parts = split(terms);
  for (int bits = Attention::kFirstBits;; bits *= 2) {
    const auto [centre, radius] = parts.estimate(bits);
    const int size = bit_count(abs(centre));
    const int exponent = terms.unit - bits;
    if (radius != 0 && bit_count(radius) > size - kBits && bit_count(radius) + exponent > smallest) continue;
    const int dropped = std::max(0, size - 2 * kBits);
    const Integer kept = centre / power_of_two(dropped);
    const auto first = kept.convert_to<double>();
    const auto second = Integer(kept - Integer(first)).convert_to<double>();
    Interval near = exact_sum(std::ldexp(first, exponent + dropped), std::ldexp(second, exponent + dropped));
    near.radius = 0x1p-101 * std::abs(near.hi) + std::ldexp(2.0, smallest);
    return near;
  }
}

}  // namespace resampler::exact
