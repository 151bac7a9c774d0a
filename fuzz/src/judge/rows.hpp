#pragma once

#include <mutex>

#include "judge/noise.hpp"
#include "judge/wiring.hpp"
#include "resampler/formula.hpp"

namespace resampler {

enum class Detail { kValues, kValuesAndAllowance };

/// The formula's operations on whole rows, for one item: doubles, with the noise that a type adds if that is
/// asked for.
class RowAlgebra {
 public:
  using Rows = Noisy;

  RowAlgebra(const Noise& noise, const Problem& item, const Wiring& wiring, Detail detail)
      : noise_(noise), item_(item), wiring_(wiring), noisy_(detail == Detail::kValuesAndAllowance) {}

  Noisy input(MatrixView tensor) const;
  static Noisy stack(const Noisy& top, const Noisy& bottom);
  Noisy plus(Noisy rows, MatrixView tensor);
  Noisy norm(Noisy rows, MatrixView weight, MatrixView bias);
  Noisy linear(Site site, const Noisy& rows, MatrixView weight, MatrixView bias);

  double largest = 0;  ///< Of any intermediate that was noted; only with the noise.
  /// For each column of V, the sum of its terms' squares: for the mean key, and as a mean over the keys.
  Matrix value_terms;

 protected:
  void note_size(MatrixView matrix, double factor = 1);
  void store(Stage stage, Matrix& matrix) const;
  /// The product's sums may start from `bias`, or from `start`; neither is added.
  Noisy project(const Noisy& rows, MatrixView weight, MatrixView bias = {}, MatrixView start = {}) const;
  /// `type` is that of the sum.
  void add(Noisy& rows, MatrixView tensor, const Noise& type);

  const Noise& noise_;
  const Problem& item_;
  const Wiring& wiring_;
  bool noisy_;

 private:
  std::mutex noting_;  // Heads run side by side.
};

}  // namespace resampler
