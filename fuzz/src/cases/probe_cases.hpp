// Cases whose output shows one stage of the block, because the other stages have nothing to do.
#pragma once

#include <functional>

#include "cases/draw.hpp"
#include "resampler/dtype.hpp"

namespace resampler {

/// Arbitrary: quick even in pure Python, with room to read each key's weight in one call, and no multiple of
/// a usual tile.
inline constexpr Shape kProbeShape{3, 10, 60, 3, 20};

/// Latents and keys are points on a circle, and a score is `height` times the cosine of the angle between
/// them. So every row has one length, which a norm leaves alone.
struct Scores {
  double height = 0;
  enum Keys { kInOrder, kScrambled, kAlike, kOneOnTop } keys = kInOrder;
  bool is_level = false;        ///< The points lie so close together that all scores are near the height.
  bool are_rows_apart = false;  ///< Every other head is negated, and every other latent much shorter.
  bool do_keys_differ =
      false;       ///< Each head turns its queries and its keys together, which changes no score.
  size_t top = 0;  ///< For kOneOnTop.

  /// One key's score is `gap` above all the others'.
  static Scores one_on_top(size_t key, double gap) {
    return {.height = gap / 2, .keys = kOneOnTop, .top = key};
  }
};

/// Makes cases with the shape, settings and tensors of a given one. Unless a probe changes them, the options
/// are neutral, and all items and key heads are alike. The magnitudes are arbitrary.
class ProbeCases {
 public:
  ProbeCases(const Case& like, Dtype dtype);

  const Shape& shape() const { return shape_; }
  const Spec& spec() const { return spec_; }
  const Features& features() const { return features_; }
  const std::vector<size_t>& tensors() const { return tensors_; }

  /// Random inputs, and weights of zero.
  Case inputs_only() const;
  /// Random inputs and weights, with scores of about 1.
  Case dense() const;
  /// One tensor at random, around its neutral value. With `are_alike` unset, items and key heads differ.
  Matrix random(size_t index, bool are_alike = true) const;

  /// Output column j shows column j of the heads, times this.
  static constexpr double kHeadsGain = 16;
  /// A Wo that does so; with a `shift`, for column j + shift.
  Matrix showing_heads(size_t shift = 0) const;
  /// Every input row is the same, so any weights that sum to 1 give the same heads. `entry(col)` gives the
  /// row. Column j of V is column j + shift of the row, times a factor of its own if `is_graded`.
  Case alike_rows(const std::function<double(size_t)>& entry, bool is_graded, size_t shift = 0) const;
  /// +1 and -1 in pairs, which a norm leaves nearly as they are.
  static double balanced_sign(size_t col);

  /// How many runs of keys one case can show the weights of. It may be 0.
  size_t slots() const;
  /// Run i is the keys from cuts[i] up to cuts[i + 1]. In each head it has a value of its own, so that output
  /// column head * slots() + i, less the residual, is its weight times `weight_gain()`.
  Case showing_weights(const Scores& scores, std::span<const size_t> cuts) const;
  double weight_gain() const;
  /// The input column that marks run i.
  size_t marker(size_t run) const { return (features_.norms_inputs() ? 6 : 2) + run; }

 private:
  Case blank() const;
  Matrix blank(size_t index) const;
  /// Of the inputs' norm, on a row of `showing_weights`.
  double norm_gain(size_t width) const;
  void steer(Case& c, const Scores& scores, double arc) const;

  Shape shape_;
  Spec spec_;
  Features features_;
  std::vector<size_t> tensors_, items_;
  Dtype dtype_;
};

/// Of a member of Case in kTensors.
size_t index_of(Matrix Case::* tensor);

}  // namespace resampler
