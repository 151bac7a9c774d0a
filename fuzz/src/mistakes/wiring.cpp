// Mistakes in the scale, the weights and the residual.
#include <fmt/ranges.h>

#include <bit>

#include "mistakes/catalogue.hpp"

namespace resampler {
namespace {

Variant divides_by(std::string_view name, double (*divisor)(const Shape&)) {
  return [=](Wiring& w, const Contract&) -> std::string {
    if (1 / divisor(w.shape) == w.right_scale()) return {};
    w.scale = 1 / divisor(w.shape);
    return fmt::format(
        "scores are {}; {}",
        name == "1" ? "not scaled" : fmt::format("divided by {} = {:.4g}", name, divisor(w.shape)),
        right_scaling(w, "the head width needs", 4));
  };
}

/// If Wk has the shape of Wq.
Variant if_alike(const Variant& variant) {
  return only_if([](const Wiring& w) { return w.shape.group == 1 && w.shape.other_width == 0; }, variant);
}

Variant if_square(const Variant& variant) {
  return if_alike(only_if([](const Wiring& w) { return w.shape.width == w.shape.inner(); }, variant));
}

std::vector<Variant> transposed_weights() {
  std::vector<Variant> variants;
  for (const unsigned chosen : {15, 8, 1, 2, 4, 7, 3, 6, 5, 9, 10, 11, 12, 13, 14}) {
    variants.push_back(if_square([=](Wiring& w, const Contract&) {
      std::vector<std::string_view> names;
      for (size_t m = 2; m < kRequiredTensors; ++m) {
        if ((chosen >> (m - 2) & 1) == 0) continue;
        names.push_back(kTensors[m].name);
        add_rewrite(w, [m](Case& c) { c.tensor(m) = transposed(c.tensor(m)); });
      }
      return fmt::format("{} {} applied as X @ W.T, the way nn.Linear does; the block applies X @ W",
                         fmt::join(names, ", "), names.size() == 1 ? "is" : "are");
    }));
  }
  return variants;
}

Variant residual(Wiring::Residual kind, double weight, const char* text) {
  return [=](Wiring& w, const Contract&) -> std::string {
    if (w.features.has(Feature::kNoResidual)) return {};
    w.residual = kind;
    w.residual_weight = weight;
    return fmt::format("{}; the output is Concat(heads) @ Wo + latents", text);
  };
}

Matrix identity_like(const Matrix& m) {
  return tabulate(m.rows(), m.cols(), [](size_t i, size_t j) { return i == j ? 1.0 : 0.0; });
}

}  // namespace

std::string right_scaling(const Wiring& wiring, std::string_view lead, int digits) {
  if (wiring.features.has(Feature::kScale))
    return fmt::format("multiply them by the given scale, {:.{}g}", wiring.right_scale(), digits);
  return fmt::format("{} sqrt(d_h) = {:.{}g}", lead, 1 / wiring.right_scale(), digits);
}

std::vector<Mistake> wiring_mistakes() {
  using enum Wiring::Residual;
  return {
      {"scale",
       {divides_by("sqrt(d)", [](const Shape& s) { return std::sqrt(real(s.width)); }),
        divides_by("1", [](const Shape&) { return 1.0; }),
        divides_by("d_h", [](const Shape& s) { return real(s.head_width); }),
        divides_by("d", [](const Shape& s) { return real(s.width); }),
        divides_by("1/sqrt(d_h)", [](const Shape& s) { return 1 / std::sqrt(real(s.head_width)); }),
        divides_by("d_h^(1/4)", [](const Shape& s) { return std::pow(real(s.head_width), 0.25); }),
        divides_by("sqrt(inner)", [](const Shape& s) { return std::sqrt(real(s.inner())); }),
        divides_by("sqrt(num_heads)", [](const Shape& s) { return std::sqrt(real(s.heads)); }),
        divides_by("sqrt(number of keys)", [](const Shape& s) { return std::sqrt(real(s.keys())); }),
        divides_by("sqrt(d_h) / ln 2, as by exp2 without log2(e),",
                   [](const Shape& s) { return std::sqrt(real(s.head_width)) / M_LN2; }),
        divides_by("sqrt(d_h padded to a power of 2)",
                   [](const Shape& s) { return std::sqrt(real(std::bit_ceil(s.head_width))); }),
        divides_by("sqrt(d_h)", [](const Shape& s) { return std::sqrt(real(s.head_width)); })}},
      {"residual-missing", {residual(kLatents, 0, "the latents are not added back")}},
      {"residual-wrong",
       {residual(kLatents, 2, "the latents are added twice"),
        residual(kLatents, -1, "the latents are subtracted"),
        only_if([](const Wiring& w) { return w.features.norms_inputs(); },
                residual(kNormed, 1, "the latents are added after their norm, and not as they were given")),
        [](Wiring& w, const Contract& c) {
          return w.shape.heads > 1 ? residual(kLatents, real(w.shape.heads),
                                              "the latents are added once for each head")(w, c)
                                   : "";
        },
        if_square(residual(kQueries, 1, "Q is added where the latents should be")),
        if_square(residual(kBeforeProjection, 1, "the latents are added before Wo")),
        [](Wiring& w, const Contract&) {
          if (w.spec.residual) return "";
          add_rewrite(w, [](Case& c) { c.spec.residual = true; });
          return "the latents are added, though residual is false";
        }}},
  };
}

std::vector<Mistake> weight_mistakes() {
  return {
      {"weight-transposed", transposed_weights()},
      {"kv-swapped",
       {rewrites([](Case& c) { std::swap(c.wk, c.wv); }, "keys come from Wv and values from Wk; swap them")}},
      {"weight-wrong",
       {if_alike(rewrites([](Case& c) { std::swap(c.wq, c.wk); },
                          "queries come from Wk and keys from Wq; swap them")),
        rewrites([](Case& c) { c.wv = c.wk; }, "values come from Wk; they need Wv"),
        rewrites([](Case& c) { c.wk = c.wv; }, "keys come from Wv; they need Wk"),
        if_alike(rewrites([](Case& c) { c.wk = c.wq; }, "keys come from Wq; they need Wk"))}},
      {"projection-missing",
       {if_square(rewrites([](Case& c) { c.wo = identity_like(c.wo); },
                           "the joined heads are not multiplied by Wo")),
        if_square(
            rewrites([](Case& c) { c.wq = identity_like(c.wq); }, "the latents are not multiplied by Wq")),
        if_square(rewrites([](Case& c) { c.wk = identity_like(c.wk); }, "the keys are not multiplied by Wk")),
        if_square(
            rewrites([](Case& c) { c.wv = identity_like(c.wv); }, "the values are not multiplied by Wv"))}},
  };
}

}  // namespace resampler
