#pragma once

#include <algorithm>

#include "resampler/execution.hpp"
#include "resampler/formula.hpp"

namespace resampler {

inline constexpr double kDoubleOperationsPerBallOperation = 1000;

/// The formula's operations on balls, for one item.
template <class Ball>
class BallAlgebra {
 public:
  using Rows = Grid<Ball>;

  explicit BallAlgebra(const Problem& problem)
      : problem_(problem),
        scale_(problem->spec.scale ? Ball::from(*problem->spec.scale)
                                   : Ball::inverse_sqrt(problem.shape().head_width)) {}

  static Rows input(MatrixView tensor) { return entrywise(Ball::from, tensor); }
  static Rows stack(const Rows& top, const Rows& bottom) { return stacked(top, bottom); }

  static Rows plus(Rows rows, MatrixView tensor) {
    if (!is_given(tensor)) return rows;
    const Rows addend = input(tensor);
    return tabulate(rows.rows(), rows.cols(),
                    [&](size_t i, size_t j) { return rows(i, j) + addend(i % addend.rows(), j); });
  }

  Rows norm(Rows rows, MatrixView weight, MatrixView bias) const {
    const size_t size = weight.cols();
    const Rows weights = input(weight);
    const Rows biases = is_given(bias) ? input(bias) : Rows(1, size);
    const Ball share = reciprocal(Ball::from(real(size)));
    for (size_t first = 0; first < rows.cells().size(); first += size) {
      const auto run = rows.cells().subspan(first, size);
      Ball sum;
      Ball squares;
      if (problem_->spec.norm == Norm::kLayer) {
        for (const Ball& x : run) sum = sum + x;
        for (Ball& x : run) x = x - sum * share;
      }
      for (Ball& x : run) {
        x = tightened(x);
        squares = squares + x * x;
      }
      const Ball gain = inverse_sqrt_with(squares * share, problem_->spec.eps);
      for (size_t c = 0; c < size; ++c) run[c] = run[c] * gain * weights(0, c) + biases(0, c);
      checkpoint();
    }
    return rows;
  }

  /// A column at a time, so that the weight is converted once and never held whole.
  static Rows linear(Site site, const Rows& x, MatrixView w, MatrixView bias) {
    constexpr std::array kStages{"reference: Q", "reference: K", "reference: V", "reference: output"};
    Rows product(x.rows(), w.cols());
    const auto fill_column = [&](size_t col, size_t /*worker*/) {
      std::vector<std::pair<size_t, Ball>> column;
      for (size_t k = 0; k < w.rows(); ++k) {
        if (w(k, col) != 0) column.emplace_back(k, Ball::from(w(k, col)));
      }
      for (size_t row = 0; row < x.rows(); ++row) {
        Ball sum;
        for (const auto& [k, weight] : column) sum = sum + x(row, k) * weight;
        product(row, col) = sum;
        checkpoint();
      }
    };
    parallel_for(w.cols(), threads(x.rows() * w.cells().size()), fill_column,
                 kStages.at(static_cast<size_t>(site)));
    return plus(std::move(product), bias);
  }

  /// One head's columns of the visible rows.
  struct Head {
    const Rows& rows;
    std::span<const size_t> visible;
    size_t first, width;

    std::span<const Ball> operator[](size_t key) const {
      return rows.row(visible[key]).subspan(first, width);
    }
  };

  /// `attend` gets one latent at a time.
  template <class F>
  Rows by_head(const Projections<Rows>& qkv, F attend) const {
    const Shape& shape = problem_.shape();
    const size_t width = shape.head_width;
    const std::vector<size_t> visible = problem_.visible_keys();
    Rows heads(shape.latents, shape.inner());
    const auto attend_one = [&](size_t task, size_t /*worker*/) {
      const size_t latent = task / shape.heads;
      const size_t head = task % shape.heads;
      const size_t shared = shape.key_head(head) * width;
      std::ranges::move(attend(qkv.q.row(latent).subspan(head * width, width),
                               Head{qkv.k, visible, shared, width}, Head{qkv.v, visible, shared, width}),
                        &heads(latent, head * width));
    };
    constexpr size_t kCostOfExp = 30;
    parallel_for(shape.latents * shape.heads,
                 threads(shape.latents * visible.size() * (2 * shape.inner() + kCostOfExp * shape.heads)),
                 attend_one, "reference: attention");
    return heads;
  }

  std::vector<Ball> scores(std::span<const Ball> query, const Head& keys) const {
    std::vector<Ball> result(keys.visible.size());
    for (size_t j = 0; j < result.size(); ++j) {
      for (size_t c = 0; c < query.size(); ++c) result[j] = result[j] + query[c] * keys[j][c];
      result[j] = result[j] * scale_;
    }
    return result;
  }

  /// Shifting by the top score changes nothing, and makes that weight exactly 1 however vague the score is.
  static std::vector<Ball> softmax(const std::vector<Ball>& scores) {
    const auto top = std::ranges::max_element(scores, {}, &Ball::mid);
    std::vector<Ball> weights;
    Ball total;
    for (const Ball& score : scores) {
      weights.push_back(&score == &*top ? Ball::one() : exp(score - *top));
      total = total + weights.back();
      checkpoint();
    }
    const Ball share = reciprocal(total);
    for (Ball& weight : weights) weight = weight * share;
    return weights;
  }

  static std::vector<Ball> mix(const std::vector<Ball>& weights, const Head& values) {
    std::vector<Ball> mean(values.width);
    for (size_t j = 0; j < weights.size(); ++j) {
      for (size_t c = 0; c < mean.size(); ++c) mean[c] = mean[c] + weights[j] * values[j][c];
    }
    return mean;
  }

  Rows add_residual(Rows rows) const { return plus(std::move(rows), problem_->latents); }

 private:
  static size_t threads(size_t operations) {
    return threads_for(kDoubleOperationsPerBallOperation * real(operations));
  }

  const Problem& problem_;
  Ball scale_;
};

}  // namespace resampler
