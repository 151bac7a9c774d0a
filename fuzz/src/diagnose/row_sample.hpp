#pragma once

#include "judge/trial.hpp"

namespace resampler {

/// A few entries of one row of the output. They show what most mistakes in the keys and the softmax do, at
/// the cost of one latent and with no product with Wo.
class RowSample {
 public:
  static constexpr size_t kEntries = 8;  // Arbitrary.
  using Entries = std::array<double, kEntries>;

  /// The entry with the most `interest`, and the next ones in its row.
  RowSample(const Trial& trial, const Matrix& interest);

  const Shape& shape() const { return shape_; }
  /// These entries of a whole output.
  Entries of(const Matrix& output) const;
  /// Minus infinity for a hidden key, and 0 for padding past the end.
  double score(size_t head, size_t key) const { return key < shape_.keys() ? scores_(head, key) : 0; }
  /// Adds a key's values, through its head's part of Wo.
  void add(size_t head, size_t key, double weight, Entries& sums) const;

  /// Whether it changes only the keys, the scale, or the softmax of each row by itself.
  static bool can_show(const Wiring& wiring) {
    return wiring.changes_only_weights_by_row() && wiring.right_scale() != 0;
  }
  /// The attention term under such a wiring.
  Entries attention(const Wiring& wiring) const;

 private:
  Shape shape_;
  size_t row_;
  std::vector<size_t> cols_;
  Matrix scores_, terms_;
};

}  // namespace resampler
