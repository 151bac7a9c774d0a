#include "resampler/problem.hpp"

#include <fmt/format.h>

#include <cmath>

namespace resampler {
namespace {

void require_shape(std::string_view name, MatrixView matrix, size_t rows, size_t cols, std::string_view why) {
  if (matrix.rows() == rows && matrix.cols() == cols) return;
  const bool is_transposed = matrix.rows() == cols && matrix.cols() == rows;
  throw InputError(fmt::format(
      "{}: shape is ({}, {}), expected ({}, {}): {}{}", name, matrix.rows(), matrix.cols(), rows, cols, why,
      is_transposed ? ". It looks saved as (out, in), as torch.nn.Linear keeps it: transpose it" : ""));
}

}  // namespace

std::string describe(const Shape& shape) {
  const auto counted = [](size_t n, std::string_view noun) {
    return fmt::format("{} {}{}", n, noun, n == 1 ? "" : "s");
  };
  return fmt::format("{}, {}, d = {}, {} of width {}", counted(shape.latents, "latent"),
                     counted(shape.feats, "feat"), shape.width, counted(shape.heads, "head"),
                     shape.head_width);
}

void require_within_limits(size_t index, size_t rows, size_t cols) {
  const size_t max_rows = index == 0 ? kMaxLatents : index == 1 ? kMaxFeats : kMaxWidth;
  if (rows > max_rows) {
    throw InputError(fmt::format("{}: more rows than the limit of {}", kMatrixNames.at(index), max_rows));
  }
  if (cols > kMaxWidth) {
    throw InputError(fmt::format("{}: more columns than the limit of {}", kMatrixNames.at(index), kMaxWidth));
  }
}

size_t to_head_count(double value) {
  if (!(value >= 1 && value <= kMaxWidth && value == std::floor(value))) {
    throw InputError(fmt::format("num_heads: {} is not a whole number from 1 to {}", value, kMaxWidth));
  }
  return static_cast<size_t>(value);
}

Problem::Problem(const Case& owned)
    : Problem(Arguments<MatrixView>{owned.latents, owned.feats, owned.wq, owned.wk, owned.wv, owned.wo,
                                    owned.num_heads}) {}

Problem::Problem(const Arguments<MatrixView>& arguments) : arguments_(arguments) {
  const auto matrices = arguments.matrices();
  for (size_t i = 0; i < matrices.size(); ++i) {
    require_within_limits(i, matrices[i]->rows(), matrices[i]->cols());
    if (matrices[i]->cells().empty() && matrices[i] != &arguments.feats) {
      throw InputError(
          fmt::format("{}: is empty; it needs at least one row and one column", kMatrixNames[i]));
    }
  }
  const size_t d = arguments.latents.cols();
  if (arguments.feats.rows() == 0) arguments_.feats = {nullptr, 0, d};
  if (arguments_.feats.cols() != d) {
    throw InputError(
        fmt::format("feats: rows have {} entries, but rows of latents have {}", arguments.feats.cols(), d));
  }
  const MatrixView wq = arguments.wq;
  const size_t inner = wq.rows() != d && wq.cols() == d ? wq.rows() : wq.cols();
  require_shape("Wq", wq, d, inner, "it needs one row for each column of latents");
  require_shape("Wk", arguments.wk, d, inner, "the shape of Wq");
  require_shape("Wv", arguments.wv, d, inner, "the shape of Wq");
  require_shape("Wo", arguments.wo, inner, d, "it maps the columns of Wv back to those of latents");
  if (inner % to_head_count(static_cast<double>(arguments.num_heads)) != 0) {
    throw InputError(
        fmt::format("num_heads: {} does not divide the projection width {}", arguments.num_heads, inner));
  }
}

void Problem::require_finite() const {
  const auto matrices = arguments_.matrices();
  for (size_t m = 0; m < matrices.size(); ++m) {
    const auto cells = matrices[m]->cells();
    const size_t cols = matrices[m]->cols();
    for (size_t i = 0; i < cells.size(); ++i) {
      if (std::isfinite(cells[i])) continue;
      throw InputError(fmt::format("{}[{}][{}]: {} is not a finite number", kMatrixNames[m], i / cols,
                                   i % cols, std::isnan(cells[i]) ? "NaN" : "Infinity"));
    }
  }
}

}  // namespace resampler
