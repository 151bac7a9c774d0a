#include "resampler/fast.hpp"

#include <cmath>

#include "pass.hpp"
#include "resampler/execution.hpp"

namespace resampler {

Matrix fast_forward(const Problem& problem, const FastOptions& options) {
  const Plan plan(problem, problem->latents.rows(), Arithmetic::kPlain, options);
  const Pass pass(problem, problem->latents, plan);
  const kernels::Panel attention = pass.transposed_output();
  bool finite = true;
  Matrix output = tabulate(plan.queries, plan.shape.width, [&](size_t row, size_t col) {
    const double sum = problem->latents(row, col) + *attention.at(col, row).hi;
    finite &= std::isfinite(sum);
    return sum;
  });
  if (finite) return output;
  problem.require_finite();
  throw InputError("double arithmetic overflows on this case; the proven and reference engines do not");
}

Matrix matrix_product(MatrixView a, MatrixView b) {
  if (a.cols() != b.rows()) throw InputError("matrix_product: the shapes do not agree");
  if (a.cells().empty() || b.cells().empty()) return {a.rows(), b.cols()};
  kernels::Panel a_transposed;
  kernels::Panel result;
  const Scratch scratch([&](Scratch& s) {
    a_transposed = s.take(a.cols(), a.rows());
    result = s.take(b.cols(), a.rows());
  });
  transpose_into(kernels::Operand::of(a), a_transposed);
  project(b, a_transposed, result, a.rows(), threads_for(static_cast<double>(a.rows() * b.cells().size())));
  return tabulate(a.rows(), b.cols(), [&](size_t row, size_t col) { return *result.at(col, row).hi; });
}

}  // namespace resampler
