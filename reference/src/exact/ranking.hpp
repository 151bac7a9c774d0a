#pragma once

#include <span>
#include <tuple>
#include <vector>

#include "exact/exponential.hpp"

namespace resampler::exact {

/// The keys that one head of one latent attends to, in groups of equal score. Group 0 has the top score.
class Ranking {
 public:
  explicit Ranking(const std::vector<Integer>& scores);

  size_t groups() const { return gaps_.size(); }
  size_t key_count() const { return keys_.size(); }
  std::span<const size_t> keys(size_t group) const {
    return std::span(keys_).subspan(starts_[group], starts_[group + 1] - starts_[group]);
  }
  /// How far a group's score is below the top.
  const Integer& gap(size_t group) const { return gaps_[group]; }
  /// Whether the two softmaxes divide by the same total, whichever keys make it up.
  bool has_total_of(const Ranking& other) const { return starts_ == other.starts_ && gaps_ == other.gaps_; }
  /// Whether keys that share a group of `other` share one here too.
  bool keeps_groups_of(const Ranking& other) const;

 private:
  std::vector<size_t> keys_, starts_;
  std::vector<Integer> gaps_;
};

/// How one latent attends, in each head.
class Attention {
 public:
  /// Arbitrary: the precision of the first try at anything.
  static constexpr int kFirstBits = 128;

  /// The heads' scores are in the units of `exponential`.
  Attention(std::vector<Ranking> heads, Exponential exponential);

  const Ranking& ranking(size_t head) const { return heads_[head]; }
  /// The heads, in teams that share a total.
  const std::vector<std::vector<size_t>>& teams() const { return teams_; }
  Exponential& exponential() { return exponential_; }

  /// In fixed point, 2^bits exp(shift - gap) for the groups below the top whose gaps are at least `shift`.
  struct Weights {
    size_t first_group = 1;
    std::vector<const Integer*> of_group;  ///< Until they are 0.
    Integer sum;                           ///< Over those groups' keys.
  };
  const Weights& weights(size_t head, const Integer& shift, int bits);
  /// The sum of all of a head's weights: at least 2^bits, and off by less than kError for each key.
  Integer total(size_t head, int bits);
  /// Fills in the softmax, which starts as zeros. Each weight is within 16 unit roundoffs plus 2^-100.
  void write_softmax(size_t head, std::span<double> softmax);

  int enough_bits = kFirstBits;  ///< For the last entry that was rounded.

 private:
  std::vector<Ranking> heads_;
  std::vector<std::vector<size_t>> teams_;
  Exponential exponential_;
  std::map<std::tuple<size_t, int, Integer>, Weights> weights_;
};

}  // namespace resampler::exact
