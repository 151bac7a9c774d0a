#include "diagnose/row_sample.hpp"

namespace resampler {

RowSample::RowSample(const Trial& trial, const Matrix& interest)
    : shape_(trial.shape),
      row_(static_cast<size_t>(std::ranges::max_element(interest.cells()) - interest.cells().begin()) /
           shape_.width),
      cols_(index_range(0, shape_.width)),
      scores_(shape_.heads, shape_.keys(), -HUGE_VAL),
      terms_(shape_.heads * shape_.keys(), kEntries) {
  std::ranges::stable_sort(cols_, std::greater(), [&](size_t col) { return interest(row_, col); });
  cols_.resize(kEntries, cols_[0]);
  const auto keep = [&](const HeadBlock& block) {
    const Matrix wo = tabulate(shape_.head_width, kEntries, [&](size_t k, size_t i) {
      return trial.arguments.wo(block.head * shape_.head_width + k, cols_[i]);
    });
    const Matrix terms = matrix_product(block.values, wo);
    for (size_t i = 0; i < block.keys.size(); ++i) {
      scores_(block.head, block.keys[i]) = block.scores(0, i);
      std::ranges::copy(terms.row(i), terms_.row(block.head * shape_.keys() + block.keys[i]).begin());
    }
  };
  trial.model.visit_heads(keep, row_);
}

RowSample::Entries RowSample::of(const Matrix& output) const {
  Entries entries{};
  std::ranges::transform(cols_, entries.begin(), [&](size_t col) { return output(row_, col); });
  return entries;
}

void RowSample::add(size_t head, size_t key, double weight, Entries& sums) const {
  if (key >= shape_.keys()) return;
  const auto terms = terms_.row(head * shape_.keys() + key);
  for (size_t i = 0; i < kEntries; ++i) sums[i] += weight * terms[i];
}

RowSample::Entries RowSample::attention(const Wiring& wiring) const {
  std::vector<size_t> keys = wiring.keys;
  std::erase_if(keys, [&](size_t key) { return score(0, key) == -HUGE_VAL; });
  const double factor = wiring.scale / wiring.right_scale();
  Matrix weights = tabulate(shape_.heads, keys.size(),
                            [&](size_t head, size_t i) { return score(head, keys[i]) * factor; });
  Entries sums{};
  if (wiring.softmax && !keys.empty()) weights = wiring.softmax(weights);
  for (size_t head = 0; head < shape_.heads && !keys.empty(); ++head) {
    if (!wiring.softmax) softmax(weights.row(head));
    for (size_t i = 0; i < keys.size(); ++i) add(head, keys[i], weights(head, i), sums);
  }
  return sums;
}

}  // namespace resampler
