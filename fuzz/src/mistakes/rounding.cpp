// Mistakes in when and how numbers are rounded.
#include <fmt/ranges.h>

#include "mistakes/catalogue.hpp"

namespace resampler {
namespace {

double to_decimals(double x, int decimals) {
  const double units = std::pow(10.0, decimals);
  return std::nearbyint(x * units) / units;
}

Variant finishes(const std::function<double(double)>& finish, const std::string& text) {
  return [=](Wiring& w, const Contract& contract) -> std::string {
    if (!contract.is_rounded()) return {};
    w.finish = finish;
    return text;
  };
}

std::vector<Variant> wrong_decimals() {
  std::vector<Variant> variants;
  for (const int decimals : {3, 2, 1, 5, 6}) {
    variants.push_back(
        finishes([=](double x) { return to_decimals(x, decimals); },
                 fmt::format("outputs are rounded to {} decimals; the statement asks for 4", decimals)));
  }
  return variants;
}

Variant rounds_twice(int first) {
  return finishes([=](double x) { return to_decimals(to_decimals(x, first), 4); },
                  fmt::format("outputs are rounded to {} decimals and then to 4; round once", first));
}

std::string stage_names(unsigned stages) {
  constexpr std::array kNames{"Q, K and V", "the scores", "the weights", "the heads' outputs",
                              "the projected heads"};
  std::vector<std::string_view> names;
  for (size_t i = 0; i < kNames.size(); ++i) {
    if ((stages >> i & 1) != 0) names.emplace_back(kNames[i]);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

std::vector<Variant> early_rounding() {
  std::vector<Variant> variants;
  for (unsigned stages = 1; stages <= kAllStages; ++stages) {
    variants.emplace_back([=](Wiring& w, const Contract& contract) -> std::string {
      if (contract.arithmetic() > Dtype::kFloat32) return {};
      w.store = to_four_decimals;
      w.stored_stages = stages;
      return fmt::format("{} are rounded to 4 decimals on the way; round only the final output",
                         stage_names(stages));
    });
  }
  return variants;
}

std::vector<Variant> narrow_intermediates() {
  std::vector<Variant> variants;
  for (const unsigned stages : {kProbabilities, kProjections, kScores, kHeads, kAttention}) {
    for (const Dtype narrow : {Dtype::kBfloat16, Dtype::kFloat16, Dtype::kFloat32}) {
      variants.emplace_back([=](Wiring& w, const Contract& contract) -> std::string {
        if (narrow <= contract.arithmetic()) return {};
        w.store = [=](double x) { return rounded_to(narrow, x); };
        w.stored_stages = stages;
        return fmt::format("{} pass through {}; keep them in {}", stage_names(stages), traits(narrow).name,
                           traits(contract.arithmetic()).name);
      });
    }
  }
  return variants;
}

}  // namespace

std::vector<Mistake> rounding_mistakes() {
  return {
      {"not-rounded",
       {finishes([](double x) { return x; },
                 "the values are right but unrounded; round them to 4 decimals, or pass --dtype float64")}},
      {"truncated",
       {finishes([](double x) { return std::trunc(x * 1e4) / 1e4; },
                 "outputs are cut after 4 decimals; round them to the nearest"),
        finishes([](double x) { return std::floor(x * 1e4) / 1e4; },
                 "outputs are rounded down; round them to the nearest"),
        finishes([](double x) { return std::ceil(x * 1e4) / 1e4; },
                 "outputs are rounded up; round them to the nearest"),
        finishes([](double x) { return std::trunc(x * 1e4 + 0.5) / 1e4; },
                 "adding 0.5 and truncating rounds negative outputs the wrong way; use round(x, 4)")}},
      {"wrong-decimals", wrong_decimals()},
      {"rounded-twice", {rounds_twice(5), rounds_twice(6)}},
      {"rounded-early", early_rounding()},
      {"narrow-precision", narrow_intermediates()},
  };
}

}  // namespace resampler
