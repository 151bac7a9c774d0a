#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "resampler/problem.hpp"

namespace resampler {

inline constexpr double kUnitsPerOne = 1e4;
/// From here on a double has no four decimals.
inline constexpr double kMaxOutput = 1e11;

struct Entry {
  size_t row = 0;
  size_t col = 0;
  bool operator==(const Entry&) const = default;
};

/// Its row and column, after its item if there is a batch.
std::vector<size_t> indices_of(Entry entry, const Shape& shape);

/// The formula's true value, rounded once to 4 decimals. A batch's items lie one under the other.
struct Answer {
  Matrix values;            ///< The doubles nearest to the rounded decimals; never -0.0.
  std::vector<Entry> ties;  ///< Entries on a rounding boundary, rounded to even; in row-major order.
  bool operator==(const Answer&) const = default;
};

/// A real number known to lie within `radius` of hi + lo, where |lo| is at most half an ulp of hi.
/// A NaN or an infinity in any field means that nothing is known.
struct Interval {
  double hi = 0;
  double lo = 0;
  double radius = 0;
};

/// a + b, by Knuth's error-free sum.
Interval exact_sum(double a, double b);

using Enclosure = Grid<Interval>;

/// An answer whose entries are settled one by one. Throws InputError for an entry of kMaxOutput or more.
class PartialAnswer {
 public:
  PartialAnswer(size_t rows, size_t cols) : values_(rows, cols, NAN), open_in_row_(rows, cols) {}

  bool is_open(Entry entry) const { return std::isnan(values_(entry.row, entry.col)); }
  std::vector<size_t> open_rows() const;
  std::vector<size_t> open_columns() const;

  /// `units` counts steps of 1e-4.
  void settle(Entry entry, std::int64_t units);
  /// The entry lies halfway between `units_below` and the next step.
  void settle_tie(Entry entry, std::int64_t units_below);
  /// Settles an open entry if the whole interval rounds to one value.
  void narrow(Entry entry, const Interval& interval);
  /// The same for whole rows: row i of `enclosure` is row `rows[i]` of the answer.
  void narrow(std::span<const size_t> rows, const Enclosure& enclosure);

  /// Every entry must be settled.
  Answer finish() const;

 private:
  Matrix values_;  // NaN while open.
  std::vector<size_t> open_in_row_;
  std::vector<Entry> ties_;
};

/// Throws Undecided.
[[noreturn]] void refuse_as_undecided(Entry entry);

/// The items' answers, joined. `work` is one item's, in multiply-adds.
Answer answer_by_item(const Problem& problem, double work,
                      const std::function<Answer(const Problem&)>& engine);
/// Likewise; the engine also gets the item's index.
Enclosure enclose_by_item(const Problem& problem, double work,
                          const std::function<Enclosure(const Problem&, size_t)>& engine);

/// Rounds finite doubles exactly, as Python's round(x, 4) does.
Answer round_exactly(MatrixView values);

}  // namespace resampler
