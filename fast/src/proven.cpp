#include "resampler/proven.hpp"

#include "bound.hpp"
#include "resampler/exact.hpp"
#include "resampler/execution.hpp"
#include "resampler/reference.hpp"

namespace resampler {
namespace {

/// Derived: a closer look at this many columns costs half of what a row does in double-double.
constexpr size_t kMostColumnsForARow = 4;

/// Where the values or a column of Wo are all zeros, as in a freshly initialised model, attention adds
/// nothing. No bound could show that, and latents in a 16-bit type often lie exactly on a boundary.
void settle_untouched_columns(const Problem& item, PartialAnswer& answer) {
  const bool no_values = is_zero(item->wv) && is_zero(item->bv);
  for (size_t col = 0; col < item->wo.cols(); ++col) {
    bool untouched = true;
    for (size_t k = 0; k < item->wo.rows() && untouched; ++k) {
      untouched = no_values || item->wo(k, col) == 0;
    }
    for (size_t row = 0; row < item->latents.rows() && untouched; ++row) {
      answer.narrow({row, col}, exact_sum(item->spec.residual ? item->latents(row, col) : 0,
                                          is_given(item->bo) ? item->bo(0, col) : 0));
    }
  }
}

/// The intervals that one item's pass gives. `first_row` is where the item's rows start in the output.
using Reading = std::function<Enclosure(const BoundedPass&, size_t first_row)>;

Enclosure enclose_all(const Problem& problem, Arithmetic arithmetic, const FastOptions& options,
                      const Reading& read) {
  const DefaultFloatEnvironment environment;
  const WeightNorms norms(problem);
  const Shape& shape = problem.shape();
  const std::vector<size_t> rows = index_range(0, shape.latents);
  return enclose_by_item(problem, work_of_an_item(shape), [&](const Problem& item, size_t index) {
    return read(BoundedPass(item, norms, rows, arithmetic, options), index * shape.latents);
  });
}

/// `part(i, j)` is the interval of entry (rows[i], cols[j]).
template <class Part>
void narrow(PartialAnswer& answer, std::span<const size_t> rows, std::span<const size_t> cols,
            const Part& part) {
  for (size_t i = 0; i < rows.size(); ++i) {
    for (size_t j = 0; j < cols.size(); ++j) answer.narrow({rows[i], cols[j]}, part(i, j));
  }
}

void narrow_in_double(const Problem& item, const WeightNorms& norms, const FastOptions& options,
                      PartialAnswer& answer) {
  const std::vector<size_t> rows = answer.open_rows();
  if (rows.empty()) return;
  const BoundedPass pass(item, norms, rows, Arithmetic::kCareful, options);
  narrow(answer, rows, index_range(0, item.shape().width), pass);
  if (pass.is_stretch_worthwhile(answer.open_columns().size()))
    answer.narrow(rows, pass.intervals_by_stretch());
  const std::vector<size_t> cols = answer.open_columns();
  if (cols.empty() || cols.size() > kMostColumnsForARow * answer.open_rows().size()) return;
  constexpr size_t kMostEntriesToKeepGains = 100;  // Arbitrary: each costs a scalar pass over the keys.
  const bool has_gains = is_given(item->k_norm_weight);
  const bool keeps_every_key = has_gains && cols.size() <= kMostEntriesToKeepGains;
  Reaches reaches = pass.reaches(cols, keeps_every_key);
  narrow(answer, rows, cols, pass.closer_look(reaches));

  const std::vector<size_t> rows_left = answer.open_rows();
  const std::vector<size_t> cols_left = answer.open_columns();
  const size_t entries = rows_left.size() * cols_left.size();
  if (!has_gains || entries == 0 || entries > kMostEntriesToKeepGains) return;
  if (!keeps_every_key) reaches = pass.reaches(cols_left, true);
  narrow(answer, rows_left, cols_left, pass.with_kept_gains(rows_left, cols_left, reaches));
}

void narrow_in_double_double(const Problem& item, const WeightNorms& norms, const FastOptions& options,
                             PartialAnswer& answer) {
  const std::vector<size_t> rows = answer.open_rows();
  if (rows.empty()) return;
  constexpr size_t kCostOfALoneColumn = 16;  // Arbitrary: beside that of one among all of Wo's.
  const std::vector<size_t> cols = answer.open_columns();
  const bool are_few = kCostOfALoneColumn * cols.size() <= item.shape().width;
  const BoundedPass pass(item, norms, rows, Arithmetic::kDoubleDouble, options,
                         {are_few ? std::span(cols) : std::span<const size_t>()});
  narrow(answer, rows, cols, [&](size_t query, size_t i) { return pass(query, cols[i]); });
}

Answer prove_item(const Problem& item, const WeightNorms& norms, const FastOptions& options) {
  PartialAnswer answer(item.shape().latents, item.shape().width);
  settle_untouched_columns(item, answer);
  if (answer.open_rows().size() < item.shape().latents)
    item.require_finite();  // No pass will read those rows.
  narrow_in_double(item, norms, options, answer);
  narrow_in_double_double(item, norms, options, answer);
  settle_exactly(item, answer, matrix_product);
  if (!answer.open_rows().empty()) settle_by_reference(item, answer);
  return answer.finish();
}

}  // namespace

Answer proven_answer(const Problem& problem, const FastOptions& options) {
  const DefaultFloatEnvironment environment;
  const WeightNorms norms(problem);
  return answer_by_item(problem, work_of_an_item(problem.shape()),
                        [&](const Problem& item) { return prove_item(item, norms, options); });
}

Enclosure enclose(const Problem& problem, Precision precision, const FastOptions& options) {
  const Arithmetic arithmetic =
      precision == Precision::kDoubleDouble ? Arithmetic::kDoubleDouble : Arithmetic::kCareful;
  return enclose_all(problem, arithmetic, options, [&](const BoundedPass& pass, size_t /*first_row*/) {
    const Shape& shape = problem.shape();
    if (precision == Precision::kDoubleByStretch) return pass.intervals_by_stretch();
    const std::vector<size_t> cols = index_range(0, shape.width);
    if (precision == Precision::kKeptGains && is_given(problem->k_norm_weight))
      return pass.with_kept_gains(index_range(0, shape.latents), cols, pass.reaches(cols, true));
    return precision == Precision::kDoubleByEntry ? pass.closer_look(pass.reaches(cols)) : pass.intervals();
  });
}

Enclosure enclose_sharply(const Problem& problem,
                          const std::function<bool(Entry, const Interval&)>& is_sharp) {
  return enclose_all(problem, Arithmetic::kCareful, {}, [&](const BoundedPass& pass, size_t first_row) {
    Enclosure item = pass.intervals();
    const std::vector<size_t> rows = index_range(0, item.rows());
    std::vector<size_t> cols = index_range(0, item.cols());
    std::erase_if(cols, [&](size_t col) {
      return std::ranges::all_of(
          rows, [&](size_t row) { return is_sharp({first_row + row, col}, item(row, col)); });
    });
    if (cols.empty() || cols.size() > kMostColumnsForARow * rows.size()) return item;
    const Enclosure closer = pass.closer_look(pass.reaches(cols));
    for (const size_t row : rows) {
      for (size_t i = 0; i < cols.size(); ++i) {
        if (closer(row, i).radius < item(row, cols[i]).radius) item(row, cols[i]) = closer(row, i);
      }
    }
    return item;
  });
}

Enclosure enclose_fast_forward(const Problem& problem, const FastOptions& options) {
  return enclose_all(problem, Arithmetic::kPlain, options,
                     [](const BoundedPass& pass, size_t /*first_row*/) { return pass.intervals(); });
}

}  // namespace resampler
