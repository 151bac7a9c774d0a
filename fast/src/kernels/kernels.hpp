#pragma once

#include <algorithm>

#include "resampler/product.hpp"

// The SIMD building blocks. Inputs are only ever broadcast, straight from where the caller keeps them.
// Intermediates are kept transposed, one query to a lane, so each product's result is the next one's operand,
// the softmax needs no reduction across lanes, and no result depends on how queries are shared among threads.
namespace resampler::kernels {

/// The most doubles in a vector on any target. Kernels read and write whole vectors.
inline constexpr size_t kMaxLanes = 8;
/// Products are summed in blocks of at most this many terms.
inline constexpr size_t kDepthBlock = 128;

constexpr size_t ceil_div(size_t n, size_t divisor) { return (n + divisor - 1) / divisor; }
constexpr size_t round_up(size_t n, size_t multiple) { return ceil_div(n, multiple) * multiple; }
/// The size that cuts n into nearly equal parts of at most `most`, in multiples of `grain` where it can.
constexpr size_t even_part(size_t n, size_t most, size_t grain) {
  return n <= most ? n : std::min(most, round_up(ceil_div(n, ceil_div(n, most)), grain));
}

/// Row-major scratch with room for a spare vector after each row. With `lo` it holds double-doubles.
struct Panel {
  double* hi = nullptr;
  double* lo = nullptr;
  size_t stride = 0;

  Panel at(size_t row, size_t col) const {
    const size_t offset = row * stride + col;
    return {hi + offset, lo != nullptr ? lo + offset : nullptr, stride};
  }
  /// The same numbers rounded to double.
  Panel rounded() const { return {hi, nullptr, stride}; }
  Operand as_operand(size_t rows, size_t depth) const { return {hi, rows, depth, stride, 1}; }
};

enum class Write { kReplace, kAdd };

/// c = a b, or c += a b, over `cols` columns; in double-double if c is.
void multiply(const Operand& a, const Panel& b, const Panel& c, size_t cols, Write write = Write::kReplace);

/// c = a b in float32. The place of each double holds two floats: neighbours in b and c, and twins in a.
void multiply_floats(const Operand& a, const Panel& b, const Panel& c, size_t cols);

/// The running softmax of each column: rows of a Panel.
enum SoftmaxRow : size_t { kTop, kTotal, kFactor, kSoftmaxRows };

/// factor / sqrt(root_of). One of the two is 1.
struct Scale {
  double root_of = 1, factor = 1;

  double value() const { return factor / std::sqrt(root_of); }
};

/// Turns a block of raw scores (keys x cols) into weights exp((score - top) scale), and adds
/// them to the totals. Leaves in kFactor what earlier sums must be multiplied by. A score that is not finite
/// makes its column's total NaN.
void fold_scores(const Panel& scores, size_t keys, size_t cols, Scale scale, const Panel& softmax,
                 Write write);

/// Sets kFactor to 1 / kTotal.
void invert_totals(const Panel& softmax, size_t cols);

/// to(row, col) = from(row, col) * kFactor(col).
void apply_factor(const Panel& from, const Panel& to, size_t rows, size_t cols, const Panel& softmax);

/// It does nothing if it has no weight.
struct NormStep {
  MatrixView weight, bias;
  double eps = 0;
  bool centres = false;
};

/// How far a norm can amplify errors, as the largest figures of any column.
struct Spread {
  double gain = 0;    ///< 1 / sqrt(variance + eps); infinite unless it is within 2^250 of 1.
  double offset = 0;  ///< The mean's size times that.

  void include(const Spread& other) { *this = {std::max(gain, other.gain), std::max(offset, other.offset)}; }
};

/// Norms each column, in place, over as many rows as the weight has entries. An overflow gives NaN. Each
/// column's gain is written to `gains`, if that is given.
Spread normalise(const Panel& x, size_t cols, const NormStep& norm, double* gains = nullptr);

/// Multiplies each column by the norm's weight and then, if the norm centres, takes off its mean. A product
/// with the result is one with a normed row, but for the gain and the bias. In double-double.
void weigh_and_centre(const Panel& x, size_t cols, const NormStep& norm);

/// x(row, col) = (x(row, col) + shifts(0, col)) * gains(row, col), in double-double but for the gains.
void shift_and_scale(const Panel& x, size_t rows, size_t cols, const Panel& shifts, const Panel& gains);

/// x(row, col) += bias[row].
void add_bias(const Panel& x, size_t cols, std::span<const double> bias);

/// to += from.
void add_into(const Panel& from, const Panel& to, size_t rows, size_t cols);

/// sums[row] = the sum of the squares in that row of `a`.
void sum_squares(const Operand& a, double* sums);

}  // namespace resampler::kernels
