#pragma once

#include <array>
#include <string>
#include <string_view>

#include "resampler/matrix.hpp"

namespace resampler {

inline constexpr size_t kMaxWidth = 16'384;
inline constexpr size_t kMaxLatents = 8'192;
inline constexpr size_t kMaxFeats = 1'048'576;

/// The statement's names for the six matrices, in its order.
inline constexpr std::array<std::string_view, 6> kMatrixNames{"latents", "feats", "Wq", "Wk", "Wv", "Wo"};

struct Shape {
  size_t latents = 1;
  size_t feats = 0;
  size_t width = 1;  ///< d
  size_t heads = 1;
  size_t head_width = 1;

  size_t inner() const { return heads * head_width; }
  size_t keys() const { return feats + latents; }
  /// How many numbers the six matrices hold.
  size_t numbers() const { return (keys() + 4 * inner()) * width; }
  bool operator==(const Shape&) const = default;
};

std::string describe(const Shape& shape);

/// The statement's arguments, unchecked.
template <class M>
struct Arguments {
  M latents, feats, wq, wk, wv, wo;
  size_t num_heads = 1;

  std::array<M*, 6> matrices() { return {&latents, &feats, &wq, &wk, &wv, &wo}; }
  std::array<const M*, 6> matrices() const { return {&latents, &feats, &wq, &wk, &wv, &wo}; }
  Shape shape() const {
    return {latents.rows(), feats.rows(), latents.cols(), num_heads, wq.cols() / num_heads};
  }
  bool operator==(const Arguments&) const = default;
};

/// Arguments that own their numbers.
using Case = Arguments<Matrix>;

/// A view of arguments whose shapes agree and are within the limits. It must not outlive them.
class Problem {
 public:
  /// Both throw InputError.
  explicit Problem(const Arguments<MatrixView>& arguments);
  Problem(const Case& owned);

  const Arguments<MatrixView>* operator->() const { return &arguments_; }
  const Arguments<MatrixView>& operator*() const { return arguments_; }
  Shape shape() const { return arguments_.shape(); }

  /// Throws InputError at the first NaN or infinity. This reads every number, so the double engines call it
  /// only after such a number has shown in their result.
  void require_finite() const;

 private:
  Arguments<MatrixView> arguments_;
};

/// Throws InputError if matrix `index` of kMatrixNames cannot be this large. Readers call it as they go.
void require_within_limits(size_t index, size_t rows, size_t cols);

/// A head count as a file or a Python caller gives it: 2.0 is 2. Throws InputError.
size_t to_head_count(double value);

}  // namespace resampler
