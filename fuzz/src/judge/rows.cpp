#include "judge/rows.hpp"

#include <numeric>

#include "judge/norm_noise.hpp"
#include "resampler/fast.hpp"

namespace resampler {
namespace {

Matrix sigma_or_zeros(const Noisy& rows) {
  return rows.is_exact() ? Matrix(rows.value.rows(), rows.value.cols()) : rows.sigma;
}

Matrix terms_of_values(const Matrix& context, const Problem& item) {
  const std::vector<size_t> keys = item.visible_keys();
  Matrix moments(2, context.cols());
  const double share = 1 / real(keys.size());
  for (const size_t key : keys) {
    for (size_t col = 0; col < moments.cols(); ++col) {
      moments(0, col) += share * context(key, col);
      moments(1, col) += share * context(key, col) * context(key, col);
    }
  }
  for (double& mean : moments.row(0)) mean *= mean;
  Matrix terms(2, item->wv.cols());
  for (size_t k = 0; k < moments.cols(); ++k) {
    const auto weights = item->wv.row(k);
    for (size_t i = 0; i < 2; ++i) {
      const double moment = moments(i, k);
      for (size_t col = 0; col < weights.size(); ++col) terms(i, col) += moment * square(weights[col]);
    }
  }
  return terms;
}

}  // namespace

void RowAlgebra::note_size(MatrixView matrix, double factor) {
  if (!noisy_) return;
  const double most = largest_size(matrix.cells());
  const std::scoped_lock lock(noting_);
  largest = std::max(largest, most * factor);
}

void RowAlgebra::store(Stage stage, Matrix& matrix) const {
  if ((wiring_.stored_stages & stage) != 0) wiring_.store(matrix.cells());
}

Noisy RowAlgebra::input(MatrixView tensor) const {
  return {copy_of(tensor), noisy_ ? noise_.conversion_error(tensor) : Matrix()};
}

Noisy RowAlgebra::stack(const Noisy& top, const Noisy& bottom) {
  return {
      stacked(top.value, bottom.value),
      top.is_exact() && bottom.is_exact() ? Matrix() : stacked(sigma_or_zeros(top), sigma_or_zeros(bottom)),
      std::max(top.shrinkage, bottom.shrinkage)};
}

void RowAlgebra::add(Noisy& rows, MatrixView tensor, const Noise& type) {
  if (!is_given(tensor)) return;
  const Matrix conversion = noisy_ ? type.conversion_error(tensor) : Matrix();
  if (noisy_ && rows.is_exact()) rows.sigma = sigma_or_zeros(rows);
  note_size(rows.value);
  for (size_t i = 0; i < rows.value.rows(); ++i) {
    const size_t own = i % tensor.rows();
    for (size_t j = 0; j < tensor.cols(); ++j) {
      const double addend = tensor(own, j);
      const double sum = rows.value(i, j) += addend;
      if (!noisy_ || addend == 0) continue;
      // The sum is stored. Or the addend goes through the next product by itself, and is stored after that.
      const double converted = is_given(conversion) ? conversion(own, j) : 0;
      double& sigma = rows.sigma(i, j);
      sigma =
          std::sqrt(sigma * sigma + converted * converted +
                    type.unit * type.unit * std::max(sum * sum, addend * addend) + type.floor * type.floor);
    }
  }
  note_size(rows.value);
}

Noisy RowAlgebra::plus(Noisy rows, MatrixView tensor) {
  add(rows, tensor, noise_);
  if (is_given(tensor)) store(kInputs, rows.value);
  return rows;
}

Noisy RowAlgebra::norm(Noisy rows, MatrixView weight, MatrixView bias) {
  const size_t size = weight.cols();
  const size_t divisor = wiring_.is_variance_unbiased && size > 1 ? size - 1 : size;
  const double eps = item_->spec.eps;
  const bool rounds_steps = (wiring_.stored_stages & kNormSteps) != 0;
  const auto step = [&](double x) {
    if (rounds_steps) wiring_.store({&x, 1});
    return x;
  };
  note_size(rows.value);
  // The squares are summed in float32 or wider, which in float16 has room for them.
  if (noise_.dtype != Dtype::kFloat16 && noisy_)
    note_size(rows.value, real(size) * largest_size(rows.value.cells()));
  if (noisy_ && rows.is_exact()) rows.sigma = sigma_or_zeros(rows);
  const NormNoise norm_noise(noise_, weight, bias, item_->spec);
  for (size_t first = 0; first < rows.value.cells().size(); first += size) {
    const auto run = rows.value.cells().subspan(first, size);
    const double mean =
        item_->spec.norm == Norm::kLayer ? step(std::reduce(run.begin(), run.end()) / real(size)) : 0;
    for (double& x : run) x -= mean;
    const double variance = std::transform_reduce(run.begin(), run.end(), run.begin(), 0.0) / real(divisor);
    const double gain =
        step(1 / (wiring_.is_eps_outside_root ? std::sqrt(variance) + eps : std::sqrt(variance + eps)));
    for (double& x : run) x *= gain;
    if (noisy_) norm_noise.carry(run, mean, gain, rows.sigma.cells().subspan(first, size));
    for (size_t c = 0; c < size; ++c) run[c] = run[c] * weight(0, c) + (is_given(bias) ? bias(0, c) : 0);
  }
  rows.shrinkage = noisy_ ? norm_noise.shrinkage() : 0;
  store(kInputs, rows.value);
  note_size(rows.value);
  return rows;
}

Noisy RowAlgebra::project(const Noisy& rows, MatrixView weight, MatrixView bias, MatrixView start) const {
  if (!noisy_) return {matrix_product(rows.value, weight)};
  const auto both = [&](size_t i, size_t j) {
    return std::abs(bias(0, j)) + (is_given(start) ? std::abs(start(i, j)) : 0);
  };
  return noise_.product(rows, {Operand::of(weight).transposed()},
                        is_given(bias) ? tabulate(rows.value.rows(), weight.cols(), both) : copy_of(start));
}

Noisy RowAlgebra::linear(Site site, const Noisy& rows, MatrixView weight, MatrixView bias) {
  if (site == Site::kValues && noisy_) value_terms = terms_of_values(rows.value, item_);
  Noisy product = site == Site::kValues && wiring_.positions_reach_values
                      ? project(plus(rows, item_.key_positions()), weight, bias)
                      : project(rows, weight, bias);
  add(product, bias, noise_);
  if (is_given(site == Site::kQueries ? item_->q_norm_weight : item_->k_norm_weight))
    store(kNormSteps, product.value);
  return product;
}

}  // namespace resampler
