#pragma once

#include "judge/trial.hpp"

namespace resampler {

/// A few of the worst entries of one failed output, all in one row. They are enough to rule out most accounts
/// of its keys and its softmax, at the cost of one latent and with no product with Wo.
class WorstRow {
 public:
  static constexpr size_t kEntries = 8;  // Arbitrary.
  using Entries = std::array<double, kEntries>;

  /// The output must be finite.
  explicit WorstRow(const Trial& trial);

  const Shape& shape() const { return shape_; }
  /// Minus infinity for a hidden key, and 0 for padding past the end.
  double score(size_t head, size_t key) const { return key < shape_.keys() ? scores_(head, key) : 0; }
  /// Adds a key's values, through its head's part of Wo.
  void add(size_t head, size_t key, double weight, Entries& sums) const;

  /// The squared distance of the output from this attention term, as a share of its distance from the true
  /// one.
  double misfit(const Entries& attention) const;
  /// For a wiring that changes only the weights of each row by itself.
  double misfit(const Wiring& wiring) const;
  /// False for any wiring that changes more than the keys, the scale, or the softmax of each row by itself.
  bool rules_out(const Wiring& wiring) const;

 private:
  Shape shape_;
  Matrix scores_, terms_;
  Entries got_{};
  double truths_misfit_ = 0;
};

}  // namespace resampler
