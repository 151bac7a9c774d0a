#include "resampler/proven.hpp"

#include "bound.hpp"
#include "resampler/exact.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace {

/// Where Wv or a column of Wo is all zeros, as in a freshly initialised model, the output is the latent
/// itself. No bound could show that, and latents in a 16-bit type often lie exactly on a boundary.
void settle_untouched_columns(const Problem& problem, PartialAnswer& answer) {
  const bool no_values = std::ranges::all_of(problem->wv.cells(), [](double x) { return x == 0; });
  for (size_t col = 0; col < problem->wo.cols(); ++col) {
    bool untouched = true;
    for (size_t k = 0; k < problem->wo.rows() && untouched; ++k) {
      untouched = no_values || problem->wo(k, col) == 0;
    }
    for (size_t row = 0; row < problem->latents.rows() && untouched; ++row) {
      answer.narrow({row, col}, {problem->latents(row, col)});
    }
  }
}

Enclosure enclose_all(const Problem& problem, Arithmetic arithmetic, const FastOptions& options) {
  const DefaultFloatEnvironment environment;
  return enclose_rows(problem, InputNorms(problem), index_range(0, problem->latents.rows()), arithmetic,
                      options);
}

}  // namespace

Answer proven_answer(const Problem& problem, const FastOptions& options) {
  const DefaultFloatEnvironment environment;
  const InputNorms norms(problem);
  PartialAnswer answer(problem->latents.rows(), problem->latents.cols());
  settle_untouched_columns(problem, answer);
  for (const Arithmetic arithmetic : {Arithmetic::kCareful, Arithmetic::kDoubleDouble}) {
    const std::vector<size_t> rows = answer.open_rows();
    if (!rows.empty()) answer.narrow(rows, enclose_rows(problem, norms, rows, arithmetic, options));
  }
  settle_exactly(problem, answer, matrix_product);
  return answer.finish();
}

Enclosure enclose(const Problem& problem, Precision precision, const FastOptions& options) {
  return enclose_all(
      problem, precision == Precision::kDouble ? Arithmetic::kCareful : Arithmetic::kDoubleDouble, options);
}

Enclosure enclose_fast_forward(const Problem& problem, const FastOptions& options) {
  return enclose_all(problem, Arithmetic::kPlain, options);
}

}  // namespace resampler
