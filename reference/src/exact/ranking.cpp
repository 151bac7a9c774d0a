#include "exact/ranking.hpp"

#include "resampler/matrix.hpp"

namespace resampler::exact {

Ranking::Ranking(const std::vector<Integer>& scores) : keys_(index_range(0, scores.size())) {
  std::ranges::sort(keys_, [&](size_t a, size_t b) { return scores[a] > scores[b]; });
  for (size_t i = 0; i < keys_.size(); ++i) {
    if (i > 0 && scores[keys_[i]] == scores[keys_[i - 1]]) continue;
    starts_.push_back(i);
    gaps_.push_back(scores[keys_[0]] - scores[keys_[i]]);
  }
  starts_.push_back(keys_.size());
}

bool Ranking::keeps_groups_of(const Ranking& other) const {
  std::vector<size_t> group_of(key_count());
  for (size_t group = 0; group < groups(); ++group) {
    for (const size_t key : keys(group)) group_of[key] = group;
  }
  return std::ranges::all_of(index_range(0, other.groups()), [&](size_t group) {
    const auto together = other.keys(group);
    return std::ranges::all_of(together, [&](size_t key) { return group_of[key] == group_of[together[0]]; });
  });
}

Attention::Attention(std::vector<Ranking> heads, Exponential exponential)
    : heads_(std::move(heads)), exponential_(std::move(exponential)) {
  for (size_t head = 0; head < heads_.size(); ++head) {
    auto team =
        std::ranges::find_if(teams_, [&](const auto& t) { return heads_[t[0]].has_total_of(heads_[head]); });
    (team == teams_.end() ? teams_.emplace_back() : *team).push_back(head);
  }
}

const Attention::Weights& Attention::weights(size_t head, const Integer& shift, int bits) {
  const auto [place, is_new] = weights_.try_emplace({head, bits, shift});
  Weights& weights = place->second;
  const Ranking& ranking = heads_[head];
  for (size_t group = 1; is_new && group < ranking.groups(); ++group) {
    if (ranking.gap(group) < shift) {
      weights.first_group = group + 1;
      continue;
    }
    const Integer& weight = exponential_(ranking.gap(group) - shift, bits);
    if (weight == 0) break;
    weights.of_group.push_back(&weight);
    weights.sum += weight * ranking.keys(group).size();
  }
  return weights;
}

Integer Attention::total(size_t head, int bits) {
  return power_of_two(bits) * heads_[head].keys(0).size() + weights(head, 0, bits).sum;
}

void Attention::write_softmax(size_t head, std::span<double> softmax) {
  const auto sum = total(head, kFirstBits).convert_to<double>();
  const std::vector<const Integer*>& lower = weights(head, 0, kFirstBits).of_group;
  for (size_t group = 0; group <= lower.size(); ++group) {
    const double weight = group == 0 ? std::ldexp(1.0, kFirstBits) : lower[group - 1]->convert_to<double>();
    for (const size_t key : heads_[head].keys(group)) softmax[key] = weight / sum;
  }
}

}  // namespace resampler::exact
