// Only RapidCheck's headers are used here: Debian's archive cannot link into a shared object, and this must.
#include "cases/shrink.hpp"

#include <fmt/format.h>
#include <rapidcheck/seq/Create.h>
#include <rapidcheck/seq/Transform.h>
#include <rapidcheck/shrinkable/Create.h>

#include <cmath>
#include <memory>
#include <numeric>

#include "cases/dimensions.hpp"

namespace resampler {
namespace {

using Indices = std::vector<size_t>;
using Edit = std::function<Case(const Case&)>;

/// Single entries are worth editing only in a case small enough to read.
constexpr size_t kReadableNumbers = 400;

/// The rows and columns that a smaller case keeps.
struct Selection {
  Indices latents, feats, heads, head_columns, model_columns;

  Indices inner_columns(const Shape& old) const {
    Indices columns;
    for (const size_t head : heads) {
      for (const size_t col : head_columns) columns.push_back(head * old.head_width + col);
    }
    return columns;
  }

  Case operator()(const Case& c) const {
    const auto take = [](const Matrix& m, const Indices& rows, const Indices& cols) {
      return tabulate(rows.size(), cols.size(), [&](size_t i, size_t j) { return m(rows[i], cols[j]); });
    };
    const Indices inner = inner_columns(c.shape());
    const Indices& model = model_columns;
    return {take(c.latents, latents, model),
            take(c.feats, feats, model),
            take(c.wq, model, inner),
            take(c.wk, model, inner),
            take(c.wv, model, inner),
            take(c.wo, inner, model),
            heads.size()};
  }
};

/// Ways to keep fewer of `size` things: the last or first so many, from the fewest up; then all but one.
std::vector<Indices> subsets(size_t size, const Dimension& dimension, const ShapeLimits& limits) {
  std::vector<Indices> kept;
  size_t previous = size;
  for (size_t removed = size; removed > 0; removed /= 2) {
    const size_t count = dimension.allowed(limits, size - removed);
    if (count >= size || count == std::exchange(previous, count)) continue;
    kept.push_back(index_range(size - count, size));
    kept.push_back(index_range(0, count));
  }
  for (size_t gap = 1; gap + 1 < size && size <= 16 && dimension.allowed(limits, size - 1) == size - 1;
       ++gap) {
    kept.push_back(index_range(0, size));
    std::erase(kept.back(), gap);
  }
  return kept;
}

void add_shape_edits(std::vector<Edit>& edits, const Shape& shape, const ShapeLimits& limits) {
  constexpr std::array kParts{&Selection::latents, &Selection::feats, &Selection::heads,
                              &Selection::head_columns, &Selection::model_columns};
  Selection all;
  for (size_t i = 0; i < kParts.size(); ++i) all.*kParts[i] = index_range(0, shape.*kDimensions[i].size);
  for (size_t i = 0; i < kParts.size(); ++i) {
    if (kParts[i] == &Selection::model_columns && !limits.width) continue;
    for (Indices& kept : subsets(shape.*kDimensions[i].size, kDimensions[i], limits)) {
      Selection selection = all;
      selection.*kParts[i] = std::move(kept);
      const Indices inner = selection.inner_columns(shape);
      if (!limits.width && inner.size() < shape.inner()) {  // Square weights lose rows with their columns.
        selection.model_columns = index_range(0, inner.size());
        if (inner != selection.model_columns) edits.emplace_back(selection);
        selection.model_columns = inner;
      }
      edits.emplace_back(std::move(selection));
    }
  }
}

/// Falls with every edit of a value, so shrinking ends.
size_t complexity(double x) { return x == 0 ? 0 : x == 1 ? 1 : 1 + fmt::formatted_size("{}", x); }

/// One significant digit in decimal for large numbers, and in binary for small ones, which every type holds.
double roughly(double x) {
  if (x == 0) return 0;
  const double unit =
      std::abs(x) >= 1 ? std::pow(10, std::floor(std::log10(std::abs(x)))) : std::exp2(std::ilogb(x));
  return std::round(x / unit) * unit;
}

void add_value_edits(std::vector<Edit>& edits, const Case& arguments, Dtype dtype) {
  // `change(x, row, col)` for entries [first, end) of a matrix, if that makes them simpler.
  const auto add = [&](size_t m, size_t first, size_t end, double (*change)(double, size_t, size_t)) {
    const Matrix& matrix = *arguments.matrices()[m];
    const auto changed = [=, cols = matrix.cols()](double x, size_t i) {
      return rounded_to(dtype, change(x, i / cols, i % cols)) + 0.0;  // Never -0.0.
    };
    size_t before = 0;
    size_t after = 0;
    for (size_t i = first; i < std::min(end, first + kReadableNumbers); ++i) {
      const double x = changed(matrix.cells()[i], i);
      if (!std::isfinite(x)) return;
      before += complexity(matrix.cells()[i]);
      after += complexity(x);
    }
    if (after >= before) return;
    edits.emplace_back([=](Case c) {
      const auto cells = c.matrices()[m]->cells();
      for (size_t i = first; i < end; ++i) cells[i] = changed(cells[i], i);
      return c;
    });
  };
  const auto zero = [](double, size_t, size_t) { return 0.0; };
  const auto rough = [](double x, size_t, size_t) { return roughly(x); };
  for (size_t m = kMatrixNames.size(); m-- > 0;) {
    const size_t size = arguments.matrices()[m]->cells().size();
    add(m, 0, size, zero);
    add(m, 0, size, [](double, size_t row, size_t col) { return row == col ? 1.0 : 0.0; });
    add(m, 0, size, [](double x, size_t, size_t) { return std::round(x); });
    add(m, 0, size, rough);
  }
  for (size_t m = 0; m < kMatrixNames.size() && arguments.shape().numbers() <= kReadableNumbers; ++m) {
    for (size_t i = 0; i < arguments.matrices()[m]->cells().size(); ++i) {
      add(m, i, i + 1, zero);
      add(m, i, i + 1, [](double, size_t, size_t) { return 1.0; });
      add(m, i, i + 1, rough);
      add(m, i, i + 1, [](double x, size_t, size_t) { return std::round(x * 1e5) / 1e5; });
    }
  }
}

}  // namespace

rc::Seq<Case> simpler_cases(const Case& arguments, const ShapeLimits& limits, Dtype dtype) {
  std::vector<Edit> edits;
  add_shape_edits(edits, arguments.shape(), limits);
  add_value_edits(edits, arguments, dtype);
  return rc::seq::map(
      rc::seq::fromContainer(std::move(edits)),
      [shared = std::make_shared<Case>(arguments)](const Edit& edit) { return edit(*shared); });
}

rc::Shrinkable<Case> shrinkable(Case arguments, const ShapeLimits& limits, Dtype dtype) {
  return rc::shrinkable::shrinkRecur(std::move(arguments), [limits, dtype](const Case& parent) {
    return simpler_cases(parent, limits, dtype);
  });
}

Case minimise(rc::Shrinkable<Case> failing, const std::function<bool(const Case&)>& fails,
              std::chrono::steady_clock::time_point deadline) {
  // After a success, go on from the same place in the list of edits; stop after a whole pass without one.
  size_t resume_at = 0;
  for (;;) {
    auto candidates = failing.shrinks();
    const size_t start = std::exchange(resume_at, 0);
    bool shrunk = false;
    for (size_t i = 0; !shrunk; ++i) {
      if (std::chrono::steady_clock::now() > deadline) return failing.value();
      const auto candidate = candidates.next();
      if (!candidate) break;
      if (i < start || !fails(candidate->value())) continue;
      failing = *candidate;
      resume_at = failing.value().shape().numbers() <= kReadableNumbers ? i : 0;
      shrunk = true;
    }
    if (!shrunk && start == 0) return failing.value();
  }
}

}  // namespace resampler
