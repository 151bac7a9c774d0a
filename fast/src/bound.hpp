#pragma once

#include "reach.hpp"
#include "resampler/answer.hpp"

namespace resampler {

/// Norms of the weights, none below 2^-250.
struct WeightNorms {
  explicit WeightNorms(const Problem& problem);

  std::vector<double> wq, wk, wv;  ///< Frobenius, of each head's columns.
  std::vector<double> wo;          ///< Of each column.
};

/// A pass over some rows of one item, and the bound on its error. It refers to its arguments, and needs the
/// default floating-point environment.
class BoundedPass {
 public:
  BoundedPass(const Problem& problem, const WeightNorms& norms, std::span<const size_t> rows,
              Arithmetic arithmetic, const FastOptions& options, const SecondPass& second = {});

  /// Of row rows[query] of the output.
  Interval operator()(size_t query, size_t col) const {
    return around(query, col, row_factors_[query] * norms_.wo[col]);
  }

  /// Queries x all columns.
  Enclosure intervals() const { return tabulate(rows_.size(), plan_.shape.width, std::cref(*this)); }

  /// Whether `intervals_by_stretch` is tighter, and costs at most half of a closer look at so many columns.
  bool is_stretch_worthwhile(size_t cols) const;
  /// As `intervals`, by the most that each head of Wv can stretch a row. In the reordered order that is
  /// several times tighter. It costs as much as a product of Wv with a head's width of rows.
  Enclosure intervals_by_stretch() const;

  /// What the next two need for some columns; `with_kept_gains` needs every key's.
  Reaches reaches(std::span<const size_t> cols, bool keeps_every_key = false) const {
    return reach_of_heads(problem_, plan_, pass_.context(), cols, keeps_every_key);
  }

  /// Queries x those columns, by a bound that costs more and is many times tighter. Not in double-double.
  Enclosure closer_look(const Reaches& reaches) const;

  /// These rows x these columns, by a pass in double-double that keeps this one's gains in the norm on K. It
  /// holds those rows' scores, so they should be few.
  Enclosure with_kept_gains(std::span<const size_t> rows, std::span<const size_t> cols,
                            const Reaches& reaches) const;

 private:
  /// `stretches` bound the spectral norms of Wv's heads.
  std::vector<double> row_factors(std::span<const double> stretches) const;
  /// `error` is that of the heads times Wo.
  Interval around(size_t query, size_t col, double error) const;

  const Problem& problem_;
  const WeightNorms& norms_;
  std::span<const size_t> rows_;
  PassPlan plan_;
  Measurements measured_;
  Pass pass_;
  std::vector<double> row_factors_;
};

}  // namespace resampler
