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

Attention::Attention(std::vector<Ranking> heads, Exponential exponential)
    : heads_(std::move(heads)), exponential_(std::move(exponential)) {
  for (size_t head = 0; head < heads_.size(); ++head) {
    auto team =
        std::ranges::find_if(teams_, [&](const auto& t) { return heads_[t[0]].has_total_of(heads_[head]); });
    (team == teams_.end() ? teams_.emplace_back() : *team).push_back(head);
  }
}

const Integer& Attention::total(size_t head, int bits) {
  Integer& total = totals_[{head, bits}];
  if (total != 0) return total;
  const Ranking& ranking = heads_[head];
  for (size_t group = 0; group < ranking.groups(); ++group) {
    const Integer& weight = exponential_(ranking.gap(group), bits);
    if (weight == 0) break;
    total += weight * ranking.keys(group).size();
  }
  return total;
}

void Attention::write_softmax(size_t head, std::span<double> weights) {
  const Ranking& ranking = heads_[head];
  const auto sum = total(head, kFirstBits).convert_to<double>();
  for (size_t group = 0; group < ranking.groups(); ++group) {
    const auto weight = exponential_(ranking.gap(group), kFirstBits).convert_to<double>();
    if (weight == 0) break;
    for (const size_t key : ranking.keys(group)) weights[key] = weight / sum;
  }
}

}  // namespace resampler::exact
