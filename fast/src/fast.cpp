#include "resampler/fast.hpp"

#include <cmath>

#include "pass.hpp"
#include "resampler/execution.hpp"

namespace resampler {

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

}  // namespace resampler
