#include "judge/model.hpp"

#include <algorithm>

#include "judge/attention_noise.hpp"
#include "resampler/execution.hpp"

namespace resampler {

Matrix offset_of(const Problem& problem, const std::function<double(double)>& convert) {
  return tabulate(problem.shape().rows(), problem.shape().width, [&](size_t i, size_t j) {
    const auto term = [&](double x) { return convert ? convert(x) : x; };
    return (problem->spec.residual ? term(problem->latents(i % problem->latents.rows(), j)) : 0) +
           (is_given(problem->bo) ? term(problem->bo(0, j)) : 0);
  });
}

/// The second half of the formula for one item, under some wiring.
class Model::Run : public RowAlgebra {
 public:
  Run(const Model& model, size_t index, const Wiring& wiring, Detail detail, Visit visit = {})
      : RowAlgebra(model.noise_, model.items_[index].problem, wiring, detail),
        top_scores(item_.shape().latents, item_.shape().heads),
        known_(model.items_[index]),
        shape_(item_.shape()),
        first_row_(index * shape_.latents),
        end_latent_(shape_.latents),
        visit_(std::move(visit)) {
    largest = known_.largest;
    std::ranges::partition_copy(wiring.keys, std::back_inserter(keys_), std::back_inserter(hidden_),
                                [&](size_t key) { return item_.is_visible(key); });
  }

  void keep_to(size_t latent) {
    first_latent_ = latent;
    end_latent_ = latent + 1;
  }

  /// One head's columns of K or V, with a row for each key.
  struct Head {
    NoisyFactor rows;
    Noisy copy = {};                      ///< What `rows` refers to, unless they could stay where they are.
    std::vector<double> term_sizes = {};  ///< Of V with its noise: see `sizes_of_terms`.
  };
  /// Some rows of one head.
  struct Queries {
    Noisy rows;
    size_t head, first;
    Matrix least_sigma;  ///< No score of a row has less noise than this.
  };
  struct Scores {
    const Queries& of;
    Noisy scaled;
  };
  struct Weights {
    Scores scores;
    Noisy p;
  };

  template <class F>
  Noisy by_head(const Projections<Noisy>& qkv, F attend) {
    const Noisy q = arranged(qkv.q, index_range(0, shape_.latents));
    // A split mixes the heads' columns. Otherwise each head is arranged by itself, in the cache.
    const Noisy split_k = wiring_.split ? arranged(qkv.k, keys_) : Noisy();
    const Noisy split_v = wiring_.split ? arranged(qkv.v, keys_) : Noisy();
    const Noisy& k = wiring_.split ? split_k : qkv.k;
    const Noisy& v = wiring_.split ? split_v : qkv.v;
    note_size(q.value, std::max(1.0, std::abs(wiring_.scale)));
    for (const Noisy* projection : {&qkv.k, &qkv.v}) note_size(projection->value);
    const Matrix blank(shape_.latents, shape_.inner());
    Noisy heads{blank, noisy_ ? blank : Matrix()};
    sample_ = heads.sigma;
    if (keys_.empty()) return heads;
    if (wiring_.softmax) mistaken_weights_ = mistaken_weights(q, k);
    // Code computes the hidden keys' scores too, and they can overflow.
    const Matrix hidden = noisy_ ? take_rows(qkv.k.value, hidden_) : Matrix();
    // Arbitrary: a block stays in the cache, yet has rows enough to pay for its passes over K and V.
    const size_t rows_at_once = std::max<size_t>(48, (1 << 16) / wiring_.keys.size());
    std::vector<double> shrinkages(shape_.heads);
    const auto attend_in_head = [&](size_t head, size_t /*worker*/) {
      const Noisy queries = queries_of(q, head);
      const Head keys = head_of(k, head, false);
      Head values = head_of(v, head, noisy_ || visit_);
      values.term_sizes = sizes_of_terms(values.copy.sigma);
      const Matrix centring =
          noisy_ ? noise_of_centring(queries.value, keys.rows.value) : Matrix(shape_.latents, 1);
      for (size_t first = first_latent_; first < end_latent_; first += rows_at_once) {
        checkpoint();
        const auto rows = index_range(first, std::min(end_latent_, first + rows_at_once));
        const Queries some{queries.rearranged([&](const Matrix& m) { return take_rows(m, rows); }), head,
                           first, take_rows(centring, rows)};
        if (hidden.rows() > 0) {
          note_size(dot_products(Operand::of(some.rows.value), columns_for(head, hidden)),
                    std::max(1.0, std::abs(wiring_.scale)));
        }
        const Noisy mean = attend(some, keys, values);
        paste(mean.value, heads.value, first, head * shape_.head_width);
        paste(mean.sigma, heads.sigma, first, head * shape_.head_width);
        shrinkages[head] = std::max(shrinkages[head], mean.shrinkage);
      }
    };
    constexpr size_t kCostOfAKey = 20;  // Arbitrary: of copying a head's entries, as so many more latents.
    constexpr size_t kMostThreads = 8;  // Each copies a head of K and V.
    const size_t threads = threads_for(real((shape_.latents + kCostOfAKey) * keys_.size() * shape_.inner()));
    parallel_for(shape_.heads, std::min(kMostThreads, threads), attend_in_head);
    heads.shrinkage = std::ranges::max(shrinkages);
    return heads;
  }

  Scores scores(const Queries& queries, const Head& keys) {
    Noisy result = product(queries.rows, keys.rows);
    note_size(result.value, std::max(1.0, std::abs(wiring_.scale)));
    for (double& x : result.value.cells()) x *= wiring_.scale;
    store(kScores, result.value);
    for (size_t i = 0; i < result.sigma.rows(); ++i) {
      for (double& x : result.sigma.row(i))
        x = std::max(x, queries.least_sigma(i, 0)) * std::abs(wiring_.scale);
      top_scores(queries.first + i, queries.head) = std::ranges::max(result.value.row(i));
    }
    return {queries, std::move(result)};
  }

  Weights softmax(Scores scores) const {
    const size_t offset = scores.of.head * shape_.latents + scores.of.first;
    Noisy p{wiring_.softmax
                ? take_rows(mistaken_weights_, index_range(offset, offset + scores.scaled.value.rows()))
                : scores.scaled.value};
    for (size_t i = 0; i < p.value.rows() && !wiring_.softmax; ++i) resampler::softmax(p.value.row(i));
    store(kProbabilities, p.value);
    if (noisy_ && noise_.dtype == Dtype::kFloat16) {  // Only there are small weights lost to underflow.
      p.sigma = entrywise([&](double x) { return std::min(std::abs(x), noise_.floor); }, p.value);
    }
    return {std::move(scores), std::move(p)};
  }

  Noisy mix(const Weights& weights, const Head& head) {
    const Matrix& values = head.copy.value;
    const Queries& of = weights.scores.of;
    const Noisy& scores = weights.scores.scaled;
    const Matrix& p = weights.p.value;
    Noisy mean =
        product(weights.p, head.rows.transposed(),
                noisy_ ? size_of_mixed_context(p, shape_.key_head(of.head), head.term_sizes) : Matrix());
    if (visit_) visit_({of.head, first_row_ + of.first, keys_, scores.value, p, values, mean.value});
    if (!noisy_) return mean;
    const SoftmaxNoise moved = softmax_noise(noise_, {scores, p, values, !wiring_.softmax}, mean.value);
    mean.sigma =
        entrywise([](double a, double b) { return std::sqrt(a * a + b * b); }, mean.sigma, moved.sigma);
    paste(moved.sample, sample_, of.first, of.head * shape_.head_width);
    return mean;
  }

  /// Only the output's.
  Noisy linear(Site /*site*/, Noisy heads, MatrixView weight, MatrixView bias) {
    if (wiring_.merge) heads = heads.rearranged(wiring_.merge);
    store(kHeads, heads.value);
    Noisy attention = project(heads, weight, bias, item_->spec.residual ? item_->latents : MatrixView());
    if (noisy_) {
      const Matrix alike = matrix_product(wiring_.merge ? wiring_.merge(sample_) : sample_, weight);
      attention.sigma = entrywise([](double sigma, double move) { return std::max(sigma, std::abs(move)); },
                                  attention.sigma, alike);
    }
    add(attention, bias, Noise(noise_.output_type));
    store(kAttention, attention.value);
    note_size(attention.value);
    return attention;
  }

  Noisy add_residual(Noisy attention) {
    // TF32 rounds the latents only where they are operands.
    Noisy residual{copy_of(item_->latents),
                   noisy_ ? Noise(noise_.output_type).conversion_error(item_->latents) : Matrix()};
    if (wiring_.residual == Wiring::Residual::kNormed && is_given(item_->latents_norm_weight))
      residual = norm(residual, item_->latents_norm_weight, item_->latents_norm_bias);
    if (wiring_.residual == Wiring::Residual::kQueries) residual = known_.qkv.q;
    if (wiring_.residual == Wiring::Residual::kBeforeProjection) residual = project(residual, item_->wo);
    for (size_t i = 0; i < attention.value.cells().size(); ++i) {
      const double added = residual.value.cells()[i];
      const double sum = attention.value.cells()[i] += wiring_.residual_weight * added;
      if (!noisy_) continue;
      // The parts of a split product may be added to the residual one by one.
      double& sigma = attention.sigma.cells()[i];
      sigma = std::hypot(sigma, residual.is_exact() ? 0 : residual.sigma.cells()[i],
                         noise_.output_unit() * std::hypot(sum, added));
    }
    note_size(attention.value);
    return attention;
  }

  Matrix top_scores;

 private:
  /// For each key, at least the root of the squared terms of any of its values, since storing them may cost
  /// a unit roundoff of that.
  std::vector<double> sizes_of_terms(const Matrix& sigma) const {
    return collect(index_range(0, sigma.rows()),
                   [&](size_t key) { return largest_size(sigma.row(key)) / noise_.unit; });
  }

  /// The size at which the sums over keys run if they are taken as (P C) Wv, where Wv may then cancel them.
  /// It is estimated from all the keys, and capped by the triangle inequality, lest a huge key without weight
  /// widen the allowance.
  Matrix size_of_mixed_context(const Matrix& weights, size_t key_head,
                               std::span<const double> term_sizes) const {
    Matrix sizes(weights.rows(), shape_.head_width);
    for (size_t i = 0; i < sizes.rows(); ++i) {
      double concentration = 0;
      double most = 0;
      for (size_t key = 0; key < weights.cols(); ++key) {
        concentration += square(weights(i, key));
        most += std::abs(weights(i, key)) * term_sizes[key];
      }
      for (size_t j = 0; j < sizes.cols(); ++j) {
        const size_t col = key_head * shape_.head_width + j;
        sizes(i, j) = std::min(
            std::sqrt(known_.value_terms(0, col) + concentration * known_.value_terms(1, col)), most);
      }
    }
    return sizes;
  }

  Noisy product(const Noisy& a, const NoisyFactor& b, const Matrix& start = {}) const {
    return noisy_ ? noise_.product(a, b, start) : Noisy{dot_products(Operand::of(a.value), b.value)};
  }

  template <class F>
  Noisy cut(const Noisy& whole, F part) const {
    return noisy_ ? whole.rearranged(part) : Noisy{part(whole.value)};
  }

  /// A row past the end is zeros.
  static Matrix gathered(const Operand& from, std::span<const size_t> rows) {
    Matrix picked = Matrix::unset(rows.size(), from.depth);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] < from.rows) {
        std::copy_n(from.take_rows(rows[i], 1).data, from.depth, picked.row(i).begin());
      } else {
        std::ranges::fill(picked.row(i), 0);
      }
    }
    return picked;
  }

  /// Rows of Q, K or V as the wiring sees them.
  Noisy arranged(const Noisy& projection, std::span<const size_t> rows) const {
    Noisy result = cut(projection, [&](const Matrix& from) {
      Matrix picked = gathered(Operand::of(from), rows);
      return wiring_.split ? wiring_.split(picked) : std::move(picked);
    });
    store(kProjections, result.value);
    return result;
  }

  Noisy queries_of(const Noisy& q, size_t head) const {
    return cut(q,
               [&](const Matrix& m) { return column_range(m, head * shape_.head_width, shape_.head_width); });
  }

  Operand columns_for(size_t head, const Matrix& k_or_v) const {
    return Operand::of(k_or_v).take_depth(shape_.key_head(head) * shape_.head_width, shape_.head_width);
  }

  /// Most wirings leave K and V as they are, and at model shapes copying them would take most of the time.
  Head head_of(const Noisy& whole, size_t head, bool needs_a_copy) const {
    const bool is_stored = !wiring_.split && (wiring_.stored_stages & kProjections) != 0;
    const std::vector<size_t> split_rows = index_range(0, wiring_.split ? keys_.size() : 0);
    const std::span<const size_t> rows = wiring_.split ? split_rows : keys_;
    const auto is_gap = [](size_t row, size_t next) { return next != row + 1; };
    const auto factor = [&](const Noisy& from, auto part) {
      return NoisyFactor{part(from.value), noisy_ ? part(from.sigma) : Operand(), from.shrinkage};
    };
    if (!needs_a_copy && !is_stored && rows.back() < whole.value.rows() &&
        std::ranges::adjacent_find(rows, is_gap) == rows.end()) {
      return {factor(whole,
                     [&](const Matrix& m) { return columns_for(head, m).take_rows(rows[0], rows.size()); })};
    }
    Noisy copy = cut(whole, [&](const Matrix& m) { return gathered(columns_for(head, m), rows); });
    if (is_stored) store(kProjections, copy.value);
    return {factor(copy, Operand::of), std::move(copy)};
  }

  /// The keys' mean may be taken off first, in the accumulator's type. A score then errs as the mean key's
  /// does.
  Matrix noise_of_centring(const Matrix& queries, const Operand& keys) const {
    Matrix mean(1, keys.depth);
    for (size_t key = 0; key < keys.rows; ++key) {
      std::ranges::transform(mean.cells(), std::span(keys.take_rows(key, 1).data, keys.depth),
                             mean.cells().begin(), std::plus());
    }
    for (double& x : mean.cells()) x /= real(keys.rows);
    const Noise accumulator(std::min(noise_.dtype, Dtype::kFloat32));
    const Matrix no_noise(1, keys.depth);
    return accumulator.product({queries}, {Operand::of(mean), Operand::of(no_noise)}).sigma;
  }

  /// A mistaken softmax may mix rows and heads, so it sees all the scores at once.
  Matrix mistaken_weights(const Noisy& q, const Noisy& k) {
    Matrix all(shape_.heads * shape_.latents, keys_.size());
    for (size_t head = 0; head < shape_.heads; ++head) {
      const Queries queries{queries_of(q, head), head, 0, Matrix(shape_.latents, 1)};
      paste(scores(queries, head_of(k, head, false)).scaled.value, all, head * shape_.latents, 0);
    }
    return wiring_.softmax(all);
  }

  const Item& known_;
  const Shape& shape_;
  size_t first_row_;
  size_t first_latent_ = 0, end_latent_;
  Visit visit_;
  std::vector<size_t> keys_, hidden_;  // The wiring's, by the mask.
  Matrix mistaken_weights_;
  Matrix sample_;  // SoftmaxNoise::sample, for the joined heads.
};

Model::Model(const Case& arguments, Dtype dtype, Detail most_detail)
    : Model(arguments, dtype, most_detail, Wiring(arguments)) {}

Model::Model(const Case& arguments, Dtype dtype, Detail most_detail, const Wiring& wiring)
    : arguments_(arguments), noise_(dtype) {
  const Problem problem(arguments);
  for (const size_t index : arguments.given()) {
    if (most_detail == Detail::kValuesAndAllowance)
      largest_input_ = std::max(largest_input_, largest_size(arguments.tensor(index).cells()));
  }
  for (size_t index = 0; index < problem.shape().items(); ++index) {
    const Problem item = problem.item(index);
    RowAlgebra algebra(noise_, item, wiring, most_detail);
    Projections<Noisy> qkv = projections(algebra, item);
    items_.push_back({item, std::move(qkv), std::move(algebra.value_terms), algebra.largest});
  }
}

void Model::visit_heads(const Visit& visit, std::optional<size_t> only_row) const {
  const Wiring right(arguments_);
  for (size_t index = 0; index < items_.size(); ++index) {
    if (only_row && *only_row / right.shape.latents != index) continue;
    Run run(*this, index, right, Detail::kValues, visit);
    if (only_row) run.keep_to(*only_row % right.shape.latents);
    attention_heads(run, items_[index].qkv);
  }
}

double Model::score_shrinkage() const {
  const auto of_item = [](const Item& item) { return item.qkv.q.shrinkage + item.qkv.k.shrinkage; };
  return of_item(*std::ranges::max_element(items_, {}, of_item)) +
         noise_.shrinkage_of_product(real(arguments_.shape().head_width));
}

Prediction Model::run_items(const Wiring& wiring, Detail detail) const {
  const Shape shape = arguments_.shape();
  const bool noisy = detail == Detail::kValuesAndAllowance;
  Prediction all{Matrix(shape.rows(), shape.width), noisy ? Matrix(shape.rows(), shape.width) : Matrix(),
                 Matrix(shape.rows(), shape.heads)};
  for (size_t index = 0; index < items_.size(); ++index) {
    Run run(*this, index, wiring, detail);
    const Noisy output = block_output(run, items_[index].problem, items_[index].qkv);
    paste(output.value, all.values, index * shape.latents, 0);
    paste(output.sigma, all.allowance, index * shape.latents, 0);
    paste(run.top_scores, all.top_scores, index * shape.latents, 0);
    all.largest = std::max(all.largest, run.largest);
  }
  if (!noisy) return all;
  for (double& x : all.allowance.cells()) x = std::isnan(x) ? HUGE_VAL : noise_.sigmas * x;
  all.largest = std::max(all.largest, largest_input_);
  return all;
}

Prediction Model::predict(const Wiring& wiring, Detail detail) const {
  if (wiring.rewrite) {
    Case rewritten = arguments_;
    wiring.rewrite(rewritten);
    return Model(rewritten, noise_.dtype, detail, wiring).run_items(wiring, detail);
  }
  return wiring.changes_projections()
             ? Model(arguments_, noise_.dtype, detail, wiring).run_items(wiring, detail)
             : run_items(wiring, detail);
}

}  // namespace resampler
