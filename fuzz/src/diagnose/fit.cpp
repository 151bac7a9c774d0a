// Mistakes with a number in them, which is solved for.
#include <fmt/format.h>

#include <algorithm>
#include <boost/math/tools/minima.hpp>

#include <numeric>

#include "diagnose/diagnose.hpp"
#include "diagnose/reproduce.hpp"
#include "mistakes/catalogue.hpp"

namespace resampler {
namespace {

Wiring with_scale(const Problem& problem, double scale) {
  Wiring wiring(problem);
  wiring.scale = scale;
  return wiring;
}

/// The scale that best explains one output: a coarse search, Brent's method, then Gauss-Newton to the last
/// digits.
double best_scale(const Trial& trial) {
  const auto residuals = [&](double scale) {
    const double rounding = trial.contract.is_rounded() ? 5e-5 : 0;
    return entrywise(
        [&](double value, double got, double allowance) { return (value - got) / (allowance + rounding); },
        trial.model.predict(with_scale(trial.arguments, scale), Detail::kValues).values, trial.reply.output,
        trial.expected.allowance);
  };
  const auto dot = [](const Matrix& a, const Matrix& b) {
    return std::inner_product(a.cells().begin(), a.cells().end(), b.cells().begin(), 0.0);
  };
  const double right = Wiring(trial.arguments).scale;
  const auto loss = [&](double octaves) {
    const Matrix r = residuals(right * std::exp2(octaves));
    return dot(r, r);
  };
  // With few entries the loss has several valleys, some of them narrow. All of these are arbitrary.
  constexpr size_t kFewEntries = 64;
  constexpr int kFarthestOctave = 6;
  constexpr int kBits = 12;
  const bool has_few = trial.reply.output.cells().size() <= kFewEntries;
  const double step = has_few ? 1.0 / 8 : 1;
  std::vector<std::pair<double, double>> grid;  // Loss and octaves, from the right scale outwards.
  for (int i = 0; i * step <= 2 * kFarthestOctave; ++i) {
    const double octaves = step * (i % 2 == 0 ? i : -i - 1) / 2;
    grid.emplace_back(loss(octaves), octaves);
  }
  std::ranges::stable_sort(grid, {}, &std::pair<double, double>::first);
  grid.resize(has_few ? 8 : 1);
  for (auto& [least, octaves] : grid) {
    octaves = boost::math::tools::brent_find_minima(loss, octaves - step, octaves + step, kBits).first;
    for (int turn = 0; turn < 3; ++turn) {
      const Matrix here = residuals(right * std::exp2(octaves));
      const Matrix slope = entrywise([](double a, double b) { return (a - b) / 1e-6; },
                                     residuals(right * std::exp2(octaves + 1e-6)), here);
      const double change = dot(slope, here) / dot(slope, slope);
      if (std::abs(change) < 0.01) octaves -= change;
    }
    least = loss(octaves);
  }
  return right * std::exp2(std::ranges::min(grid, {}, &std::pair<double, double>::first).second);
}

struct Naming {
  std::string name, explanation;
};

Naming naming_of(const Bias& bias, const Problem& problem) {
  if (bias.kind == Bias::kScale) {
    return {"scale", fmt::format("at head width {} the scores are about {:.2g}% too {}; {}",
                                 problem.shape().head_width, 100 * std::abs(bias.size),
                                 bias.size > 0 ? "large" : "small",
                                 right_scaling(Wiring(problem), "divide them by", 6))};
  }
  if (bias.kind != Bias::kLostKeys) return {};
  // A catalogued mistake that loses the very same keys.
  const std::vector<size_t> kept = bias.lost.dropped_from(problem).keys;
  for (const Mistake& mistake : key_mistakes()) {
    for (const Variant& variant : mistake.variants) {
      Wiring wiring(problem);
      const std::string text = variant(wiring, {});
      if (wiring.keys.size() != kept.size()) continue;
      std::ranges::sort(wiring.keys);
      if (wiring.keys == kept) return {mistake.name, text};
    }
  }
  return {};
}

}  // namespace

bool fit_scale(const Trials& wrong_values, Dtype dtype, Diagnosis& diagnosis) {
  const Trial* clearest = nullptr;
  double clearest_scale = 0;
  for (const auto& trial : wrong_values) {
    const double scale = best_scale(*trial);
    const auto found = fit(*trial, with_scale(trial->arguments, scale), dtype, 1.5);
    if (!found) return false;
    if (!found->telling || (clearest != nullptr && trial->judgement.wrong <= clearest->judgement.wrong)) {
      continue;
    }
    clearest = trial.get();
    clearest_scale = scale;
  }
  if (clearest == nullptr || clearest->judgement.wrong < 8) return false;
  diagnosis.add("scale", fmt::format("at head width {} the scores are divided by {:.6g}; {}",
                                     clearest->shape.head_width, 1 / clearest_scale,
                                     right_scaling(Wiring(clearest->arguments), "it needs", 6)));
  return true;
}

bool name_bias(const Trials& wrong_values, Diagnosis& diagnosis) {
  std::optional<Naming> agreed;
  for (const auto& trial : wrong_values) {
    const auto bias = trial->bias ? trial->bias : trial->whole_output.find_bias(trial->reply.output);
    if (!bias || !bias->is_all) return false;
    const Naming naming = naming_of(*bias, trial->arguments);
    if (naming.name.empty() || (agreed && agreed->name != naming.name)) return false;
    agreed = agreed.value_or(naming);
  }
  diagnosis.add(agreed->name, agreed->explanation);
  return true;
}

}  // namespace resampler
