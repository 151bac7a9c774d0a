// Probes for sums that are stored in a 16-bit type on their way. Such a sum is not the sum of its parts.
#include <fmt/format.h>

#include "diagnose/probes/prober.hpp"

namespace resampler {
namespace {

/// A sum of one heavy term and many light ones. In each head, the first three columns of the output are the
/// sum of the heavy term alone, of the light ones alone, and of all.
struct HeavySum {
  const char* what;
  size_t terms;
  std::function<Case(bool is_heavy_first)> make;
  double unit;
  bool has_divisor = false;
};

std::vector<HeavySum> heavy_sums(const ProbeCases& cases, double light) {
  const Shape& shape = cases.shape();
  const auto over_keys = [&, light](bool is_heavy_first) {
    const size_t heavy = is_heavy_first ? 0 : shape.feats - 1;
    const Scores scores = Scores::one_on_top(heavy, std::log(real(shape.keys()) / light));
    Case c = cases.showing_weights(scores, std::array{size_t{0}, heavy, heavy + 1, shape.keys()});
    for (size_t row = 0; row < c.wv.rows(); ++row) {
      const auto runs = c.wv.row(row);
      const double lights = runs[0] + runs[2];
      std::tie(runs[0], runs[1], runs[2]) = std::tuple(double{runs[1]}, lights, runs[1] + lights);
    }
    return c;
  };
  // Large enough for the light terms to be normal numbers in float16.
  constexpr double kHeavy = 256;
  const auto fill = [=](Matrix& weight, bool is_heavy_first, const std::function<double(size_t)>& sign) {
    scale(weight, 0);
    for (size_t row = 0; row < weight.rows(); ++row) {
      const bool is_heavy = row == (is_heavy_first ? 0 : weight.rows() - 1);
      weight(row, 2) = weight(row, is_heavy ? 0 : 1) =
          sign(row) * kHeavy * (is_heavy ? 1 : light / real(weight.rows()));
    }
  };
  const auto in_wv = [&, fill](bool is_heavy_first) {
    Case c = cases.alike_rows(kSigns, false);
    fill(c.wv, is_heavy_first, kSigns);
    return c;
  };
  const auto in_wo = [&, fill](bool is_heavy_first) {
    Case c = cases.alike_rows(kSigns, false);
    c.wv = tabulate(c.wv.rows(), c.wv.cols(), [](size_t i, size_t) { return i == 0 ? kSigns(0) : 0; });
    fill(c.wo, is_heavy_first, [](size_t) { return 1.0; });
    return c;
  };
  return {{"the weighted sum of the values", shape.feats, over_keys, cases.weight_gain(), true},
          {"the product with Wv", shape.feats_width(), in_wv, kHeavy * ProbeCases::kHeadsGain},
          {"the product with Wo", shape.inner(), in_wo, kHeavy}};
}

bool probe_sums_in(Prober& p, Dtype narrow) {
  // Derived: a running sum of 1 drops what is under a unit roundoff u. So 32 u in 32 steps or more are lost,
  // and that is well outside an allowance.
  constexpr size_t kFewestTerms = 64;
  const double light = 32 * traits(narrow).unit_roundoff();
  for (const HeavySum& sum : heavy_sums(p.cases, light)) {
    if (sum.terms < kFewestTerms) continue;
    // In the first head of the last row, and in units of the light terms' total: how far the sum of all the
    // terms
    // falls short of the two parts, and how far the parts exceed their true sum, as they do if a divisor
    // falls short.
    const auto shortfalls = [&](const Answered& trial) -> std::array<double, 2> {
      if (!trial || !is_finite(*trial)) return {HUGE_VAL, HUGE_VAL};
      const Reading reading = Reading::of_attention(*trial, sum.unit);
      const size_t row = reading.got.rows() - 1;
      const auto got = reading.got.row(row);
      if (std::abs(got[0] - 1) > 2 * light || got[1] < light / 4 || got[1] > 2 * light)
        return {HUGE_VAL, HUGE_VAL};
      return {(got[0] + got[1] - got[2]) / light,
              (reading.error({row, 0}) + reading.error({row, 1})) / light};
    };
    const Answered first = p.run("heavy-first", [&] { return sum.make(true); });
    const auto lost = shortfalls(first);
    if (p.is_right(first)) continue;
    const auto lost_the_other_way = shortfalls(p.run("heavy-last", [&] { return sum.make(false); }));
    for (size_t i = 0; i < (sum.has_divisor ? 2 : 1) && p.is_wrong(first); ++i) {
      if (std::abs(lost[i]) < 0.3 || std::abs(lost[i]) > 1.5 || std::abs(lost_the_other_way[i]) > 0.2)
        continue;
      const char* what = i == 0 ? sum.what : "the softmax's denominator";
      p.result.mistake = "narrow-accumulator";
      p.result.explanation =
          fmt::format("{} is accumulated in a 16-bit type; keep running sums in float32", what);
      return p.found("the running sums",
                     fmt::format("In {}, many small terms count when they come before a large one. When they "
                                 "come after it, {:.0f}% of their total is {}",
                                 what, 100 * std::min(1.0, std::abs(lost[i])),
                                 lost[i] > 0 ? "lost" : "added by rounding"));
    }
  }
  return false;
}

}  // namespace

bool probe_running_sums(Prober& p) {
  return p.cases.slots() >= 3 &&
         std::ranges::any_of(std::array{Dtype::kFloat16, Dtype::kBfloat16}, [&](Dtype narrow) {
           return narrow >= p.contract.arithmetic() && probe_sums_in(p, narrow);
         });
}

}  // namespace resampler
