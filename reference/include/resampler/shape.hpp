#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>

namespace resampler {

using std::size_t;

inline constexpr size_t kMaxWidth = 16'384;
inline constexpr size_t kMaxLatents = 8'192;
inline constexpr size_t kMaxFeats = 1'048'576;
inline constexpr size_t kMaxBatch = 65'536;

/// What one axis of a tensor counts.
enum class Extent { kOne, kLatents, kFeats, kWidth, kFeatsWidth, kInner, kKeyInner, kHeadWidth };

/// The sizes of a case. Latents and feats are counted for one item of a batch.
struct Shape {
  size_t latents = 1;
  size_t feats = 0;
  size_t width = 1;  ///< d
  size_t heads = 1;
  size_t head_width = 1;
  size_t group = 1;        ///< How many heads share one head of keys and values.
  size_t other_width = 0;  ///< Of the feats, if it is not d.
  size_t batch = 0;        ///< 0 if there is no leading axis.
  bool latents_in_keys = true;

  size_t inner() const { return heads * head_width; }
  size_t key_heads() const { return heads / group; }
  size_t key_head(size_t head) const { return head / group; }
  size_t key_inner() const { return key_heads() * head_width; }
  size_t feats_width() const { return other_width > 0 ? other_width : width; }
  size_t keys() const { return feats + (latents_in_keys ? latents : 0); }
  size_t items() const { return std::max<size_t>(batch, 1); }
  /// Of the output, whose items lie one under the other.
  size_t rows() const { return items() * latents; }
  /// How many numbers the inputs and the four weights hold.
  size_t numbers() const {
    return (rows() + 2 * inner()) * width + (items() * feats + 2 * key_inner()) * feats_width();
  }
  size_t operator[](Extent extent) const;
  bool operator==(const Shape&) const = default;
};

std::string describe(const Shape& shape);

}  // namespace resampler
