#include "resampler/exact.hpp"

#include <fmt/format.h>

#include <cmath>

#include "exact/entry.hpp"
#include "exact/exact_matrix.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace exact {
namespace {

// Arbitrary: how many scores, and how many values, are held as integers at once.
constexpr size_t kScoresAtOnce = 400'000;
constexpr size_t kValuesAtOnce = 200'000;

using Indices = std::span<const size_t>;

bool is_zero(double x) { return x == 0; }

/// Calls `f` on runs of at most `size` indices, and of at least one.
template <class F>
void for_each_run(Indices all, size_t size, F f) {
  size = std::max<size_t>(size, 1);
  for (size_t first = 0; first < all.size(); first += size)
    f(all.subspan(first, std::min(size, all.size() - first)));
}

std::vector<size_t> open_columns(const PartialAnswer& answer, Indices rows, Indices among) {
  std::vector<size_t> cols;
  std::ranges::copy_if(among, std::back_inserter(cols), [&](size_t col) {
    return std::ranges::any_of(rows, [&](size_t row) { return answer.is_open({row, col}); });
  });
  return cols;
}

/// Takes rows x to x (C W)^T, for C = [feats; latents] and one head's columns W of a weight. Scores are that
/// for queries and Wk, and values for columns of Wo and Wv.
class AlongKeys {
 public:
  AlongKeys() = default;
  AlongKeys(const Matrix& weight, const ExactMatrix& context, size_t rows_to_come, Product product)
      : first_(transposed(weight)), product_(product) {
    constexpr size_t kLongerNumbers = 3;  // Tuned: x W^T has about three times the digits of W.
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

/// The open entries, a few rows and then a few columns at a time. Only heads that reach them take part.
class Solver {
 public:
  Solver(const Problem& problem, PartialAnswer& answer, Product product)
      : problem_(problem), shape_(problem.shape()), answer_(answer), product_(product) {}

  void run() {
    const std::vector<size_t> rows = answer_.open_rows();
    const std::vector<size_t> cols = open_columns(answer_, rows, index_range(0, shape_.width));
    prepare_heads(rows.size(), cols);
    const size_t scores_in_a_row = std::max<size_t>(1, heads_.size() * shape_.keys());
    for_each_run(rows, kScoresAtOnce / scores_in_a_row, [&](Indices some_rows) {
      attend(some_rows);
      for_each_run(open_columns(answer_, some_rows, cols), kValuesAtOnce / scores_in_a_row,
                   [&](Indices some_cols) {
                     checkpoint({"exact arithmetic", some_rows[0] * shape_.width + some_cols[0],
                                 shape_.latents * shape_.width});
                     std::vector<ExactMatrix> values(heads_.size());
                     for_each_head([&](size_t h) {
                       values[h] = heads_[h].values(ExactMatrix(output_weights(heads_[h].first, some_cols)));
                     });
                     narrow_in_doubles(some_rows, some_cols, values);
                     settle(some_rows, some_cols, values);
                   });
    });
  }

 private:
  struct Head {
    size_t first;  // Column of the projections.
    AlongKeys scores = {}, values = {};
  };

  /// Exact arithmetic is dear enough for any case but a tiny one to be worth threads.
  void in_parallel(size_t count, const std::function<void(size_t)>& task) const {
    constexpr double kCostOfANumber = 1000;
    parallel_for(count, threads_for(kCostOfANumber * real(shape_.numbers())),
                 [&](size_t i, size_t) { task(i); });
  }
  void for_each_head(const std::function<void(size_t)>& task) const { in_parallel(heads_.size(), task); }

  Matrix of_head(MatrixView weight, size_t first) const {
    return column_range(weight, first, shape_.head_width);
  }
  Matrix output_weights(size_t first, Indices cols) const {
    return tabulate(cols.size(), shape_.head_width,
                    [&](size_t i, size_t k) { return problem_->wo(first + k, cols[i]); });
  }

  void prepare_heads(size_t rows, Indices cols) {
    for (size_t first = 0; first < shape_.inner(); first += shape_.head_width) {
      if (std::ranges::all_of(output_weights(first, cols).cells(), is_zero) ||
          std::ranges::all_of(of_head(problem_->wv, first).cells(), is_zero))
        continue;
      heads_.push_back({first});
    }
    if (heads_.empty()) return;
    context_ = ExactMatrix(transposed(stacked(problem_->feats, problem_->latents)));
    for_each_head([&](size_t h) {
      heads_[h].scores = {of_head(problem_->wk, heads_[h].first), context_, rows, product_};
      heads_[h].values = {of_head(problem_->wv, heads_[h].first), context_, cols.size(), product_};
    });
  }

  void attend(Indices rows) {
    latents_ = ExactMatrix(take_rows(problem_->latents, rows));
    std::vector<ExactMatrix> scores(heads_.size());
    for_each_head([&](size_t h) {
      scores[h] =
          heads_[h].scores(latents_.times(ExactMatrix(of_head(problem_->wq, heads_[h].first)), product_));
    });
    const int unit = common_unit(scores);
    attention_.assign(rows.size(), Attention({}, {unit, shape_.head_width}));
    softmax_.assign(heads_.size(), Matrix(rows.size(), shape_.keys()));
    in_parallel(rows.size(), [&](size_t i) {
      std::vector<Ranking> rankings;
      rankings.reserve(scores.size());
      for (const ExactMatrix& head : scores) rankings.emplace_back(head.row(i, unit));
      attention_[i] = Attention(std::move(rankings), {unit, shape_.head_width});
      for (size_t h = 0; h < heads_.size(); ++h) attention_[i].write_softmax(h, softmax_[h].row(i));
    });
  }

  /// With exact scores and values rounded once, doubles settle every entry that is not very near a boundary.
  void narrow_in_doubles(Indices rows, Indices cols, const std::vector<ExactMatrix>& values) {
    // Derived: 16 roundoffs in a weight, 4 in a value, one for each term of the sums, and as many again to
    // spare.
    const double relative_error = 0x1p-52 * real(20 + shape_.keys() + heads_.size());
    // Derived: a double is on a boundary or 2^-82 away, so of attention under 2^-186 only the sign matters.
    // It is scaled up to that size, lest it underflow.
    constexpr int kNegligible = -200;
    int ceiling = 100 * kNegligible;
    for (const ExactMatrix& head : values) ceiling = std::max(ceiling, head.ceiling());
    const int shift = std::max(0, kNegligible - ceiling);
    std::vector<Matrix> sums(heads_.size());
    std::vector<Matrix> radii(heads_.size());
    for_each_head([&](size_t h) {
      const Matrix rounded = transposed(values[h].rounded(shift));
      sums[h] = product_(softmax_[h], rounded);
      radii[h] = product_(entrywise([&](double p) { return relative_error * p + 0x1p-99; }, softmax_[h]),
                          entrywise([](double z) { return std::abs(z) + 0x1p-890; }, rounded));
    });
    for (size_t i = 0; i < rows.size(); ++i) {
      for (size_t j = 0; j < cols.size(); ++j) {
        double sum = 0;
        for (const Matrix& part : sums) sum += part(i, j);
        Interval entry = exact_sum(problem_->latents(rows[i], cols[j]), sum);
        for (const Matrix& part : radii) entry.radius += part(i, j);
        answer_.narrow({rows[i], cols[j]}, entry);
      }
    }
  }

  void settle(Indices rows, Indices cols, const std::vector<ExactMatrix>& values) {
    const int unit = std::min(common_unit(values), latents_.exponent());
    Grid<HeadValues> columns(cols.size(), heads_.size());
    in_parallel(cols.size(), [&](size_t j) {
      if (open_columns(answer_, rows, cols.subspan(j, 1)).empty()) return;
      for (size_t h = 0; h < heads_.size(); ++h) {
        HeadValues& head = columns(j, h);
        head.is_constant = values[h].is_constant(j);
        head.by_key = head.is_constant ? std::vector{values[h].at(j, 0, unit)} : values[h].row(j, unit);
        const auto [least, most] = std::ranges::minmax_element(head.by_key);
        head.largest = std::max<Integer>(-*least, *most);
      }
    });
    Grid<std::optional<Rounded>> results(rows.size(), cols.size());
    in_parallel(rows.size(), [&](size_t i) {
      for (size_t j = 0; j < cols.size(); ++j) {
        if (!answer_.is_open({rows[i], cols[j]})) continue;
        checkpoint();
        results(i, j) = round_entry(latents_.at(i, cols[j], unit), columns.row(j), unit, attention_[i]);
        if (results(i, j)) continue;
        throw Undecided(fmt::format(
            "output[{}][{}] is so near a rounding boundary that neither its side nor a tie could be proved",
            rows[i], cols[j]));
      }
    });
    for (size_t i = 0; i < rows.size(); ++i) {
      for (size_t j = 0; j < cols.size(); ++j) {
        if (const auto& result = results(i, j); result && result->is_tie) {
          answer_.settle_tie({rows[i], cols[j]}, result->units);
        } else if (result) {
          answer_.settle({rows[i], cols[j]}, result->units);
        }
      }
    }
  }

  /// At most 0.
  static int common_unit(const std::vector<ExactMatrix>& matrices) {
    int unit = 0;
    for (const ExactMatrix& matrix : matrices) unit = std::min(unit, matrix.exponent());
    return unit;
  }

  const Problem& problem_;
  Shape shape_;
  PartialAnswer& answer_;
  Product product_;
  ExactMatrix context_;  // Transposed.
  std::vector<Head> heads_;
  // Of the rows in hand:
  ExactMatrix latents_;
  std::vector<Attention> attention_;
  std::vector<Matrix> softmax_;  // For each head.
};

}  // namespace
}  // namespace exact

Matrix plain_product(MatrixView a, MatrixView b) {
  Matrix product(a.rows(), b.cols());
  for (size_t i = 0; i < a.rows(); ++i) {
    for (size_t k = 0; k < a.cols(); ++k) {
      const double factor = a(i, k);
      for (size_t j = 0; j < b.cols(); ++j) product(i, j) += factor * b(k, j);
    }
  }
  return product;
}

void settle_exactly(const Problem& problem, PartialAnswer& answer, Product product) {
  if (!answer.open_rows().empty()) exact::Solver(problem, answer, product).run();
}

}  // namespace resampler
