#include "exact/blocks.hpp"

#include "exact/cancel.hpp"
#include "resampler/execution.hpp"

namespace resampler::exact {
namespace {

// Arbitrary: how many scores, and how many values, are held as integers at once.
constexpr size_t kScoresAtOnce = 400'000;
constexpr size_t kValuesAtOnce = 200'000;

/// At most 0.
int common_unit(const std::vector<ExactMatrix>& matrices) {
  int unit = 0;
  for (const ExactMatrix& matrix : matrices) unit = std::min(unit, matrix.exponent());
  return unit;
}

/// Calls `f` on runs of at most `size` indices, and of at least one.
template <class F>
void for_each_run(Indices all, size_t size, F f) {
  size = std::max<size_t>(size, 1);
  for (size_t first = 0; first < all.size(); first += size)
    f(all.subspan(first, std::min(size, all.size() - first)));
}

bool has_wanted(Indices rows, Indices cols, const IsWanted& is_wanted) {
  return std::ranges::any_of(rows, [&](size_t row) {
    return std::ranges::any_of(cols, [&](size_t col) { return is_wanted({row, col}); });
  });
}

/// Takes rows x to x (C W)^T, for the context C and one head's columns W of a weight. Scores are that
/// for queries and Wk, and values for columns of Wo and Wv.
class AlongKeys {
 public:
  AlongKeys() = default;
  AlongKeys(const Matrix& weight, const ExactMatrix& context, Product product)
      : first_(ExactMatrix(transposed(weight)).times(context, product)), product_(product) {}
  /// This one may refer to `context`, where that is cheaper.
  AlongKeys(const Matrix& weight, const ExactMatrix& context, size_t rows_to_come, Product product)
      : first_(transposed(weight)), product_(product) {
    // An estimate: x W^T has about three times the digits of W, and far more if the sizes are scattered.
    const size_t longer_by = std::max<size_t>(3, std::min(first_.planes(), context.planes()) / 3);
    if (longer_by * rows_to_come >= weight.cols()) {
      first_ = first_.times(context, product);
    } else {
      second_ = &context;
    }
  }

  ExactMatrix operator()(const ExactMatrix& rows) const {
    ExactMatrix result = rows.times(first_, product_);
    return second_ != nullptr ? result.times(*second_, product_) : result;
  }

 private:
  ExactMatrix first_;
  const ExactMatrix* second_ = nullptr;
  Product product_ = nullptr;
};

/// How far each score is above the first key's, which is all that a softmax sees.
std::vector<Integer> differences(const ExactMatrix& scores, size_t row, int unit) {
  std::vector<Integer> by_key = scores.row(row, unit);
  for (size_t key = by_key.size(); key-- > 0;) by_key[key] -= by_key[0];
  return by_key;
}

/// For each head, the first one that attends as it does in every row.
std::vector<size_t> leaders_of(const std::vector<ExactMatrix>& scores, size_t rows) {
  const int unit = common_unit(scores);
  std::vector<size_t> leaders(scores.size());
  for (size_t i = 0; i < rows && leaders != index_range(0, scores.size()); ++i) {
    std::map<std::pair<size_t, std::vector<Integer>>, size_t> teams;
    for (size_t h = 0; h < scores.size(); ++h)
      leaders[h] = teams.try_emplace({leaders[h], differences(scores[h], i, unit)}, h).first->second;
  }
  return leaders;
}

bool is_constant(const ExactMatrix& matrix, size_t rows) {
  return std::ranges::all_of(index_range(0, rows), [&](size_t row) { return matrix.is_constant(row); });
}

/// Keys with equal scores in every row get equal weights, which see only the total of their values. So their
/// rows of the context are added up first, and the first of them is given it all.
struct Pools {
  /// From each key's first twin. There are no pools unless they spare a quarter of the keys, which is
  /// arbitrary.
  explicit Pools(std::vector<size_t> twins) : of_key(std::move(twins)) {
    for (size_t key = 0; key < of_key.size(); ++key) {
      const size_t twin = of_key[key];
      of_key[key] = twin == key ? firsts.size() : of_key[twin];
      if (twin == key) firsts.push_back(key);
    }
    if (4 * firsts.size() <= 3 * of_key.size()) return;
    of_key.clear();
    firsts.clear();
  }
  bool operator==(const Pools&) const = default;

  std::vector<size_t> of_key, firsts;
};

/// The heads that reach some columns of the output. Those that attend alike become one team with wider
/// values, in which they can cancel each other.
class Heads {
 public:
  Heads(const Linear& linear, size_t rows_to_come, Indices cols, Product product, size_t threads)
      : linear_(linear),
        width_(linear.head_width),
        cols_(cols),
        product_(product),
        threads_(threads),
        firsts_(heads_that_reach(linear, cols)) {
    if (firsts_.empty()) return;
    context_ = ExactMatrix(transposed(linear.context));
    keys_ = of_each(size(), [&](size_t h) {
      return AlongKeys(of_head(linear.wk, firsts_[h]), context_, rows_to_come, product);
    });
  }

  size_t size() const { return firsts_.size(); }

  /// Forms the teams for these rows of the queries, and gives each team's scores.
  std::vector<ExactMatrix> join(const ExactMatrix& queries, size_t rows) {
    std::vector<ExactMatrix> scores = of_each(size(), [&](size_t h) {
      return keys_[h](queries.times(ExactMatrix(of_head(linear_.wq, firsts_[h])), product_));
    });
    const std::vector<size_t> leaders = leaders_of(scores, rows);
    std::vector<Team> teams;
    std::vector<ExactMatrix> of_teams;
    for (size_t h = 0; h < size(); ++h) {
      if (leaders[h] != h) continue;
      Team& team = teams.emplace_back(Team{{}, Pools(scores[h].first_equal_columns())});
      of_teams.push_back(std::move(scores[h]));
      for (size_t col = 0; col < size() * width_; ++col) {
        if (leaders[col / width_] == h) team.columns.push_back(firsts_[col / width_] + col % width_);
      }
      if (std::ranges::count(leaders, h) > 1) team.columns = uncancelled(linear_, team.columns, cols_);
    }
    if (std::exchange(teams_, teams) != teams)
      values_ = of_each(teams.size(), [&](size_t t) { return values_of(teams[t]); });
    return of_teams;
  }

  /// Of each team.
  std::vector<ExactMatrix> values(Indices cols) const {
    return of_each(teams_.size(), [&](size_t t) {
      ExactMatrix values = values_[t](ExactMatrix(output_weights(teams_[t].columns, cols)));
      const std::vector<size_t>& firsts = teams_[t].pools.firsts;
      return firsts.empty() ? values : values.with_columns_at(firsts, linear_.keys());
    });
  }

 private:
  struct Team {
    std::vector<size_t> columns;  // Of Wv.
    Pools pools;
    bool operator==(const Team&) const = default;
  };

  template <class F>
  std::vector<std::invoke_result_t<F, size_t>> of_each(size_t count, F f) const {
    std::vector<std::invoke_result_t<F, size_t>> results(count);
    parallel_for(count, threads_, [&](size_t i, size_t /*worker*/) { results[i] = f(i); });
    return results;
  }
  AlongKeys values_of(const Team& team) const {
    const Matrix wv = tabulate(linear_.wv.rows(), team.columns.size(),
                               [&](size_t i, size_t k) { return linear_.wv(i, team.columns[k]); });
    const auto& [of_key, firsts] = team.pools;
    if (firsts.empty()) return {wv, context_, cols_.size(), product_};
    return {wv, context_.with_columns_at(of_key, firsts.size()), product_};
  }
  Matrix of_head(MatrixView weight, size_t first) const { return column_range(weight, first, width_); }
  Matrix output_weights(Indices rows, Indices cols) const {
    return tabulate(cols.size(), rows.size(),
                    [&](size_t i, size_t k) { return linear_.wo(rows[k], cols[i]); });
  }

  const Linear& linear_;
  size_t width_;
  Indices cols_;
  Product product_;
  size_t threads_;
  ExactMatrix context_;          // Transposed.
  std::vector<size_t> firsts_;   // Each head's first column.
  std::vector<AlongKeys> keys_;  // By head.
  std::vector<Team> teams_;
  std::vector<AlongKeys> values_;  // By team.
};

/// How some rows attend.
struct Attending {
  Attending(const std::vector<ExactMatrix>& scores, size_t rows, const Linear& linear, size_t threads)
      : softmax(scores.size(), Matrix(rows, linear.keys())) {
    const int unit = common_unit(scores);
    const size_t root_of = linear.scale ? 1 : linear.head_width;  // A given scale is in the scores.
    for (size_t i = 0; i < rows; ++i)
      attention.emplace_back(std::vector<Ranking>(), Exponential(unit, root_of));
    parallel_for(rows, threads, [&](size_t i, size_t /*worker*/) {
      std::vector<Ranking> rankings;
      rankings.reserve(scores.size());
      for (const ExactMatrix& head : scores) rankings.emplace_back(head.row(i, unit));
      attention[i] = Attention(std::move(rankings), {unit, root_of});
      for (size_t h = 0; h < scores.size(); ++h) attention[i].write_softmax(h, softmax[h].row(i));
    });
  }

  std::vector<Attention> attention;
  std::vector<Matrix> softmax;
};

/// The mean of the values in each group of keys, if that is the same whole number for all the groups.
std::optional<Integer> common_mean(const std::vector<Integer>& by_key, const Ranking& ranking) {
  std::optional<Integer> mean;
  for (size_t group = 0; group < ranking.groups(); ++group) {
    const auto keys = ranking.keys(group);
    Integer sum;
    for (const size_t key : keys) sum += by_key[key];
    if (!mean) mean = sum / keys.size();
    if (sum != *mean * keys.size()) return std::nullopt;
  }
  return mean;
}

/// If no latent tells apart the keys in a group of `twins`, only each group's mean value matters.
HeadValues head_values(const ExactMatrix& values, size_t row, int unit, const Ranking* twins) {
  std::vector<Integer> by_key =
      values.is_constant(row) ? std::vector{values.at(row, 0, unit)} : values.row(row, unit);
  if (twins != nullptr && by_key.size() > 1) {
    if (const auto mean = common_mean(by_key, *twins)) by_key = {*mean};
  }
  const bool is_constant = by_key.size() == 1;
  const auto [least, most] = std::ranges::minmax_element(by_key);
  Integer largest = std::max<Integer>(-*least, *most);
  return {std::move(by_key), std::move(largest), is_constant};
}

}  // namespace

std::vector<size_t> wanted_columns(Indices rows, std::vector<size_t> cols, const IsWanted& is_wanted) {
  std::erase_if(cols, [&](size_t col) { return !has_wanted(rows, {&col, 1}, is_wanted); });
  return cols;
}

void Block::for_each_entry(const IsWanted& is_wanted,
                           const std::function<void(Entry, const Terms&)>& use) const {
  const int unit = std::min(common_unit(values), residual.exponent());
  std::vector<const Ranking*> twins;
  for (size_t h = 0; h < values.size(); ++h) {
    const Ranking& first = attention[0].ranking(h);
    const auto keeps_them = [&](const Attention& row) { return row.ranking(h).keeps_groups_of(first); };
    const bool has_twins = first.groups() < first.key_count() && std::ranges::all_of(attention, keeps_them);
    twins.push_back(has_twins ? &first : nullptr);
  }
  Grid<HeadValues> columns(cols.size(), values.size());
  parallel_for(cols.size(), threads, [&](size_t j, size_t /*worker*/) {
    if (!has_wanted(rows, cols.subspan(j, 1), is_wanted)) return;
    for (size_t h = 0; h < values.size(); ++h) columns(j, h) = head_values(values[h], j, unit, twins[h]);
  });
  parallel_for(rows.size(), threads, [&](size_t i, size_t /*worker*/) {
    for (size_t j = 0; j < cols.size(); ++j) {
      checkpoint();
      if (is_wanted({rows[i], cols[j]}))
        use({rows[i], cols[j]}, {residual.at(i, cols[j], unit), columns.row(j), unit, attention[i]});
    }
  });
}

void for_each_block(const Linear& linear, const IsWanted& is_wanted, Product product,
                    const std::function<void(const Block&)>& use) {
  const size_t height = linear.residual.rows();
  const size_t width = linear.residual.cols();
  std::vector<size_t> rows = index_range(0, height);
  const std::vector<size_t> cols = wanted_columns(rows, index_range(0, width), is_wanted);
  std::erase_if(rows, [&](size_t row) { return !has_wanted({&row, 1}, cols, is_wanted); });
  constexpr double kCostOfANumber = 1000;  // Arbitrary: only a tiny case is not worth threads.
  const size_t threads =
      threads_for(kCostOfANumber * real(linear.context.cells().size() + 4 * linear.wq.cells().size()));
  Heads heads(linear, rows.size(), cols, product, threads);
  const size_t scores_in_a_row = std::max<size_t>(1, heads.size() * linear.keys());

  for_each_run(rows, kScoresAtOnce / scores_in_a_row, [&](Indices some_rows) {
    const ExactMatrix residual(take_rows(linear.residual, some_rows));
    const ExactMatrix queries(take_rows(linear.queries, some_rows));
    const std::vector<ExactMatrix> scores =
        heads.join(linear.scale ? queries.times(*linear.scale) : queries, some_rows.size());
    // Where every key has the same values, any attention gives the same, and no weight is needed.
    std::optional<Attending> flat;
    std::optional<Attending> scored;
    const auto use_columns = [&](Indices some_cols) {
      checkpoint(
          {"exact arithmetic", some_rows[0] * width + some_cols[0] * some_rows.size(), height * width});
      const std::vector<ExactMatrix> values = heads.values(some_cols);
      const bool is_flat = !scored && std::ranges::all_of(values, [&](const ExactMatrix& team) {
        return is_constant(team, some_cols.size());
      });
      std::optional<Attending>& attending = is_flat ? flat : scored;
      if (!attending) {
        attending.emplace(
            is_flat ? std::vector(scores.size(), ExactMatrix(Matrix(some_rows.size(), linear.keys())))
                    : scores,
            some_rows.size(), linear, threads);
      }
      use({some_rows, some_cols, residual, attending->attention, attending->softmax, values, threads});
    };
    for_each_run(wanted_columns(some_rows, cols, is_wanted), kValuesAtOnce / scores_in_a_row, use_columns);
  });
}

}  // namespace resampler::exact
