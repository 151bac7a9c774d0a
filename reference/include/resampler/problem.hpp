#pragma once

#include <functional>

#include "resampler/arguments.hpp"

namespace resampler {

/// A view of arguments whose shapes agree and are within the limits. It must not outlive them.
class Problem {
 public:
  /// Both throw InputError.
  explicit Problem(const Arguments<MatrixView>& arguments);
  Problem(const Case& owned);

  const Arguments<MatrixView>* operator->() const { return &arguments_; }
  const Arguments<MatrixView>& operator*() const { return arguments_; }
  const Shape& shape() const { return shape_; }
  Features features() const;
  Case copy() const;

  /// One item of a batch, without the axis. With no batch, item 0 is the problem itself.
  Problem item(size_t index) const;

  // These are for one item. Keys are rows of [feats; latents].
  bool is_visible(size_t key) const {
    return key >= shape_.feats || !is_given(arguments_.mask) || arguments_.mask(0, key) != 0;
  }
  std::vector<size_t> visible_keys() const;
  /// [feats_pos; latents_pos] for the keys, with zeros for one that is left out; absent if both are.
  Matrix key_positions() const;

  /// Throws InputError at the first NaN or infinity. This reads every number, so the double engines call it
  /// only after such a number has shown in their result.
  void require_finite() const;

 private:
  Arguments<MatrixView> arguments_;
  Shape shape_;
};

/// Calls `use(item, index)` for each item, side by side where that pays, and names the item in an error.
/// `work` is one item's, in multiply-adds.
void for_each_item(const Problem& problem, double work,
                   const std::function<void(const Problem&, size_t)>& use);

/// How an array is held as a matrix: `items` parts, or one if that is 0, of rows x cols each.
struct Layout {
  size_t items = 0, rows = 0, cols = 0;

  size_t all_rows() const { return std::max<size_t>(items, 1) * rows; }
};

/// For an array of this shape as tensor `index` of kTensors; without an index, as an output. Throws
/// InputError for a wrong number of axes, or a size past the limits. Readers call it as they go.
Layout layout_of(std::span<const size_t> shape, std::optional<size_t> index);

/// The shape of the array that a given tensor stands for.
std::vector<size_t> array_shape(const Case& arguments, size_t index);

/// "(2, 3)".
std::string shape_text(std::span<const size_t> shape);
/// Of a matrix that holds this many items.
std::string shape_text(MatrixView stack, size_t items);

/// A head count as a file or a Python caller gives it: 2.0 is 2. Throws InputError.
size_t to_head_count(double value);

/// A matrix, or a batch of them one under the other.
struct Stack {
  Matrix values;
  size_t items = 0;  ///< The length of its leading axis, or 0.
};

}  // namespace resampler
