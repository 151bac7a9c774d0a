// Mistakes with a number in them, which is solved for.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <boost/math/tools/minima.hpp>

#include <numeric>

#include "cases/demand.hpp"
#include "diagnose/diagnose.hpp"
#include "diagnose/reproduce.hpp"
#include "diagnose/worst_row.hpp"
#include "resampler/case_file.hpp"

namespace resampler {
namespace {

Wiring with_scale(const Problem& problem, double scale) {
  Wiring wiring(problem);
  wiring.scale = scale;
  return wiring;
}

/// A number in a mistake, and how many octaves from `centre` it may lie.
struct Dial {
  std::function<Wiring(const Trial&, double)> wire;
  double centre;
  int farthest_octave;
};

using Loss = std::function<double(double octaves)>;

/// The floors of the deepest valleys: a coarse search, then Brent's method.
std::vector<double> valleys_of(const Loss& loss, int farthest_octave, double step, size_t count) {
  constexpr int kBits = 12;                     // Arbitrary.
  std::vector<std::pair<double, double>> grid;  // Loss and octaves, from the centre outwards.
  for (int i = 0; i * step <= 2 * farthest_octave; ++i) {
    const double octaves = step * (i % 2 == 0 ? i : -i - 1) / 2;
    grid.emplace_back(loss(octaves), octaves);
  }
  std::ranges::stable_sort(grid, {}, &std::pair<double, double>::first);
  return collect(grid | std::views::take(count) | std::views::values, [&](double octaves) {
    return boost::math::tools::brent_find_minima(loss, octaves - step, octaves + step, kBits).first;
  });
}

/// The number that best explains these outputs, by Gauss-Newton from `start` or from each valley's floor.
double best_setting(const Trials& trials, const Dial& dial, std::optional<double> start = std::nullopt) {
  const auto residuals = [&](double octaves) {
    std::vector<double> all;
    for (const auto& trial : trials) {
      const double rounding = trial->contract.is_rounded() ? 5e-5 : 0;
      const Matrix values =
          trial->model.predict(dial.wire(*trial, dial.centre * std::exp2(octaves)), Detail::kValues).values;
      const Matrix own = entrywise(
          [&](double value, double got, double allowance) { return (value - got) / (allowance + rounding); },
          values, trial->reply.output, trial->expected.allowance);
      all.append_range(own.cells());
    }
    return all;
  };
  const auto dot = [](const std::vector<double>& a, const std::vector<double>& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  const auto loss = [&](double octaves) {
    const std::vector<double> r = residuals(octaves);
    const double squares = dot(r, r);
    return std::isnan(squares) ? HUGE_VAL : squares;
  };
  // With few entries the loss has several valleys, some of them narrow. All of these are arbitrary.
  constexpr size_t kFewEntries = 64;
  const bool has_few = trials.size() == 1 && trials[0]->reply.output.cells().size() <= kFewEntries;
  std::vector<double> floors = start     ? std::vector{*start}
                               : has_few ? valleys_of(loss, dial.farthest_octave, 1.0 / 8, 8)
                                         : valleys_of(loss, dial.farthest_octave, 1, 1);
  for (double& octaves : floors) {
    constexpr double kSmallStep = 1e-6;
    double change = HUGE_VAL;
    for (int turn = 0; turn < 3 && std::abs(change) > square(kSmallStep); ++turn) {
      const std::vector<double> here = residuals(octaves);
      std::vector<double> slope = residuals(octaves + kSmallStep);
      std::ranges::transform(slope, here, slope.begin(),
                             [](double a, double b) { return (a - b) / kSmallStep; });
      change = dot(slope, here) / dot(slope, slope);
      if (std::abs(change) < 0.01) octaves -= change;
    }
  }
  return dial.centre * std::exp2(std::ranges::min(floors, {}, loss));
}

/// Arbitrary. A search for a number takes about fifty passes over its cases.
constexpr double kMostWorkToSearch = 3e7;
constexpr int kFarthestOctaveOfAScale = 6;  // Arbitrary.

Dial scale_dial(const Trial& trial) {
  const auto wire = [](const Trial& t, double scale) { return with_scale(t.arguments, scale); };
  return {wire, Wiring(trial.arguments).scale, kFarthestOctaveOfAScale};
}

/// How many octaves from its centre the dial explains the worst row of a large case, if it does anywhere.
std::optional<double> octaves_by_worst_row(const Trial& trial, const Dial& dial) {
  constexpr double kMostMisfit = 0.03;  // Arbitrary: only what is tried rests on it.
  if (!is_large(trial) || Wiring(trial.arguments).scale == 0) return std::nullopt;
  const WorstRow row(trial);
  const auto loss = [&](double octaves) {
    const double misfit = row.misfit(row.attention(dial.wire(trial, dial.centre * std::exp2(octaves))));
    return std::isnan(misfit) ? HUGE_VAL : misfit;
  };
  const double octaves = valleys_of(loss, dial.farthest_octave, 1, 1)[0];
  return loss(octaves) < kMostMisfit ? std::optional(octaves) : std::nullopt;
}

/// The solved number, after its roundings to fewer digits, since people write round numbers.
std::vector<double> solved(const Trials& trials, Variant (*variant)(double), double centre,
                           int farthest_octave) {
  const auto wire = [=](const Trial& trial, double number) {
    Wiring wiring(trial.arguments);
    variant(number)(wiring, trial.contract);
    return wiring;
  };
  const Dial dial{wire, centre, farthest_octave};
  const bool is_dear = work(trials[0]->shape) > kMostWorkToSearch;
  const std::optional<double> start = is_dear ? octaves_by_worst_row(*trials[0], dial) : std::nullopt;
  if (is_dear && !start) return {};
  const double best = best_setting(trials, dial, start);
  std::vector<double> numbers;
  for (const int digits : {1, 2, 3, 15})
    numbers.push_back(to_number("", fmt::format("{:.{}g}", best, digits)));
  return numbers;
}

struct Naming {
  std::string name, explanation;
};

Naming naming_of(const Bias& bias, const Trial& trial, const Evidence& evidence) {
  const Problem problem(trial.arguments);
  if (bias.kind == Bias::kScale) {
    return {"scale", fmt::format("at head width {} the scores are about {:.2g}% too {}; {}",
                                 problem.shape().head_width, 100 * std::abs(bias.size),
                                 bias.size > 0 ? "large" : "small",
                                 right_scaling(Wiring(problem), "divide them by", 6))};
  }
  if (bias.kind != Bias::kLostKeys) return {};
  // A catalogued mistake that loses the very same keys.
  const std::vector<size_t> kept = bias.lost.dropped_from(problem).keys;
  const size_t feats = problem.shape().feats;
  const size_t kept_feats = feats - std::min(feats, problem.shape().keys() - kept.size());
  std::vector<size_t> tiles;  // The largest first.
  for (size_t tile = std::bit_floor(kept.size()); tile > 1; tile /= 2) {
    if (kept.size() % tile == 0 || kept_feats % tile == 0) tiles.push_back(tile);
  }
  for (const Mistake& mistake : key_mistakes({tiles})) {
    for (const Variant& variant : mistake.variants) {
      Wiring wiring(problem);
      const std::string text = variant(wiring, {});
      if (wiring.keys.size() != kept.size()) continue;
      std::ranges::sort(wiring.keys);
      if (wiring.keys == kept && !is_refuted(mistake, variant, evidence, trial.contract.arithmetic()))
        return {mistake.name, text};
    }
  }
  return {};
}

}  // namespace

bool fit_scale(const Trials& wrong_values, Dtype dtype, Diagnosis& diagnosis) {
  const Trial* clearest = nullptr;
  double clearest_scale = 0;
  for (const auto& trial : wrong_values) {
    const Dial dial = scale_dial(*trial);
    const double scale = best_setting({trial}, dial, octaves_by_worst_row(*trial, dial));
    const auto found = fit(*trial, with_scale(trial->arguments, scale), dtype, 1.5);
    if (!found) return false;
    if (!found->telling || (clearest != nullptr && trial->judgement.wrong <= clearest->judgement.wrong)) {
      continue;
    }
    clearest = trial.get();
    clearest_scale = scale;
  }
  if (clearest == nullptr || clearest->judgement.wrong < 8) return false;
  diagnosis.add("scale",
                fmt::format("at head width {} the scores are divided by {:.{}g}; {}",
                            clearest->shape.head_width, 1 / clearest_scale, Noise(dtype).is_narrow() ? 3 : 6,
                            right_scaling(Wiring(clearest->arguments), "it needs", 6)));
  return true;
}

bool name_plain_scale(const Evidence& evidence, Diagnosis& diagnosis) {
  const Trial& first = *evidence.failing[0];
  const std::optional<double> octaves = octaves_by_worst_row(first, scale_dial(first));
  if (!octaves) return false;
  constexpr double kNear = 0.02;  // Arbitrary, in octaves.
  std::vector<Mistake> scales = wiring_mistakes();
  std::erase_if(scales, [](const Mistake& mistake) { return mistake.name != "scale"; });
  std::erase_if(scales.at(0).variants, [&](const Variant& variant) {
    Wiring wiring(first.arguments);
    variant(wiring, first.contract);
    return !(std::abs(std::log2(wiring.scale / wiring.right_scale()) - *octaves) < kNear);
  });
  const Dtype dtype = first.contract.arithmetic();
  return match_catalogue(scales, evidence, dtype, Search::kEveryVariant, diagnosis) ||
         fit_scale(evidence.failing, dtype, diagnosis);
}

bool fit_softmax(const Evidence& evidence, Dtype dtype, Diagnosis& diagnosis) {
  Trials cheap;
  double all_work = 0;
  for (const auto& trial : evidence.failing) {
    all_work += work(trial->shape);
    if (all_work <= kMostWorkToSearch || cheap.empty()) cheap.push_back(trial);
  }
  // Caps and clamps from 1/4 to 4,096, and epsilons from 1e-13 to 16.
  const std::vector<Mistake> mistakes = softmax_mistakes({{},
                                                          {},
                                                          {},
                                                          solved(cheap, capped_scores, 32, 7),
                                                          solved(cheap, clamped_scores, 32, 7),
                                                          solved(cheap, added_epsilon, 1e-6, 24)});
  return match_catalogue(mistakes, evidence, dtype, Search::kEveryVariant, diagnosis);
}

bool name_bias(const Evidence& evidence, Diagnosis& diagnosis) {
  std::optional<Naming> agreed;
  for (const auto& trial : evidence.failing) {
    const auto bias = trial->bias ? trial->bias : trial->whole_output.find_bias(trial->reply.output);
    if (!bias || !bias->is_all) return false;
    const Naming naming = naming_of(*bias, *trial, evidence);
    if (naming.name.empty() || (agreed && agreed->name != naming.name)) return false;
    agreed = agreed.value_or(naming);
  }
  diagnosis.add(agreed->name, agreed->explanation);
  return true;
}

}  // namespace resampler
