// The block as a value. A Spec holds its choices, Arguments its numbers, and kTensors describes each tensor,
// so that readers, writers, validation, generation and shrinking are loops over one table. formula.hpp gives
// them their meaning.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "resampler/matrix.hpp"
#include "resampler/shape.hpp"

namespace resampler {

enum class Norm { kLayer, kRms };

inline constexpr double kDefaultEps = 1e-5;

/// The length of each leading axis, or 0 for none. A tensor's items lie one under the other, and a tensor
/// with one item serves them all. Only feats can make a batch.
struct Batch {
  size_t latents = 0, feats = 0, mask = 0;

  bool operator==(const Batch&) const = default;
};

/// The defaults give the plain block.
struct Spec {
  Norm norm = Norm::kLayer;  ///< Like eps, it matters only where a norm's weight is given.
  double eps = kDefaultEps;
  std::optional<double> scale = std::nullopt;  ///< Unset, it is 1 / sqrt(head width).
  bool residual = true;
  bool latents_in_keys = true;
  Batch batch = {};

  bool operator==(const Spec&) const = default;
};

/// The ways in which a block can differ from the plain one, as `--block` lists them.
enum class Feature {
  kBatch,
  kMask,
  kGroupedHeads,
  kBias,
  kLayerNorm,
  kRmsNorm,
  kQkNorm,
  kPositions,
  kScale,
  kNoResidual,
  kFeatsOnly,
  kFeatsWidth
};

inline constexpr std::array<std::string_view, 12> kFeatureNames{
    "batch",   "mask",      "grouped-heads", "bias",        "layer-norm", "rms-norm",
    "qk-norm", "positions", "scale",         "no-residual", "feats-only", "feats-width"};

struct Features {
  unsigned bits = 0;

  bool has(Feature feature) const { return (bits >> std::to_underlying(feature) & 1) != 0; }
  void add(Feature feature, bool is_there = true) {
    bits |= (is_there ? 1U : 0U) << std::to_underlying(feature);
  }
  bool empty() const { return bits == 0; }
  bool norms_inputs() const { return has(Feature::kLayerNorm) || has(Feature::kRmsNorm); }
  bool has_norm() const { return norms_inputs() || has(Feature::kQkNorm); }
  std::vector<std::string_view> names() const;
  bool operator==(const Features&) const = default;
};

/// An optional tensor that is left out has no rows and no columns.
template <class M>
bool is_given(const M& tensor) {
  return tensor.rows() > 0 || tensor.cols() > 0;
}

inline constexpr size_t kRequiredTensors = 6;
inline constexpr size_t kTensorCount = 21;

/// The block's arguments, unchecked. A vector is a matrix of one row, and a mask holds 0 and 1.
template <class M>
struct Arguments {
  M latents, feats, wq, wk, wv, wo;
  size_t num_heads = 1;
  Spec spec = {};
  M mask = {};
  M bq = {}, bk = {}, bv = {}, bo = {};
  M latents_norm_weight = {}, latents_norm_bias = {}, feats_norm_weight = {}, feats_norm_bias = {};
  M q_norm_weight = {}, q_norm_bias = {}, k_norm_weight = {}, k_norm_bias = {};
  M latents_pos = {}, feats_pos = {};

  /// By its place in kTensors.
  M& tensor(size_t index);
  const M& tensor(size_t index) const;
  /// The length of that tensor's leading axis, or 0.
  size_t items_of(size_t index) const;
  /// With the length of its leading axis, or 0.
  void set(size_t index, M value, size_t items);
  bool has(size_t index) const { return index < kRequiredTensors || is_given(tensor(index)); }
  /// The places of the tensors that are given.
  std::vector<size_t> given() const;

  Shape shape() const;
  bool operator==(const Arguments&) const = default;
};

/// Arguments that own their numbers.
using Case = Arguments<Matrix>;

enum class Role { kInput, kWeight, kMask, kAddend, kNormWeight, kNormBias };

template <class M>
struct TensorKind {
  std::string_view name;
  M Arguments<M>::* member;
  Extent rows, cols;
  Role role;
  std::optional<Feature> feature = std::nullopt;  ///< That it belongs to; kLayerNorm stands for kRmsNorm too.
  size_t Batch::* items = nullptr;                ///< If it may have a leading axis.

  bool is_vector() const { return rows == Extent::kOne; }
  /// The value at which it changes the block least.
  double neutral() const { return role == Role::kMask || role == Role::kNormWeight ? 1 : 0; }
};

/// The required ones come first, in the order of the call. A norm's bias follows its weight.
template <class M>
inline constexpr std::array<TensorKind<M>, kTensorCount> kTensorsOf = [] {
  using A = Arguments<M>;
  using enum Extent;
  using enum Role;
  using F = Feature;
  return std::array<TensorKind<M>, kTensorCount>{{
      {"latents", &A::latents, kLatents, kWidth, kInput, {}, &Batch::latents},
      {"feats", &A::feats, kFeats, kFeatsWidth, kInput, {}, &Batch::feats},
      {"Wq", &A::wq, kWidth, kInner, kWeight},
      {"Wk", &A::wk, kFeatsWidth, kKeyInner, kWeight},
      {"Wv", &A::wv, kFeatsWidth, kKeyInner, kWeight},
      {"Wo", &A::wo, kInner, kWidth, kWeight},
      {"mask", &A::mask, kOne, kFeats, kMask, F::kMask, &Batch::mask},
      {"bq", &A::bq, kOne, kInner, kAddend, F::kBias},
      {"bk", &A::bk, kOne, kKeyInner, kAddend, F::kBias},
      {"bv", &A::bv, kOne, kKeyInner, kAddend, F::kBias},
      {"bo", &A::bo, kOne, kWidth, kAddend, F::kBias},
      {"latents_norm_weight", &A::latents_norm_weight, kOne, kWidth, kNormWeight, F::kLayerNorm},
      {"latents_norm_bias", &A::latents_norm_bias, kOne, kWidth, kNormBias, F::kLayerNorm},
      {"feats_norm_weight", &A::feats_norm_weight, kOne, kFeatsWidth, kNormWeight, F::kLayerNorm},
      {"feats_norm_bias", &A::feats_norm_bias, kOne, kFeatsWidth, kNormBias, F::kLayerNorm},
      {"q_norm_weight", &A::q_norm_weight, kOne, kHeadWidth, kNormWeight, F::kQkNorm},
      {"q_norm_bias", &A::q_norm_bias, kOne, kHeadWidth, kNormBias, F::kQkNorm},
      {"k_norm_weight", &A::k_norm_weight, kOne, kHeadWidth, kNormWeight, F::kQkNorm},
      {"k_norm_bias", &A::k_norm_bias, kOne, kHeadWidth, kNormBias, F::kQkNorm},
      {"latents_pos", &A::latents_pos, kLatents, kWidth, kAddend, F::kPositions},
      {"feats_pos", &A::feats_pos, kFeats, kFeatsWidth, kAddend, F::kPositions},
  }};
}();

inline constexpr const auto& kTensors = kTensorsOf<Matrix>;

template <class M>
M& Arguments<M>::tensor(size_t index) {
  return this->*kTensorsOf<M>[index].member;
}

template <class M>
const M& Arguments<M>::tensor(size_t index) const {
  return this->*kTensorsOf<M>[index].member;
}

template <class M>
size_t Arguments<M>::items_of(size_t index) const {
  const size_t items = kTensors[index].items != nullptr ? spec.batch.*kTensors[index].items : 0;
  return items == 1 && spec.batch.feats == 0 ? 0 : items;
}

template <class M>
void Arguments<M>::set(size_t index, M value, size_t items) {
  tensor(index) = std::move(value);
  if (kTensors[index].items != nullptr) spec.batch.*kTensors[index].items = items;
}

template <class M>
std::vector<size_t> Arguments<M>::given() const {
  std::vector<size_t> places;
  for (size_t index = 0; index < kTensorCount; ++index) {
    if (has(index)) places.push_back(index);
  }
  return places;
}

template <class M>
Shape Arguments<M>::shape() const {
  const auto or_one = [](size_t count) { return std::max<size_t>(count, 1); };
  return {latents.rows() / or_one(spec.batch.latents),
          feats.rows() / or_one(spec.batch.feats),
          latents.cols(),
          num_heads,
          wq.cols() / num_heads,
          or_one(wq.cols() / or_one(wk.cols())),
          wk.rows() == latents.cols() ? 0 : wk.rows(),
          spec.batch.feats,
          spec.latents_in_keys};
}

/// The same arguments with `convert` applied to each tensor, the absent ones too.
template <class To, class M, class F>
Arguments<To> converted(const Arguments<M>& from, F convert) {
  Arguments<To> to{{}, {}, {}, {}, {}, {}, from.num_heads, from.spec};
  for (size_t index = 0; index < kTensorCount; ++index) to.tensor(index) = convert(from.tensor(index));
  return to;
}

}  // namespace resampler
