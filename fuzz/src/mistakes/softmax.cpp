// Mistakes between the scores and the weights.
#include <fmt/format.h>

#include <algorithm>

#include "judge/model.hpp"
#include "mistakes/catalogue.hpp"

namespace resampler {
namespace {

using Row = std::span<double>;

/// All the scores are held at once for these, so very large cases go without.
Variant replaces_softmax(const std::function<Matrix(const Matrix&, const Shape&)>& weights,
                         const std::string& text, bool needs_all_rows = true) {
  return [=](Wiring& w, const Contract&) -> std::string {
    if (w.shape.heads * w.shape.latents * w.keys.size() > 1 << 22) return {};
    w.softmax = [weights, shape = w.shape](const Matrix& scores) { return weights(scores, shape); };
    w.softmax_needs_all_rows = needs_all_rows;
    return text;
  };
}

/// `change` turns one row of scores into weights.
Variant by_rows(const std::function<void(Row)>& change, const std::string& text) {
  const auto weights = [=](Matrix scores, const Shape&) {
    for (size_t i = 0; i < scores.rows(); ++i) change(scores.row(i));
    return scores;
  };
  return replaces_softmax(weights, text, false);
}

/// `group(row, key, shape)` numbers the sets of scores that are normalised together.
Variant normalises(size_t (*group)(size_t, size_t, const Shape&), const char* over) {
  const auto weights = [=](const Matrix& scores, const Shape& shape) {
    const size_t groups = std::max(shape.heads, shape.latents) * std::max(shape.keys(), scores.cols());
    std::vector<double> tops(groups, -HUGE_VAL);
    std::vector<double> totals(groups);
    const auto each = [&](auto f) {
      return tabulate(scores.rows(), scores.cols(),
                      [&](size_t i, size_t j) { return f(scores(i, j), group(i, j, shape)); });
    };
    each([&](double s, size_t g) { return tops[g] = std::max(tops[g], s); });
    each([&](double s, size_t g) { return totals[g] += std::exp(s - tops[g]); });
    return each([&](double s, size_t g) { return std::exp(s - tops[g]) / totals[g]; });
  };
  return replaces_softmax(
      weights,
      fmt::format("the softmax runs over {}; each latent's weights must sum to 1 over the keys", over));
}

Variant causal(bool aligned_at_end) {
  const auto weights = [=](Matrix scores, const Shape& shape) {
    for (size_t i = 0; i < scores.rows(); ++i) {
      const size_t visible = i % shape.latents + 1 + (aligned_at_end ? shape.feats : 0);
      for (size_t key = visible; key < scores.cols(); ++key) scores(i, key) = -HUGE_VAL;
      softmax(scores.row(i));
    }
    return scores;
  };
  return replaces_softmax(weights, "a causal mask hides later keys; every latent attends to every key");
}

Variant without_rescaling(size_t tile, bool rescales_output, bool rescales_total) {
  const auto online = [=](Row row) {
    const double top = std::ranges::max(row);
    double running = -HUGE_VAL;
    double total = 0;
    for (size_t first = 0; first < row.size(); first += tile) {
      const Row block = row.subspan(first, std::min(tile, row.size() - first));
      running = std::max(running, std::ranges::max(block));
      for (double& x : block) {
        total += std::exp(x - (rescales_total ? top : running));
        x = std::exp(x - (rescales_output ? top : running));
      }
    }
    for (double& x : row) x /= total;
  };
  const Variant variant = by_rows(
      online,
      fmt::format("when the running maximum rises (tiles of {}), {} not multiplied by exp(old - new)", tile,
                  rescales_total    ? "the output so far is"
                  : rescales_output ? "the sum so far is"
                                    : "the sum and output so far are"));
  return only_if([=](const Wiring& w) { return w.keys.size() > tile; }, variant);
}

std::vector<Variant> online_variants(const Numbers& numbers) {
  std::vector<Variant> variants;
  for (const size_t tile : numbers.softmax_tiles) {
    variants.push_back(without_rescaling(tile, false, true));
    variants.push_back(without_rescaling(tile, false, false));
    variants.push_back(without_rescaling(tile, true, false));
  }
  return in_both_key_orders(variants);
}

/// A wrong share of the whole for a run of keys that has had its own softmax.
struct Merge {
  /// From the run's sum of exp(score - its top), its top less the row's, and its length.
  double (*share)(double total, double top, size_t keys);
  bool is_normalised;
  const char* text;
};

constexpr std::array<Merge, 5> kMerges{
    {{[](double, double, size_t) { return 1.0; }, true, "averaged equally"},
     {[](double total, double, size_t) { return total; }, true,
      "weighted by their sums, without exp(their maximum)"},
     {[](double, double top, size_t) { return std::exp(top); }, true,
      "weighted by exp(their maximum), without their sums"},
     {[](double, double, size_t) { return 1.0; }, false, "added up"},
     {[](double, double, size_t keys) { return real(keys); }, true, "weighted by their lengths"}}};

/// The keys are split into runs of `tile`, or if that is 0, into so many `splits`.
Variant merges(const Merge& merge, size_t tile, size_t splits) {
  const auto join = [=](Row row) {
    const size_t length = tile > 0 ? tile : (row.size() + splits - 1) / splits;
    const double top = std::ranges::max(row);
    double all = 0;
    for (size_t first = 0; first < row.size(); first += length) {
      const Row run = row.subspan(first, std::min(length, row.size() - first));
      const double own_top = std::ranges::max(run);
      softmax(run);
      const double share = merge.share(1 / std::ranges::max(run), own_top - top, run.size());
      for (double& x : run) x *= share;
      all += share;
    }
    for (double& x : row) x /= merge.is_normalised ? all : 1;
  };
  const std::string runs =
      tile > 0 ? fmt::format("runs of {} keys", tile) : fmt::format("{} runs of keys", splits);
  return only_if(
      [=](const Wiring& w) { return w.keys.size() > std::max<size_t>(tile, 1); },
      by_rows(join, fmt::format("{} get a softmax each, and are {}; weight each run by its sum times "
                                "exp(its maximum - the row's)",
                                runs, merge.text)));
}

std::vector<Variant> merge_variants(const Numbers& numbers) {
  std::vector<Variant> variants;
  for (const Merge& merge : kMerges) {
    for (const size_t splits : numbers.splits) variants.push_back(merges(merge, 0, splits));
    for (const size_t tile : numbers.softmax_tiles) {
      if (tile > 1) variants.push_back(merges(merge, tile, 0));
    }
  }
  return in_both_key_orders(variants);
}

Variant changes_scores(const std::function<double(double)>& change, const std::string& text) {
  const auto weights = [=](Row row) {
    std::ranges::transform(row, row.begin(), change);
    softmax(row);
  };
  return by_rows(weights, text);
}

std::vector<Variant> for_each(const std::vector<double>& numbers, Variant (*make)(double)) {
  return collect(numbers, make);
}

/// The forms that end in a finite output. Overflow to NaN is recognised in diagnose/range.cpp.
std::vector<Variant> range_variants(const Numbers& numbers) {
  std::vector<Variant> variants = for_each(numbers.clamps, clamped_scores);
  for (const double stand_in : {-1e4, -1e5, -1e3, -1e2}) {
    const auto floor = [=](Row row) { softmax(row, stand_in, std::ranges::max(row) < stand_in ? 1 : 0); };
    variants.push_back(by_rows(floor,
                               "a finite number stands in for minus infinity, and takes the weight when "
                               "every score is below it; use -inf"));
  }
  return variants;
}

void exponentiate_only(Row row) {
  const double top = std::ranges::max(row);
  for (double& x : row) x = std::exp(x - top);
}

}  // namespace

Variant capped_scores(double cap) {
  return changes_scores([=](double s) { return cap * std::tanh(s / cap); },
                        fmt::format("scores follow {0:.6g}*tanh(s/{0:.6g}); this block has no cap", cap));
}

Variant clamped_scores(double limit) {
  return changes_scores(
      [=](double s) { return std::clamp(s, -limit, limit); },
      fmt::format("scores are clamped to +-{:.6g}; subtract each row's maximum instead", limit));
}

Variant added_epsilon(double epsilon) {
  const Variant variant = by_rows(
      [=](Row row) { softmax(row, -HUGE_VAL, epsilon); },
      fmt::format("{:.3g} is added to the softmax's denominator, which is at least 1 without it", epsilon));
  return [=](Wiring& w, const Contract& c) {
    return epsilon > traits(c.arithmetic()).unit_roundoff() ? variant(w, c) : "";
  };
}

std::vector<Mistake> softmax_mistakes(const Numbers& numbers) {
  return {
      {"softmax-axis",
       {normalises([](size_t i, size_t key, const Shape& s) { return key * s.heads + i / s.latents; },
                   "the latents"),
        normalises([](size_t i, size_t key, const Shape& s) { return key * s.latents + i % s.latents; },
                   "the heads"),
        normalises([](size_t i, size_t, const Shape& s) { return i / s.latents; },
                   "a head's whole score matrix"),
        normalises([](size_t, size_t, const Shape&) { return size_t{0}; }, "all the scores at once")}},
      {"softmax-missing",
       {by_rows(exponentiate_only, "the weights are not divided by their sum"),
        by_rows([](Row) {}, "the scores are used as weights; apply a softmax over the keys")}},
      {"causal-mask", in_both_key_orders({causal(false), causal(true)})},
      {"online-softmax", online_variants(numbers)},
      {"split-merge", merge_variants(numbers)},
      {"softmax-range", range_variants(numbers)},
      {"scores-capped", for_each(numbers.caps, capped_scores)},
      {"softmax-epsilon", for_each(numbers.epsilons, added_epsilon)},
  };
}

}  // namespace resampler
