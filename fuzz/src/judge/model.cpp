#include "judge/model.hpp"

#include <algorithm>
#include <numeric>

#include "judge/attention_noise.hpp"
#include "resampler/execution.hpp"
#include "resampler/fast.hpp"

namespace resampler {
namespace {

Matrix softmax_rows(Matrix scores) {
  for (size_t i = 0; i < scores.rows(); ++i) softmax(scores.row(i));
  return scores;
}

}  // namespace

void softmax(std::span<double> row, double least_shift, double epsilon) {
  const double shift = std::max(least_shift, std::ranges::max(row));
  double total = epsilon;
  for (double& x : row) total += x = exp_or_zero(x - shift);
  for (double& x : row) x /= total;
}

/// One evaluation.
struct Model::Run {
  const Model& model;
  const Wiring& wiring;
  Detail detail;
  std::function<void(const HeadBlock&)> visit = {};
  Shape shape = model.arguments_.shape();
  Prediction prediction{{}, {}, Matrix(shape.latents, shape.heads)};

  bool noisy() const { return detail == kValuesAndAllowance; }

  void note_size(const Matrix& matrix) {
    if (!noisy()) return;
    double largest = prediction.largest;
    for (const double x : matrix.cells()) {
      if (!(std::abs(x) <= largest)) [[unlikely]]
        largest = std::isnan(x) ? HUGE_VAL : std::abs(x);
    }
    prediction.largest = largest;
  }

  void store(Stage stage, Matrix& matrix) const {
    if ((wiring.stored_stages & stage) == 0) return;
    for (double& x : matrix.cells()) x = wiring.store(x);
  }

  /// The size at which the sums over keys run if they are taken as (P C) Wv, where Wv may then cancel them.
  Matrix size_of_mixed_context(const Matrix& weights, size_t head) const {
    Matrix sizes(weights.rows(), shape.head_width);
    for (size_t i = 0; i < sizes.rows(); ++i) {
      const auto row = weights.row(i);
      const double concentration = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
      for (size_t j = 0; j < sizes.cols(); ++j) {
        const size_t col = head * shape.head_width + j;
        sizes(i, j) = std::sqrt(model.value_terms_(0, col) + concentration * model.value_terms_(1, col));
      }
    }
    return sizes;
  }

  Noisy product(const Noisy& a, const Noisy& b, const Matrix& start = {}) const {
    return noisy() ? model.noise_.product(a, b.value, b.sigma, b.shrinkage, start)
                   : Noisy{matrix_product(a.value, b.value)};
  }

  /// Rows of Q, K or V as the wiring sees them.
  Noisy arranged(const Noisy& projection, std::span<const size_t> rows) const {
    const auto pick = [&](const Matrix& from) {
      Matrix picked(rows.size(), from.cols());
      for (size_t i = 0; i < rows.size(); ++i) {
        if (rows[i] < from.rows()) std::ranges::copy(from.row(rows[i]), picked.row(i).begin());
      }
      return wiring.split ? wiring.split(picked) : picked;
    };
    Noisy result = noisy() ? projection.rearranged(pick) : Noisy{pick(projection.value)};
    store(kProjections, result.value);
    return result;
  }

  Noisy head_of(const Noisy& whole, size_t head) const {
    const auto cut = [&](const Matrix& m) {
      return column_range(m, head * shape.head_width, shape.head_width);
    };
    return noisy() ? whole.rearranged(cut) : Noisy{cut(whole.value)};
  }

  Noisy transposed_head_of(const Noisy& whole, size_t head) const {
    return head_of(whole, head).rearranged([](const Matrix& m) { return transposed(m); });
  }

  /// The keys' mean may be taken off first, in the accumulator's type. A score then errs as the mean key's
  /// does.
  Matrix noise_of_centring(const Matrix& queries, const Matrix& transposed_keys) const {
    const Matrix mean = tabulate(transposed_keys.rows(), 1, [&](size_t col, size_t) {
      const auto keys = transposed_keys.row(col);
      return std::reduce(keys.begin(), keys.end()) / real(keys.size());
    });
    const Noise accumulator(std::min(model.noise_.dtype, Dtype::kFloat32));
    return accumulator.product({queries}, mean, {}, 0, {}).sigma;
  }

  /// No score has less noise than its query's `least_sigma`.
  Noisy scores(const Noisy& queries, const Noisy& transposed_keys, std::span<const double> least_sigma) {
    Noisy result = product(queries, transposed_keys);
    note_size(result.value);
    for (double& x : result.value.cells()) x *= wiring.scale;
    for (size_t i = 0; i < least_sigma.size(); ++i) {
      for (double& x : result.sigma.row(i)) x = std::max(x, least_sigma[i]) * std::abs(wiring.scale);
    }
    store(kScores, result.value);
    return result;
  }

  /// A mistaken softmax may mix rows and heads, so it sees all the scores at once.
  Matrix mistaken_weights(const Noisy& q, const Noisy& k) {
    Matrix all(shape.heads * shape.latents, wiring.keys.size());
    for (size_t head = 0; head < shape.heads; ++head) {
      paste(scores(head_of(q, head), transposed_head_of(k, head), {}).value, all, head * shape.latents, 0);
    }
    return wiring.softmax(all);
  }

  /// The joined heads; `sample` gets SoftmaxNoise::sample.
  Noisy attend(const Noisy& q, Matrix& sample) {
    // Most wirings leave K and V as they are, and at model shapes copying them would take most of the time.
    const bool as_they_are = !wiring.split && (wiring.stored_stages & kProjections) == 0 &&
                             wiring.keys == index_range(0, shape.keys());
    const Noisy arranged_k = as_they_are ? Noisy() : arranged(model.k_, wiring.keys);
    const Noisy arranged_v = as_they_are ? Noisy() : arranged(model.v_, wiring.keys);
    const Noisy& k = as_they_are ? model.k_ : arranged_k;
    const Noisy& v = as_they_are ? model.v_ : arranged_v;
    for (const Noisy* projection : {&q, &k, &v}) note_size(projection->value);
    const Matrix blank(shape.latents, shape.inner());
    Noisy heads{blank, noisy() ? blank : Matrix()};
    sample = heads.sigma;
    if (wiring.keys.empty()) return heads;
    const Matrix all_weights = wiring.softmax ? mistaken_weights(q, k) : Matrix();
    // Arbitrary: a block stays in the cache, yet has rows enough to pay for its passes over K and V.
    const size_t rows_at_once = std::max<size_t>(48, (1 << 16) / wiring.keys.size());
    for (size_t head = 0; head < shape.heads; ++head) {
      const Noisy queries = head_of(q, head);
      const Noisy keys = transposed_head_of(k, head);
      const Noisy values = head_of(v, head);
      const Matrix centring = noisy() ? noise_of_centring(queries.value, keys.value) : Matrix();
      for (size_t first = 0; first < shape.latents; first += rows_at_once) {
        checkpoint();
        const auto rows = index_range(first, std::min(shape.latents, first + rows_at_once));
        const Noisy s =
            scores(queries.rearranged([&](const Matrix& m) { return take_rows(m, rows); }), keys,
                   noisy() ? centring.cells().subspan(first, rows.size()) : std::span<const double>());
        for (size_t i = 0; i < rows.size() && noisy(); ++i) {
          prediction.top_scores(rows[i], head) = std::ranges::max(s.value.row(i));
        }
        const size_t offset = head * shape.latents + first;
        Noisy p{wiring.softmax ? take_rows(all_weights, index_range(offset, offset + rows.size()))
                               : softmax_rows(s.value)};
        store(kProbabilities, p.value);
        if (noisy() &&
            model.noise_.dtype == Dtype::kFloat16) {  // Only there are small weights lost to underflow.
          p.sigma = entrywise([&](double x) { return std::min(std::abs(x), model.noise_.floor); }, p.value);
        }
        const Noisy mean = product(p, values, noisy() ? size_of_mixed_context(p.value, head) : Matrix());
        paste(mean.value, heads.value, first, head * shape.head_width);
        if (visit) visit({head, first, s.value, p.value, values.value, mean.value});
        if (!noisy()) continue;
        heads.shrinkage = std::max(heads.shrinkage, mean.shrinkage);
        const SoftmaxNoise moved =
            softmax_noise(model.noise_, {s, p.value, values.value, !wiring.softmax}, mean.value);
        paste(entrywise([](double a, double b) { return std::sqrt(a * a + b * b); }, mean.sigma, moved.sigma),
              heads.sigma, first, head * shape.head_width);
        paste(moved.sample, sample, first, head * shape.head_width);
      }
    }
    return heads;
  }

  Prediction finish() {
    const Case& arguments = model.arguments_;
    const Noisy q = arranged(model.q_, index_range(0, shape.latents));
    Matrix sample;
    Noisy heads = attend(q, sample);
    if (wiring.merge) heads = heads.rearranged(wiring.merge);
    store(kHeads, heads.value);
    Noisy attention = model.project(heads, arguments.wo, detail, arguments.latents);
    store(kAttention, attention.value);

    // TF32 rounds the latents only where they are operands.
    const Noise& noise = model.noise_;
    Noisy residual{arguments.latents,
                   noisy() ? Noise(noise.output_type).conversion_error(arguments.latents) : Matrix()};
    if (wiring.residual == Wiring::Residual::kQueries) residual = model.q_;
    if (wiring.residual == Wiring::Residual::kBeforeProjection) {
      residual = model.project(residual, arguments.wo, detail);
    }
    prediction.values = entrywise([&](double a, double r) { return a + wiring.residual_weight * r; },
                                  attention.value, residual.value);
    if (!noisy()) return std::move(prediction);

    for (const Matrix* input : arguments.matrices()) note_size(*input);
    note_size(attention.value);
    note_size(prediction.values);
    const Matrix alike = matrix_product(wiring.merge ? wiring.merge(sample) : sample, arguments.wo);
    prediction.allowance = tabulate(shape.latents, shape.width, [&](size_t i, size_t j) {
      // The parts of a split product may be added to the residual one by one.
      const double last_sums =
          noise.output_unit() * std::hypot(prediction.values(i, j), residual.value(i, j));
      const double sigma = std::hypot(std::max(attention.sigma(i, j), std::abs(alike(i, j))),
                                      residual.is_exact() ? 0 : residual.sigma(i, j), last_sums);
      return std::isnan(sigma) ? HUGE_VAL : noise.sigmas * sigma;
    });
    return std::move(prediction);
  }
};

Model::Model(const Case& arguments, Dtype dtype, Detail most_detail) : arguments_(arguments), noise_(dtype) {
  const Noisy context = input(stacked(arguments.feats, arguments.latents), most_detail);
  q_ = project(input(arguments.latents, most_detail), arguments.wq, most_detail);
  k_ = project(context, arguments.wk, most_detail);
  v_ = project(context, arguments.wv, most_detail);
  if (most_detail == kValues) return;
  Matrix moments(2, context.value.cols());
  const double share = 1 / real(context.value.rows());
  for (size_t key = 0; key < context.value.rows(); ++key) {
    for (size_t col = 0; col < moments.cols(); ++col) {
      moments(0, col) += share * context.value(key, col);
      moments(1, col) += share * context.value(key, col) * context.value(key, col);
    }
  }
  for (double& mean : moments.row(0)) mean *= mean;
  value_terms_ = matrix_product(moments, entrywise(std::multiplies(), arguments.wv, arguments.wv));
}

Noisy Model::input(const Matrix& matrix, Detail detail) const {
  return {matrix, detail == kValues ? Matrix() : noise_.conversion_error(matrix)};
}

Noisy Model::project(const Noisy& rows, const Matrix& weight, Detail detail, const Matrix& start) const {
  if (detail == kValues) return {matrix_product(rows.value, weight)};
  return noise_.product(rows, weight, noise_.conversion_error(weight), 0, start);
}

void Model::visit_heads(const std::function<void(const HeadBlock&)>& visit) const {
  const Wiring right(arguments_.shape());
  Matrix no_sample;
  Run{*this, right, kValues, visit}.attend(q_, no_sample);
}

double Model::score_shrinkage() const {
  return q_.shrinkage + k_.shrinkage + noise_.shrinkage_of_product(real(arguments_.shape().head_width));
}

Prediction Model::predict(const Wiring& wiring, Detail detail) const {
  if (!wiring.rewrite) return Run{*this, wiring, detail}.finish();
  Case rewritten = arguments_;
  wiring.rewrite(rewritten);
  const Model model(rewritten, noise_.dtype, detail);
  return Run{model, wiring, detail}.finish();
}

}  // namespace resampler
