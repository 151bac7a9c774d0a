#pragma once

#include <algorithm>

#include "resampler/execution.hpp"
#include "resampler/problem.hpp"

namespace resampler {

inline constexpr double kDoubleOperationsPerBallOperation = 1000;

/// X @ W, a column at a time so that W is converted once and never held whole.
template <class Ball>
Grid<Ball> times(const Grid<Ball>& x, MatrixView w, std::string_view stage) {
  Grid<Ball> product(x.rows(), w.cols());
  const double work = kDoubleOperationsPerBallOperation * static_cast<double>(x.rows() * w.cells().size());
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
  parallel_for(w.cols(), threads_for(work), fill_column, stage);
  return product;
}

/// Shifting by the top score changes nothing, and makes that weight exactly 1 however vague the score is.
template <class Ball>
std::vector<Ball> softmax(const std::vector<Ball>& scores) {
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

/// The statement's formula.
template <class Ball>
Grid<Ball> formula(const Problem& problem) {
  const Shape shape = problem.shape();
  const Grid<Ball> latents = entrywise(Ball::from, problem->latents);
  const Grid<Ball> context = entrywise(Ball::from, stacked(problem->feats, problem->latents));
  const Grid<Ball> q = times(latents, problem->wq, "reference: Q");
  const Grid<Ball> k = times(context, problem->wk, "reference: K");
  const Grid<Ball> v = times(context, problem->wv, "reference: V");
  const Ball scale = Ball::inverse_sqrt(shape.head_width);

  Grid<Ball> heads(shape.latents, shape.inner());
  const auto attend = [&](size_t task, size_t /*worker*/) {
    const size_t i = task / shape.heads;
    const size_t first = task % shape.heads * shape.head_width;
    const size_t end = first + shape.head_width;
    std::vector<Ball> scores(shape.keys());
    for (size_t j = 0; j < shape.keys(); ++j) {
      for (size_t c = first; c < end; ++c) scores[j] = scores[j] + q(i, c) * k(j, c);
      scores[j] = scores[j] * scale;
    }
    const std::vector<Ball> weights = softmax(scores);
    for (size_t j = 0; j < shape.keys(); ++j) {
      for (size_t c = first; c < end; ++c) heads(i, c) = heads(i, c) + weights[j] * v(j, c);
    }
  };
  const auto work =
      static_cast<double>(shape.latents * shape.keys() * (2 * shape.inner() + 30 * shape.heads));
  parallel_for(shape.latents * shape.heads, threads_for(kDoubleOperationsPerBallOperation * work), attend,
               "reference: attention");

  return entrywise(std::plus{}, times(heads, problem->wo, "reference: output"), latents);
}

}  // namespace resampler
