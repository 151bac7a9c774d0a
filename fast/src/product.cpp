#include "resampler/product.hpp"

#include "resampler/execution.hpp"
#include "scratch.hpp"

namespace resampler {
namespace {

/// Arbitrary: about the kernel's steps in the time of one scalar step.
constexpr size_t kKernelSteps = 48;

/// The same entries, with each row's next to each other if they were so in either direction.
Operand in_memory_order(const Operand& m) { return m.depth_step == 1 ? m : m.transposed(); }

}  // namespace

bool is_sparse(const Operand& b) {
  const Operand m = in_memory_order(b);
  const size_t most = m.rows * m.depth / kKernelSteps;
  size_t count = 0;
  for (size_t row = 0; row < m.rows && count <= most && most >= kKernelSteps; ++row) {
    for (const double x : std::span(m.data + row * m.row_step, m.depth)) count += x != 0 ? 1 : 0;
  }
  return count <= most && most >= kKernelSteps;
}

PackedFactor::PackedFactor(const Operand& b, bool is_sparse) : rows_(b.rows) {
  if (is_sparse) {
    for (size_t k = 0; k < b.depth; ++k) {
      for (size_t row = 0; row < b.rows; ++row) {
        if (b(row, k) != 0) places_.push_back({k, row});
      }
    }
    lines_.resize(kernels::ceil_div(places_.size(), kLine), Line{});
    std::ranges::transform(places_, start(), [&](const Place& at) { return b(at.row, at.k); });
    return;
  }
  static_assert(kLine == kernels::kMaxLanes);
  stride_ = (kernels::ceil_div(b.rows, kLine) | 1) * kLine;  // Odd, as in Scratch.
  lines_.resize(b.depth * stride_ / kLine);
  for (size_t k = 0; k < b.depth; ++k) {
    double* const line = start() + k * stride_;
    if (b.row_step == 1) std::copy_n(b.data + k * b.depth_step, b.rows, line);
    std::fill(line + b.rows, line + stride_, 0.0);
  }
  if (b.row_step != 1) transpose_into(b, {start(), nullptr, stride_});
}

std::vector<double> PackedFactor::counts() const {
  std::vector<double> counts(rows_);
  for (const Place& at : places_) ++counts[at.row];
  for (size_t first = 0; first < entries().size() && stride_ > 0; first += stride_) {
    const double* const line = start() + first;
    for (size_t row = 0; row < rows_; ++row) counts[row] += line[row] != 0 ? 1 : 0;
  }
  return counts;
}

Matrix PackedFactor::times(const Operand& a, size_t first) const {
  if (stride_ == 0 || a.depth == 0) {
    Matrix product(a.rows, rows_);
    const auto index_at = [&](size_t k) {
      return static_cast<size_t>(std::ranges::lower_bound(places_, k, {}, &Place::k) - places_.begin());
    };
    const size_t begin = index_at(first);
    const size_t end = index_at(first + a.depth);
    for (size_t row = 0; row < a.rows; ++row) {
      for (size_t i = begin; i < end; ++i)
        product(row, places_[i].row) += a(row, places_[i].k - first) * start()[i];
    }
    return product;
  }
  Matrix product =
      Matrix::unset(a.rows, kernels::round_up(rows_, kLine));  // The kernel writes whole vectors.
  kernels::multiply(a, {start() + first * stride_, nullptr, stride_},
                    {product.cells().data(), nullptr, product.cols()}, rows_);
  if (product.cols() > rows_) return column_range(product, 0, rows_);
  return product;
}

void for_each_part(size_t rows, const Operand& b, bool is_sparse, double passes,
                   const std::function<void(const ProductPart&)>& use) {
  using namespace kernels;
  if (rows == 0 || b.rows == 0) return;
  // Arbitrary: several tiles fit the second-level cache, and each pays for reading the packed factor.
  constexpr size_t kMostCols = 192;
  constexpr size_t kEntriesInATile = 12'000;
  constexpr size_t kRowsToPayForAFactor = 96;
  constexpr size_t kCostOfAnEntry = 8;
  const size_t threads =
      threads_for(passes * real(rows * b.rows) * real(kCostOfAnEntry + (is_sparse ? 0 : b.depth)));
  const size_t blocks = is_sparse ? 1 : ceil_div(b.rows, kMostCols);
  // Threads divide the columns, unless there are too few.
  const size_t spans = blocks >= threads ? 1 : ceil_div(threads, blocks);
  const size_t cols = round_up(ceil_div(b.rows, spans > 1 ? blocks : round_up(blocks, threads)), kMaxLanes);
  const size_t span = ceil_div(rows, spans);
  const size_t most_rows =
      is_sparse ? kEntriesInATile / cols + 1 : std::max(kRowsToPayForAFactor, kEntriesInATile / cols / 6 * 6);
  const auto run = [&](size_t index, size_t /*worker*/) {
    const size_t col = index / spans * cols;
    const size_t row = index % spans * span;
    use({col, std::min(cols, b.rows - col), row, std::min(rows, row + span), even_part(span, most_rows, 6),
         is_sparse});
  };
  parallel_for(ceil_div(b.rows, cols) * spans, threads, std::ref(run));
}

Matrix dot_products(const Operand& a, const Operand& b) {
  constexpr size_t kFewestRowsToLookForZeros = 32;  // Arbitrary.
  const bool sparse = a.rows >= kFewestRowsToLookForZeros && is_sparse(b);
  // The factors can change places, which costs transposing a and the result, and spares packing b.
  constexpr size_t kCopiesInATransposition = 4;  // Arbitrary.
  const bool swaps =
      !sparse && a.rows < b.rows && a.rows * (b.row_step == 1 ? kCopiesInATransposition : 1) < b.depth;
  const Operand& streamed = swaps ? b : a;
  const Operand& packed = swaps ? a : b;
  Matrix product = Matrix::unset(a.rows, b.rows);
  const auto multiply_part = [&](const ProductPart& part) {
    const PackedFactor factor = part.pack(packed);
    part.for_each_tile([&](size_t first, size_t count) {
      checkpoint();
      const Matrix tile = factor.times(streamed.take_rows(first, count));
      if (!swaps) return paste(tile, product, first, part.first_col);
      transpose_into(Operand::of(tile), {&product(part.first_col, first), nullptr, product.cols()});
    });
  };
  for_each_part(streamed.rows, packed, sparse, 1, std::ref(multiply_part));
  return product;
}

Matrix matrix_product(MatrixView a, MatrixView b) {
  if (a.cols() != b.rows()) throw InputError("matrix_product: the shapes do not agree");
  return dot_products(Operand::of(a), Operand::of(b).transposed());
}

}  // namespace resampler
