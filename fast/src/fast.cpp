#include "resampler/fast.hpp"

#include <cmath>
#include <tuple>

#include "pass.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace {

/// a b where a has many rows: they go by in blocks, and b is copied, but nothing is transposed.
Matrix tall_product(const kernels::Operand& a, MatrixView b, size_t threads) {
  const size_t block = std::min<size_t>(kernels::ceil_div(a.rows, threads), 240);
  kernels::Panel padded_b;
  std::vector<kernels::Panel> blocks(threads);
  const Scratch scratch([&](Scratch& s) {
    padded_b = s.take(b.rows(), b.cols());
    for (kernels::Panel& panel : blocks) panel = s.take(block, b.cols());
  });
  for (size_t k = 0; k < b.rows(); ++k) std::ranges::copy(b.row(k), padded_b.at(k, 0).hi);
  Matrix product(a.rows, b.cols());
  parallel_for(kernels::ceil_div(a.rows, block), threads, [&](size_t index, size_t worker) {
    const auto rows = a.take_rows(index * block, std::min(block, a.rows - index * block));
    kernels::multiply(rows, padded_b, blocks[worker], b.cols());
    for (size_t i = 0; i < rows.rows; ++i) {
      std::copy_n(blocks[worker].at(i, 0).hi, b.cols(), &product(index * block + i, 0));
    }
  });
  return product;
}

/// a b, if b is large and nearly all zeros, as an identity or a generated weight is.
std::optional<Matrix> sparse_product(const kernels::Operand& a, MatrixView b) {
  // Arbitrary: about the tile's steps in the time of one scalar step, and the rows that pay for looking.
  constexpr size_t kTileSteps = 48;
  constexpr size_t kFewestRows = 32;
  if (a.rows < kFewestRows || b.cells().size() < kTileSteps * kTileSteps) return std::nullopt;
  std::vector<std::tuple<size_t, size_t, double>> terms;
  for (size_t k = 0; k < b.rows(); ++k) {
    for (size_t col = 0; col < b.cols(); ++col) {
      if (b(k, col) != 0) terms.emplace_back(k, col, b(k, col));
    }
    if (terms.size() * kTileSteps > b.cells().size()) return std::nullopt;
  }
  Matrix product(a.rows, b.cols());
  for (size_t row = 0; row < a.rows; ++row) {
    const std::span<const double> own(a.data + row * a.row_step, a.depth);
    if (!std::ranges::all_of(own, [](double x) { return std::isfinite(x); })) return std::nullopt;
    for (const auto& [k, col, factor] : terms) product(row, col) += own[k] * factor;
  }
  return product;
}

}  // namespace

Matrix fast_forward(const Problem& problem, const FastOptions& options) {
  const Shape& shape = problem.shape();
  Matrix output(shape.rows(), shape.width);
  const auto run = [&](const Problem& item, size_t index) {
    const PassPlan plan(item, shape.latents, Arithmetic::kPlain, options);
    const Pass pass(item, index_range(0, shape.latents), plan);
    const kernels::Panel attention = pass.transposed_output();
    bool finite = true;
    for (size_t row = 0; row < shape.latents; ++row) {
      const auto sums = output.row(index * shape.latents + row);
      if (item->spec.residual) std::ranges::copy(item->latents.row(row), sums.begin());
      for (size_t col = 0; col < shape.width; ++col)
        finite &= std::isfinite(sums[col] += *attention.at(col, row).hi);
    }
    if (finite) return;
    item.require_finite();
    throw InputError("double arithmetic overflows on this case; the proven and reference engines do not");
  };
  for_each_item(problem, work_of_an_item(shape), std::ref(run));
  return output;
}

Matrix matrix_product(MatrixView a, MatrixView b) { return partial_product(a, b, 0, b.rows()); }

Matrix partial_product(MatrixView whole_a, MatrixView whole_b, size_t first, size_t end) {
  if (whole_a.cols() != whole_b.rows() || first > end || end > whole_b.rows())
    throw InputError("matrix_product: the shapes do not agree");
  const MatrixView b = whole_b.some_rows(first, end - first);
  if (whole_a.rows() == 0 || b.cells().empty()) return {whole_a.rows(), b.cols()};
  const auto a = kernels::Operand::of(whole_a).take_depth(first, b.rows());
  if (auto product = sparse_product(a, b)) return std::move(*product);
  const size_t threads = threads_for(real(a.rows * b.cells().size()));
  constexpr size_t kCopiesInATransposition = 4;  // Arbitrary: what transposing costs, beside copying.
  if (a.rows >= b.cols() || kCopiesInATransposition * a.rows >= b.rows()) return tall_product(a, b, threads);
  kernels::Panel a_transposed;
  kernels::Panel result;
  const Scratch scratch([&](Scratch& s) {
    a_transposed = s.take(a.depth, a.rows);
    result = s.take(b.cols(), a.rows);
  });
  transpose_into(a, a_transposed);
  project(b, a_transposed, result, a.rows, threads);
  return tabulate(a.rows, b.cols(), [&](size_t row, size_t col) { return *result.at(col, row).hi; });
}

}  // namespace resampler
