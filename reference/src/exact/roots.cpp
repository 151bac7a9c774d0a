// A norm brings a square root, which exact arithmetic cannot hold. An entry is rational all the same where
// the weights keep the roots from its values, and each head's scores are free of roots, or flat, or do not
// matter.
#include "exact/roots.hpp"

#include <algorithm>

#include "exact/exact_matrix.hpp"

namespace resampler::exact {
namespace {

using Flags = std::vector<bool>;

template <class Range>
bool are_equal(const Range& xs) {
  return std::ranges::adjacent_find(xs, std::not_equal_to()) == xs.end();
}

template <class F>
Flags columns_where(const Matrix& matrix, F holds) {
  const Matrix columns = transposed(matrix);
  Flags flags;
  for (size_t col = 0; col < columns.rows(); ++col) flags.push_back(holds(columns.row(col)));
  return flags;
}

/// Whether a column of some weight has an entry other than 0 in one of the marked rows.
template <class Column>
bool reads(const Column& column, const Flags& rows) {
  return std::ranges::any_of(index_range(0, rows.size()),
                             [&](size_t row) { return rows[row] && column[row] != 0; });
}

/// The normalised entries of the latents, or of the visible feats.
class Normalised {
 public:
  Normalised(const Matrix& rows, MatrixView weight, Norm norm)
      : is_live_(weight.cols()), sums_to_zero_(norm == Norm::kLayer && are_equal(weight.cells())) {
    for (size_t i = 0; i < rows.rows(); ++i) {
      const bool is_constant = are_equal(rows.row(i));
      for (size_t c = 0; c < is_live_.size(); ++c)
        is_live_[c] =
            is_live_[c] || (weight(0, c) != 0 && (norm == Norm::kRms ? rows(i, c) != 0 : !is_constant));
    }
  }

  /// Whether they can move their product with this column.
  template <class Column>
  bool move(const Column& column) const {
    return reads(column, is_live_) && !(sums_to_zero_ && are_equal(std::span(column).first(is_live_.size())));
  }

 private:
  Flags is_live_;
  bool sums_to_zero_;
};

/// Heads whose attention is alike as far as is known: all the flat ones, or any other by itself.
struct Team {
  std::vector<size_t> columns;
  bool has_unknown_scores = false;
};

class Analysis {
 public:
  Analysis(const Problem& item, const Linear& block)
      : item_(item),
        latents_(copy_of(item->latents), item->latents_norm_weight, item->spec.norm),
        feats_(take_rows(item->feats, visible_feats(item)), item->feats_norm_weight, item->spec.norm),
        varies_(columns_where(block.context, [](auto column) { return !are_equal(column); })) {
    const Flags is_set = columns_where(block.queries, [](auto column) { return largest_size(column) > 0; });
    const bool shares_roots = keys_share_their_roots();
    query_has_root_ = columns_where(block.wq, [&](auto column) { return latents_.move(column); });
    key_has_root_ =
        columns_where(block.wk, [&](auto column) { return !shares_roots && context_moves(column); });
    query_is_set_ = columns_where(block.wq, [&](auto column) { return reads(column, is_set); });
    key_varies_ = columns_where(block.wk, [&](auto column) { return reads(column, varies_); });
  }

  /// The flat ones come first.
  std::vector<Team> teams() const {
    const auto is_erased = [](MatrixView weight) { return is_given(weight) && is_zero(weight); };
    const auto no_query = [&](size_t c) { return !query_has_root_[c] && !query_is_set_[c]; };
    const auto one_key = [&](size_t c) { return !key_has_root_[c] && !key_varies_[c]; };
    const auto is_rational = [&](size_t c) {
      return (!query_has_root_[c] && !key_has_root_[c]) || no_query(c) || one_key(c);
    };
    std::vector<Team> teams(1);
    for (size_t first = 0; first < item_.shape().inner(); first += item_.shape().head_width) {
      const std::vector<size_t> cols = index_range(first, first + item_.shape().head_width);
      const bool has_no_queries = (std::ranges::all_of(cols, no_query) || is_erased(item_->q_norm_weight)) &&
                                  is_zero(item_->q_norm_bias);
      if (has_no_queries || std::ranges::all_of(cols, one_key) || is_erased(item_->k_norm_weight) ||
          item_->spec.scale == 0) {
        teams[0].columns.insert(teams[0].columns.end(), cols.begin(), cols.end());
      } else {
        teams.push_back(
            {cols, item_.features().has(Feature::kQkNorm) || !std::ranges::all_of(cols, is_rational)});
      }
    }
    return teams;
  }

  /// `column` takes the context to what a team adds to one column of the output.
  bool is_in_doubt(const std::vector<Integer>& column, const Team& team) const {
    return context_moves(column) || (team.has_unknown_scores && reads(column, varies_));
  }

 private:
  template <class Column>
  bool context_moves(const Column& column) const {
    return feats_.move(column) || (item_->spec.latents_in_keys && latents_.move(column));
  }

  /// Whether they are equal rows of one input, as a single key is.
  bool keys_share_their_roots() const {
    const Matrix feats = take_rows(item_->feats, visible_feats(item_));
    if (feats.rows() > 0 && item_->spec.latents_in_keys) return false;
    const Flags differs = columns_where(feats.rows() > 0 ? feats : copy_of(item_->latents),
                                        [](auto column) { return !are_equal(column); });
    return !std::ranges::contains(differs, true);
  }

  const Problem& item_;
  Normalised latents_, feats_;
  Flags varies_;  // By column of the context, from key to key.
  Flags query_has_root_, key_has_root_, query_is_set_, key_varies_;  // By column of Q and K.
};

}  // namespace

std::vector<size_t> columns_free_of_roots(const Problem& item, Linear& block, std::vector<size_t> cols,
                                          Product product) {
  const Analysis analysis(item, block);
  const std::vector<Team> teams = analysis.teams();
  for (const Team& team : teams) {
    if (team.columns.empty() || cols.empty()) continue;
    for (size_t row = 0; row < block.wq.rows() && (team.has_unknown_scores || &team == teams.data()); ++row) {
      for (const size_t col : team.columns) block.wq(row, col) = 0;
    }
    const Matrix wo = tabulate(cols.size(), team.columns.size(),
                               [&](size_t j, size_t k) { return block.wo(team.columns[k], cols[j]); });
    const Matrix wv = tabulate(team.columns.size(), block.wv.rows(),
                               [&](size_t k, size_t c) { return block.wv(c, team.columns[k]); });
    const ExactMatrix through = ExactMatrix(wo).times(ExactMatrix(wv), product);
    const std::vector<size_t> tried = std::exchange(cols, {});
    for (size_t j = 0; j < tried.size(); ++j) {
      if (!analysis.is_in_doubt(through.row(j, through.exponent()), team)) cols.push_back(tried[j]);
    }
  }
  return cols;
}

}  // namespace resampler::exact
