#include "diagnose/worst_row.hpp"

#include "resampler/fast.hpp"

namespace resampler {

WorstRow::WorstRow(const Trial& trial)
    : shape_(trial.shape),
      scores_(shape_.heads, shape_.keys(), -HUGE_VAL),
      terms_(shape_.heads * shape_.keys(), kEntries) {
  const auto used = trial.judgement.used.cells();
  const size_t row = static_cast<size_t>(std::ranges::max_element(used) - used.begin()) / shape_.width;
  std::vector<size_t> cols = index_range(0, shape_.width);
  std::ranges::stable_sort(cols, std::greater(), [&](size_t col) { return trial.judgement.used(row, col); });
  cols.resize(kEntries, cols[0]);
  const Matrix offset = offset_of(trial.arguments);
  for (size_t i = 0; i < kEntries; ++i) {
    const double got = trial.reply.output(row, cols[i]);
    got_[i] = got - offset(row, cols[i]);
    truths_misfit_ += std::pow(got - trial.expected.values(row, cols[i]), 2);
  }
  trial.model.visit_heads([&](const HeadBlock& block) {
    if (row < block.first_row || row >= block.first_row + block.scores.rows()) return;
    const Matrix wo = tabulate(shape_.head_width, kEntries, [&](size_t k, size_t i) {
      return trial.arguments.wo(block.head * shape_.head_width + k, cols[i]);
    });
    const Matrix terms = matrix_product(block.values, wo);
    for (size_t i = 0; i < block.keys.size(); ++i) {
      scores_(block.head, block.keys[i]) = block.scores(row - block.first_row, i);
      std::ranges::copy(terms.row(i), terms_.row(block.head * shape_.keys() + block.keys[i]).begin());
    }
  });
}

void WorstRow::add(size_t head, size_t key, double weight, Entries& sums) const {
  for (size_t i = 0; i < kEntries && key < shape_.keys(); ++i)
    sums[i] += weight * terms_(head * shape_.keys() + key, i);
}

double WorstRow::misfit(const Entries& attention) const {
  double squares = 0;
  for (size_t i = 0; i < kEntries; ++i) squares += std::pow(got_[i] - attention[i], 2);
  return squares / truths_misfit_;
}

bool WorstRow::rules_out(const Wiring& wiring) const {
  // Arbitrary. These entries are outside their allowance, and the right account leaves only noise.
  constexpr double kMostMisfit = 0.8;
  return wiring.changes_only_weights_by_row() && wiring.right_scale() != 0 && misfit(wiring) > kMostMisfit;
}

double WorstRow::misfit(const Wiring& wiring) const {
  std::vector<size_t> keys = wiring.keys;
  std::erase_if(keys, [&](size_t key) { return score(0, key) == -HUGE_VAL; });
  Matrix weights = tabulate(shape_.heads, keys.size(), [&](size_t head, size_t i) {
    return score(head, keys[i]) * wiring.scale / wiring.right_scale();
  });
  Entries attention{};
  if (wiring.softmax && !keys.empty()) weights = wiring.softmax(weights);
  for (size_t head = 0; head < shape_.heads && !keys.empty(); ++head) {
    if (!wiring.softmax) softmax(weights.row(head));
    for (size_t i = 0; i < keys.size(); ++i) add(head, keys[i], weights(head, i), attention);
  }
  return misfit(attention);
}

}  // namespace resampler
