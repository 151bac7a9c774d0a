#include "exact/blocks.hpp"

#include <cmath>

#include "resampler/execution.hpp"

namespace resampler::exact {
namespace {

// Arbitrary: how many scores, and how many values, are held as integers at once.
constexpr size_t kScoresAtOnce = 400'000;
constexpr size_t kValuesAtOnce = 200'000;

bool is_zero(const Matrix& matrix) {
  return std::ranges::all_of(matrix.cells(), [](double x) { return x == 0; });
}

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

std::vector<size_t> wanted_columns(Indices rows, std::vector<size_t> cols, const IsWanted& is_wanted) {
  std::erase_if(cols, [&](size_t col) { return !has_wanted(rows, {&col, 1}, is_wanted); });
  return cols;
}

/// Takes rows x to x (C W)^T, for C = [feats; latents] and one head's columns W of a weight. Scores are that
/// for queries and Wk, and values for columns of Wo and Wv.
class AlongKeys {
 public:
  AlongKeys() = default;
  AlongKeys(const Matrix& weight, const ExactMatrix& context, size_t rows_to_come, Product product)
      : first_(transposed(weight)), product_(product) {
    constexpr size_t kLongerNumbers = 3;  // Derived: x W^T has about three times the digits of W.
    if (kLongerNumbers * rows_to_come >= weight.cols()) {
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

/// The heads that reach some columns of the output. Those with the same Wq and Wk attend alike, so they
/// become one head with wider values, in which they can cancel each other.
class Heads {
 public:
  Heads(const Problem& problem, size_t rows_to_come, Indices cols, Product product, size_t threads)
      : problem_(problem), width_(problem.shape().head_width), product_(product), threads_(threads) {
    for (size_t first = 0; first < problem.shape().inner(); first += width_) {
      const std::vector<size_t> own = index_range(first, first + width_);
      if (is_zero(output_weights(own, cols)) || is_zero(of_head(problem->wv, first))) continue;
      const auto twin =
          std::ranges::find_if(heads_, [&](const Head& head) { return attend_alike(head.first, first); });
      std::vector<size_t>& columns =
          (twin == heads_.end() ? heads_.emplace_back(first) : *twin).value_columns;
      columns.insert(columns.end(), own.begin(), own.end());
    }
    if (heads_.empty()) return;
    context_ = ExactMatrix(transposed(stacked(problem->feats, problem->latents)));
    parallel_for(size(), threads, [&](size_t h, size_t /*worker*/) {
      heads_[h].scores = {of_head(problem->wk, heads_[h].first), context_, rows_to_come, product};
      const Indices columns = heads_[h].value_columns;
      const Matrix wv = tabulate(problem->wv.rows(), columns.size(),
                                 [&](size_t i, size_t k) { return problem->wv(i, columns[k]); });
      heads_[h].values = {wv, context_, cols.size(), product};
    });
  }

  size_t size() const { return heads_.size(); }

  std::vector<ExactMatrix> scores(const ExactMatrix& latents) const {
    return of_each([&](const Head& head) {
      return head.scores(latents.times(ExactMatrix(of_head(problem_->wq, head.first)), product_));
    });
  }
  std::vector<ExactMatrix> values(Indices cols) const {
    return of_each(
        [&](const Head& head) { return head.values(ExactMatrix(output_weights(head.value_columns, cols))); });
  }

 private:
  struct Head {
    explicit Head(size_t first) : first(first) {}

    size_t first;  // Column of Wq and Wk.
    std::vector<size_t> value_columns;
    AlongKeys scores, values;
  };

  std::vector<ExactMatrix> of_each(const std::function<ExactMatrix(const Head&)>& f) const {
    std::vector<ExactMatrix> results(size());
    parallel_for(size(), threads_, [&](size_t h, size_t /*worker*/) { results[h] = f(heads_[h]); });
    return results;
  }
  Matrix of_head(MatrixView weight, size_t first) const { return column_range(weight, first, width_); }
  Matrix output_weights(Indices rows, Indices cols) const {
    return tabulate(cols.size(), rows.size(),
                    [&](size_t i, size_t k) { return problem_->wo(rows[k], cols[i]); });
  }
  /// Whether two heads have the same Wq and Wk, once a power of two is moved from one to the other.
  bool attend_alike(size_t first, size_t other) const {
    const auto match = [&](MatrixView weight, int shift) {
      // Both ways, since a shift that underflows is not exact.
      const auto is_shifted = [=](double x, double y) {
        return std::ldexp(x, shift) == y && std::ldexp(y, -shift) == x;
      };
      for (size_t i = 0; i < weight.rows(); ++i) {
        const auto row = weight.row(i);
        if (!std::ranges::equal(row.subspan(first, width_), row.subspan(other, width_), is_shifted))
          return false;
      }
      return true;
    };
    const auto exponent = [&](size_t col) {
      int result = 0;
      std::frexp(problem_->wq(0, col), &result);
      return result;
    };
    const int shift = exponent(other) - exponent(first);
    return match(problem_->wq, shift) && match(problem_->wk, -shift);
  }

  const Problem& problem_;
  size_t width_;
  Product product_;
  size_t threads_;
  ExactMatrix context_;  // Transposed.
  std::vector<Head> heads_;
};

/// How some rows attend.
struct Attending {
  Attending(const std::vector<ExactMatrix>& scores, size_t rows, const Shape& shape, size_t threads)
      : softmax(scores.size(), Matrix(rows, shape.keys())) {
    const int unit = common_unit(scores);
    for (size_t i = 0; i < rows; ++i)
      attention.emplace_back(std::vector<Ranking>(), Exponential(unit, shape.head_width));
    parallel_for(rows, threads, [&](size_t i, size_t /*worker*/) {
      std::vector<Ranking> rankings;
      rankings.reserve(scores.size());
      for (const ExactMatrix& head : scores) rankings.emplace_back(head.row(i, unit));
      attention[i] = Attention(std::move(rankings), {unit, shape.head_width});
      for (size_t h = 0; h < scores.size(); ++h) attention[i].write_softmax(h, softmax[h].row(i));
    });
  }

  std::vector<Attention> attention;
  std::vector<Matrix> softmax;
};

bool are_constant(const std::vector<ExactMatrix>& values, size_t rows) {
  return std::ranges::all_of(values, [&](const ExactMatrix& head) {
    return std::ranges::all_of(index_range(0, rows), [&](size_t row) { return head.is_constant(row); });
  });
}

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

void Block::for_each_entry(const IsWanted& is_wanted,
                           const std::function<void(Entry, const Terms&)>& use) const {
  const int unit = std::min(common_unit(values), latents.exponent());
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
        use({rows[i], cols[j]}, {latents.at(i, cols[j], unit), columns.row(j), unit, attention[i]});
    }
  });
}

void for_each_block(const Problem& problem, const IsWanted& is_wanted, Product product,
                    const std::function<void(const Block&)>& use) {
  const Shape shape = problem.shape();
  std::vector<size_t> rows = index_range(0, shape.latents);
  const std::vector<size_t> cols = wanted_columns(rows, index_range(0, shape.width), is_wanted);
  std::erase_if(rows, [&](size_t row) { return !has_wanted({&row, 1}, cols, is_wanted); });
  constexpr double kCostOfANumber = 1000;  // Arbitrary: only a tiny case is not worth threads.
  const size_t threads = threads_for(kCostOfANumber * real(shape.numbers()));
  const Heads heads(problem, rows.size(), cols, product, threads);
  const size_t scores_in_a_row = std::max<size_t>(1, heads.size() * shape.keys());

  for_each_run(rows, kScoresAtOnce / scores_in_a_row, [&](Indices some_rows) {
    const ExactMatrix latents(take_rows(problem->latents, some_rows));
    // Where every key has the same values, any attention gives the same, and the scores are not needed.
    std::optional<Attending> flat;
    std::optional<Attending> scored;
    const auto use_columns = [&](Indices some_cols) {
      checkpoint({"exact arithmetic", some_rows[0] * shape.width + some_cols[0] * some_rows.size(),
                  shape.latents * shape.width});
      const std::vector<ExactMatrix> values = heads.values(some_cols);
      const bool is_flat = !scored && are_constant(values, some_cols.size());
      std::optional<Attending>& attending = is_flat ? flat : scored;
      if (!attending) {
        attending.emplace(is_flat
                              ? std::vector(heads.size(), ExactMatrix(Matrix(some_rows.size(), shape.keys())))
                              : heads.scores(latents),
                          some_rows.size(), shape, threads);
      }
      use({some_rows, some_cols, latents, attending->attention, attending->softmax, values, threads});
    };
    for_each_run(wanted_columns(some_rows, cols, is_wanted), kValuesAtOnce / scores_in_a_row, use_columns);
  });
}

}  // namespace resampler::exact
