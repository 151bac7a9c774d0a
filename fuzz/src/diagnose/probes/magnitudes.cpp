// Probes of the same block with larger, smaller or special numbers, for clamps and thresholds.
#include <fmt/format.h>

#include "diagnose/probes/prober.hpp"

namespace resampler {

bool probe_magnitudes(Prober& p) {
  const auto wrong = [&](std::string_view name, const MakeCase& make) {
    const Answered trial = p.run(name, make);
    return p.is_wrong(trial) ? trial : nullptr;
  };
  const auto in_attention = [&](std::string_view stage, const std::string& setting,
                                const std::function<void(Case&)>& change) {
    const Answered trial = wrong("extreme-numbers", [&] {
      Case c = p.cases.dense();
      change(c);
      return c;
    });
    return trial && p.found(stage, setting, "the attention terms", *trial,
                            [&] { return Reading::of_attention(*trial, 1); });
  };
  const bool has_norms = p.cases.features().norms_inputs();
  for (const int exponent : {5, -5, 17, -17}) {
    if (std::abs(exponent) > 5 && p.contract.arithmetic() == Dtype::kFloat16) break;
    const double factor = std::exp2(exponent);
    const std::string times =
        fmt::format("{} times {}", 1 << std::abs(exponent), exponent > 0 ? "larger" : "smaller");
    const auto trade = [=](Matrix& up, Matrix& down) {
      scale(up, factor);
      scale(down, 1 / factor);
    };
    const Answered values = wrong("extreme-values", [&] {
      Case c = p.cases.alike_rows(kSigns, true);
      trade(c.wv, c.wo);
      return c;
    });
    if (values)
      return p.found("the values", "V " + times, "the values, or the heads' outputs,", *values,
                     [&] { return p.heads_in(*values, ProbeCases::kHeadsGain / factor); });
    const auto scale_inputs = [&](Case& c) {
      for (Matrix* input : {&c.latents, &c.feats}) scale(*input, factor);
      for (Matrix* weight : {&c.wq, &c.wk}) scale(*weight, has_norms ? 1 : 1 / factor);
    };
    if (in_attention(
            p.cases.features().has(Feature::kQkNorm) ? "the norms on Q and K" : "the queries or the keys",
            fmt::format("Q {} and K scaled the other way, which should change next to nothing", times),
            [&](Case& c) { trade(c.wq, c.wk); }) ||
        (exponent > 0 && in_attention("the output", "Wo " + times, [&](Case& c) { scale(c.wo, factor); })) ||
        in_attention(has_norms ? "the inputs' norms" : "the inputs", "inputs " + times, scale_inputs))
      return true;
  }
  const auto change_feats = [&](double (*entry)(const Matrix&, size_t, size_t)) {
    return [&, entry](Case& c) {
      const size_t feats = p.cases.shape().feats;
      c.feats = tabulate(c.feats.rows(), c.feats.cols(),
                         [&](size_t i, size_t j) { return entry(c.feats, i % feats, j); });
    };
  };
  if (in_attention(
          "which keys get weight", "feats that repeat",
          change_feats([](const Matrix& m, size_t i, size_t j) { return m(i % 3 == 2 ? i : 0, j); })) ||
      in_attention(
          "which keys get weight", "every other feat all zeros",
          change_feats([](const Matrix& m, size_t i, size_t j) { return i % 2 == 1 ? 0 : m(i, j); })))
    return true;
  p.passed("large and small numbers");
  return false;
}

}  // namespace resampler
