// Mistakes in the block's options. Each has room only in a case that has its option.
#include <fmt/format.h>

#include <algorithm>

#include "mistakes/catalogue.hpp"

namespace resampler {
namespace {

using enum Feature;

Room with(Feature feature) {
  return [=](const Wiring& w) { return w.features.has(feature); };
}

bool has_input_norms(const Wiring& w) { return w.features.norms_inputs(); }
bool has_norm(const Wiring& w) { return w.features.has_norm(); }
bool has_items(const Wiring& w) { return w.shape.batch > 1; }

Variant turns_on(bool Wiring::* choice, const char* text) {
  return [=](Wiring& w, const Contract&) {
    w.*choice = true;
    return text;
  };
}

Variant leaves_out(const Room& has_room, const std::vector<Matrix Case::*>& tensors,
                   const std::string& text) {
  const auto leave_out = [=](Case& c) {
    for (const auto tensor : tensors) c.*tensor = {};
  };
  return only_if(has_room, rewrites(leave_out, text));
}

void repeat_first_item(Matrix& stack, size_t items) {
  const size_t rows = stack.rows() / std::max<size_t>(items, 1);
  stack = tabulate(stack.rows(), stack.cols(), [&](size_t i, size_t j) { return stack(i % rows, j); });
}

Variant changes_mask(void (*change)(std::span<double>), const char* text) {
  const auto rewrite = [=](Case& c) {
    for (size_t item = 0; item < c.mask.rows(); ++item) {
      const auto row = c.mask.row(item);
      change(row);
      // With no key left, a finite stand-in for -inf attends to them all.
      if (!c.spec.latents_in_keys && largest_size(row) == 0) std::ranges::fill(row, 1);
    }
  };
  return only_if(with(kMask), rewrites(rewrite, text));
}

std::vector<Variant> wrong_masks() {
  const auto leak = [](std::span<double> row) {
    const auto hidden = std::ranges::find(row, 0);
    if (hidden != row.end()) *hidden = 1;
  };
  return {
      changes_mask([](auto row) { std::ranges::fill(row, 1); },
                   "hidden feats get weight, as if there were no mask; set their scores to -inf"),
      changes_mask([](auto row) { std::ranges::transform(row, row.begin(), std::logical_not()); },
                   "the mask is inverted; true attends"),
      changes_mask(leak, "the first hidden feat gets weight"),
      changes_mask([](auto row) { std::ranges::sort(row, std::greater()); },
                   "the mask is taken for a length, but it may hide any feat"),
      only_if([](const Wiring& w) { return has_items(w) && w.features.has(kMask); },
              rewrites([](Case& c) { repeat_first_item(c.mask, c.spec.batch.mask); },
                       "every item gets the first one's mask")),
  };
}

std::vector<Variant> wrong_norms() {
  const auto is_layer_norm = [](const Wiring& w) { return has_norm(w) && w.spec.norm == Norm::kLayer; };
  const auto is_rms_norm = [](const Wiring& w) { return has_norm(w) && w.spec.norm == Norm::kRms; };
  std::vector<Variant> variants{
      only_if(is_layer_norm,
              turns_on(&Wiring::is_variance_unbiased, "a norm's variance is divided by n - 1; divide by n")),
      only_if(is_layer_norm, rewrites([](Case& c) { c.spec.norm = Norm::kRms; },
                                      "a layer norm keeps the mean; subtract it")),
      only_if(is_rms_norm, rewrites([](Case& c) { c.spec.norm = Norm::kLayer; },
                                    "an RMS norm subtracts the mean; keep it")),
      only_if(has_norm, turns_on(&Wiring::is_eps_outside_root,
                                 "a norm adds eps after the root; add it to the variance")),
      leaves_out(has_input_norms, {&Case::latents_norm_weight, &Case::latents_norm_bias},
                 "the latents are not normed"),
      leaves_out(has_input_norms, {&Case::feats_norm_weight, &Case::feats_norm_bias},
                 "the feats are not normed"),
      leaves_out(with(kQkNorm), {&Case::q_norm_weight, &Case::q_norm_bias}, "Q is not normed"),
      leaves_out(with(kQkNorm), {&Case::k_norm_weight, &Case::k_norm_bias}, "K is not normed"),
      leaves_out(is_layer_norm, {&Case::latents_norm_bias, &Case::feats_norm_bias, &Case::q_norm_bias},
                 "the norms' biases are not added"),
  };
  for (const double eps : {1e-5, 1e-6, 1e-12}) {
    variants.push_back(only_if([=](const Wiring& w) { return has_norm(w) && w.spec.eps != eps; },
                               rewrites([=](Case& c) { c.spec.eps = eps; },
                                        fmt::format("a norm's eps is about {:g}; use the given one", eps))));
  }
  return variants;
}

/// Moves each head to the group that it is wrongly given.
void tile_groups(Case& c) {
  const Shape shape = c.shape();
  const auto source = [&](size_t col) {
    const size_t head = col / shape.head_width;
    return (head % shape.group * shape.key_heads() + head / shape.group) * shape.head_width +
           col % shape.head_width;
  };
  for (Matrix* m : {&c.wq, &c.bq})
    *m = tabulate(m->rows(), m->cols(), [&](size_t i, size_t col) { return (*m)(i, source(col)); });
  c.wo = tabulate(c.wo.rows(), c.wo.cols(), [&](size_t row, size_t j) { return c.wo(source(row), j); });
}

std::string add_latents_to_keys(Wiring& w, const Contract& /*contract*/) {
  if (w.shape.latents_in_keys || w.shape.other_width > 0) return {};
  add_rewrite(w, [](Case& c) { c.spec.latents_in_keys = true; });
  for (size_t latent = 0; latent < w.shape.latents; ++latent) w.keys.push_back(w.shape.feats + latent);
  return "the latents are among the keys, though latents_in_keys is false";
}

}  // namespace

std::vector<Mistake> option_mistakes() {
  return {
      {"mask-wrong", wrong_masks()},
      {"norm-wrong", wrong_norms()},
      {"bias-wrong",
       {leaves_out(with(kBias), {&Case::bv}, "bv is not added"),
        leaves_out(with(kBias), {&Case::bo}, "bo is not added"),
        leaves_out(with(kBias), {&Case::bq}, "bq is not added"),
        leaves_out(with(kBias), {&Case::bq, &Case::bk, &Case::bv}, "the biases of Q, K and V are not added"),
        leaves_out(with(kBias), {&Case::bq, &Case::bk, &Case::bv, &Case::bo}, "no bias is added")}},
      {"groups-wrong",
       {only_if(
           [](const Wiring& w) { return w.shape.group > 1 && w.shape.key_heads() > 1; },
           rewrites(tile_groups,
                    "head i uses key head i % key heads; it needs i // group, as repeat_interleave gives"))}},
      {"positions-wrong",
       {only_if(with(kPositions),
                turns_on(&Wiring::positions_reach_values, "positions reach V; add them for Q and K only")),
        leaves_out(with(kPositions), {&Case::feats_pos}, "feats_pos is not added"),
        leaves_out(with(kPositions), {&Case::latents_pos}, "latents_pos is not added")}},
      {"batch-mixed",
       {only_if(has_items, rewrites([](Case& c) { repeat_first_item(c.feats, c.spec.batch.feats); },
                                    "every item gets the first one's feats")),
        only_if(has_items, rewrites([](Case& c) { repeat_first_item(c.latents, c.spec.batch.latents); },
                                    "every item gets the first one's latents"))}},
      {"latents-in-kv", {add_latents_to_keys}},
  };
}

}  // namespace resampler
