// Only RapidCheck's headers are used here: Debian's archive cannot link into a shared object, and this must.
#include "cases/shrink.hpp"

#include <fmt/format.h>
#include <rapidcheck/seq/Create.h>
#include <rapidcheck/seq/Transform.h>
#include <rapidcheck/shrinkable/Create.h>

#include <cmath>
#include <memory>

namespace resampler {
namespace {

using Indices = std::vector<size_t>;
using Edit = std::function<Case(const Case&)>;

/// Single entries are worth editing only in a case small enough to read.
constexpr size_t kReadableNumbers = 400;

/// The rows and columns that a smaller case keeps. Members are the heads of one group.
struct Selection {
  Indices items, latents, feats, key_heads, members, head_columns, model_columns, feats_columns;

  Indices head_major(const Shape& old, const Indices& in_group, size_t group) const {
    Indices columns;
    for (const size_t key_head : key_heads) {
      for (const size_t member : in_group) {
        for (const size_t col : head_columns)
          columns.push_back((key_head * group + member) * old.head_width + col);
      }
    }
    return columns;
  }

  Indices along(Extent extent, const Shape& old) const {
    switch (extent) {
      case Extent::kLatents:
        return latents;
      case Extent::kFeats:
        return feats;
      case Extent::kWidth:
        return model_columns;
      case Extent::kFeatsWidth:
        return old.other_width > 0 ? feats_columns : model_columns;
      case Extent::kInner:
        return head_major(old, members, old.group);
      case Extent::kKeyInner:
        return head_major(old, {0}, 1);
      case Extent::kHeadWidth:
        return head_columns;
      default:
        return {0};
    }
  }

  /// Whether the smaller case is inside the limits, and has a key to attend to.
  bool is_allowed(const Case& c, const ShapeLimits& limits) const {
    const size_t feats_width = along(Extent::kFeatsWidth, c.shape()).size();
    const Shape shape{latents.size(),
                      feats.size(),
                      model_columns.size(),
                      key_heads.size() * members.size(),
                      head_columns.size(),
                      members.size(),
                      feats_width == model_columns.size() ? 0 : feats_width,
                      c.shape().batch > 0 ? items.size() : 0,
                      c.spec.latents_in_keys};
    const auto has_a_key = [&](size_t item) {
      return std::ranges::any_of(
          feats, [&](size_t key) { return !is_given(c.mask) || c.mask(item % c.mask.rows(), key) != 0; });
    };
    return limits.allows(shape) && (shape.latents_in_keys || std::ranges::all_of(items, has_a_key));
  }

  Case operator()(const Case& c) const {
    const Shape old = c.shape();
    Case smaller{{}, {}, {}, {}, {}, {}, key_heads.size() * members.size(), c.spec};
    for (const size_t index : c.given()) {
      const auto& kind = kTensors[index];
      const Indices rows = along(kind.rows, old);
      const Indices cols = along(kind.cols, old);
      const Indices parts = c.items_of(index) > 1 ? items : Indices{0};
      if (c.items_of(index) > 1) smaller.spec.batch.*kind.items = items.size();
      smaller.tensor(index) = tabulate(parts.size() * rows.size(), cols.size(), [&](size_t i, size_t j) {
        return c.tensor(index)(parts[i / rows.size()] * old[kind.rows] + rows[i % rows.size()], cols[j]);
      });
    }
    return smaller;
  }
};

/// Ways to keep fewer of `size` things: the last or first so many, from the fewest up; then all but one.
std::vector<Indices> subsets(size_t size, const std::optional<Sizes>& limit) {
  const Sizes allowed = limit.value_or(Sizes(1, SIZE_MAX));
  std::vector<Indices> kept;
  size_t previous = size;
  for (size_t removed = size; removed > 0; removed /= 2) {
    const size_t count = allowed.nearest(size - removed);
    if (count >= size || count == std::exchange(previous, count)) continue;
    kept.push_back(index_range(size - count, size));
    kept.push_back(index_range(0, count));
  }
  for (size_t gap = 1; gap + 1 < size && size <= 16 && allowed.contains(size - 1); ++gap) {
    kept.push_back(index_range(0, size));
    std::erase(kept.back(), gap);
  }
  return kept;
}

void add_shape_edits(std::vector<Edit>& edits, const Case& arguments, const ShapeLimits& limits) {
  const Shape shape = arguments.shape();
  struct Part {
    Indices Selection::* kept;
    size_t size;
    std::optional<Sizes> limit;
  };
  const std::array<Part, 8> parts{
      {{&Selection::items, shape.items(), limits.batch},
       {&Selection::latents, shape.latents, limits.latents},
       {&Selection::feats, shape.feats, limits.feats},
       {&Selection::key_heads, shape.key_heads(), shape.group == 1 ? limits.heads : limits.key_heads},
       {&Selection::members, shape.group, {}},
       {&Selection::head_columns, shape.head_width, limits.head_width},
       {&Selection::model_columns, shape.width, limits.width.value_or(shape.width)},
       {&Selection::feats_columns, shape.other_width, limits.feats_width}}};
  Selection all;
  for (const Part& part : parts) all.*part.kept = index_range(0, part.size);
  const auto add = [&](const Selection& selection) {
    if (selection.is_allowed(arguments, limits)) edits.emplace_back(selection);
  };
  for (const Part& part : parts) {
    for (Indices& kept : subsets(part.size, part.limit)) {
      Selection selection = all;
      selection.*part.kept = std::move(kept);
      const Indices inner = selection.along(Extent::kInner, shape);
      if (!limits.width && inner.size() < shape.inner()) {  // Square weights lose rows with their columns.
        selection.model_columns = index_range(0, inner.size());
        if (inner != selection.model_columns) add(selection);
        selection.model_columns = inner;
      }
      add(selection);
    }
  }
}

/// Falls with every edit of a value, so shrinking ends.
size_t complexity(double x, double neutral) {
  return x == neutral ? 0 : x == 0 || x == 1 ? 1 : 1 + fmt::formatted_size("{}", x);
}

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
    const Matrix& matrix = arguments.tensor(m);
    const auto changed = [=, cols = matrix.cols()](double x, size_t i) {
      return rounded_to(dtype, change(x, i / cols, i % cols)) + 0.0;  // Never -0.0.
    };
    size_t before = 0;
    size_t after = 0;
    for (size_t i = first; i < std::min(end, first + kReadableNumbers); ++i) {
      const double x = changed(matrix.cells()[i], i);
      if (!std::isfinite(x)) return;
      before += complexity(matrix.cells()[i], kTensors[m].neutral());
      after += complexity(x, kTensors[m].neutral());
    }
    if (after >= before || (kTensors[m].role == Role::kMask && changed(0, first) != 1)) return;
    edits.emplace_back([=](Case c) {
      const auto cells = c.tensor(m).cells();
      for (size_t i = first; i < end; ++i) cells[i] = changed(cells[i], i);
      return c;
    });
  };
  const auto zero = [](double, size_t, size_t) { return 0.0; };
  const auto rough = [](double x, size_t, size_t) { return roughly(x); };
  const auto one = [](double, size_t, size_t) { return 1.0; };
  const std::vector<size_t> given = arguments.given();
  for (const size_t m :
       std::vector(given.rbegin(), given.rend())) {  // The options first, to their neutral values.
    const size_t size = arguments.tensor(m).cells().size();
    if (kTensors[m].neutral() == 1) add(m, 0, size, one);
    add(m, 0, size, zero);
    if (!kTensors[m].is_vector())
      add(m, 0, size, [](double, size_t row, size_t col) { return row == col ? 1.0 : 0.0; });
    add(m, 0, size, [](double x, size_t, size_t) { return std::round(x); });
    add(m, 0, size, rough);
  }
  if (arguments.shape().numbers() > kReadableNumbers) return;
  for (const size_t m : given) {
    for (size_t i = 0; i < arguments.tensor(m).cells().size(); ++i) {
      add(m, i, i + 1, zero);
      add(m, i, i + 1, one);
      add(m, i, i + 1, rough);
      add(m, i, i + 1, [](double x, size_t, size_t) { return std::round(x * 1e5) / 1e5; });
    }
  }
}

}  // namespace

rc::Seq<Case> simpler_cases(const Case& arguments, const ShapeLimits& limits, Dtype dtype) {
  std::vector<Edit> edits;
  add_shape_edits(edits, arguments, limits);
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
