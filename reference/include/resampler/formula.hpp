// The block, written once, for one item. An algebra supplies the numbers: balls for the reference, and
// doubles with their noise for the judge. It has
//
//   input(tensor), stack(top, bottom)
//   plus(rows, tensor)               a vector is added to every row, and an absent tensor to none
//   norm(rows, weight, bias)         over each run of columns that is as wide as the weight
//   linear(site, rows, weight, bias)
//   by_head(projections, attend)     joins attend(q, k, v) over the heads, with the visible keys of each
//                                    head's group
//   scores(q, k), softmax(scores), mix(weights, v), add_residual(rows)
//
// The formula has two halves so that the judge can try many mistakes in the second on one result of the
// first.
#pragma once

#include "resampler/problem.hpp"

namespace resampler {

enum class Site { kQueries, kKeys, kValues, kOutput };

template <class Rows>
struct Projections {
  Rows q, k, v;
};

template <class Algebra, class Rows = Algebra::Rows>
Projections<Rows> projections(Algebra& a, const Problem& p) {
  const auto norm = [&](Rows rows, MatrixView weight, MatrixView bias) {
    return is_given(weight) ? a.norm(std::move(rows), weight, bias) : std::move(rows);
  };
  Rows x = norm(a.input(p->latents), p->latents_norm_weight, p->latents_norm_bias);
  Rows context = norm(a.input(p->feats), p->feats_norm_weight, p->feats_norm_bias);
  if (p->spec.latents_in_keys) context = a.stack(context, x);

  Rows v = a.linear(Site::kValues, context, p->wv, p->bv);
  Rows k = a.linear(Site::kKeys, a.plus(std::move(context), p.key_positions()), p->wk, p->bk);
  Rows q = a.linear(Site::kQueries, a.plus(std::move(x), p->latents_pos), p->wq, p->bq);
  return {norm(std::move(q), p->q_norm_weight, p->q_norm_bias),
          norm(std::move(k), p->k_norm_weight, p->k_norm_bias), std::move(v)};
}

template <class Algebra, class Rows>
Rows attention_heads(Algebra& a, const Projections<Rows>& qkv) {
  return a.by_head(
      qkv, [&](const auto& q, const auto& k, const auto& v) { return a.mix(a.softmax(a.scores(q, k)), v); });
}

template <class Algebra, class Rows>
Rows block_output(Algebra& a, const Problem& p, const Projections<Rows>& qkv) {
  Rows attention = a.linear(Site::kOutput, attention_heads(a, qkv), p->wo, p->bo);
  return p->spec.residual ? a.add_residual(std::move(attention)) : std::move(attention);
}

}  // namespace resampler
