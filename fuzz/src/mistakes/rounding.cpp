// Mistakes in when and how numbers are rounded.
#include <fmt/ranges.h>

#include "judge/model.hpp"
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
                 fmt::format("outputs are rounded to {} decimals; round them to 4", decimals)));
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
      w.store = on_each(to_four_decimals);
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
        w.store = [=](std::span<double> numbers) { round_to(narrow, numbers); };
        w.stored_stages = stages;
        return fmt::format("{} pass through {}; keep them in {}", stage_names(stages), traits(narrow).name,
                           traits(contract.arithmetic()).name);
      });
    }
  }
  return variants;
}

/// Some hardware reads and writes float16's subnormals, the numbers under 6.1e-5, as zero.
std::vector<Variant> flushed_subnormals() {
  const auto flush = [](double x) { return std::abs(x) < traits(Dtype::kFloat16).smallest_normal() ? 0 : x; };
  // An online softmax stores its weights before it divides by their total.
  const auto flush_before_dividing = [=](Matrix scores) {
    for (size_t i = 0; i < scores.rows(); ++i) {
      softmax(scores.row(i));
      const double top = std::ranges::max(scores.row(i));
      for (double& p : scores.row(i)) p = flush(p / top) * top;
    }
    return scores;
  };
  const auto variant = [=](bool in_inputs, unsigned stages, bool is_online, const char* where) -> Variant {
    return [=](Wiring& w, const Contract& contract) -> std::string {
      if (contract.arithmetic() != Dtype::kFloat16) return {};
      w.store = on_each(flush);
      w.stored_stages = is_online ? stages & ~kProbabilities : stages;
      if (is_online) w.softmax = flush_before_dividing;
      if (in_inputs) add_rewrite(w, [=](Case& c) { c = mapped(std::move(c), flush); });
      return fmt::format(
          "float16's subnormals, the numbers under 6.1e-5, are flushed to zero in {}; keep them, or "
          "hold these numbers in a wider type",
          where);
    };
  };
  std::vector<Variant> variants;
  for (const bool is_online : {false, true}) {
    variants.push_back(variant(false, kProbabilities, is_online, "the attention weights"));
    variants.push_back(variant(false, kAllStages, is_online, "the intermediates"));
    variants.push_back(variant(true, kAllStages, is_online, "the inputs and intermediates"));
  }
  variants.push_back(variant(true, 0, false, "the inputs"));
  variants.push_back(variant(true, kAllStages & ~kProbabilities, false, "the inputs and intermediates"));
  return variants;
}

}  // namespace

std::vector<Mistake> rounding_mistakes() {
  return {
      {"not-rounded",
       {finishes([](double x) { return x; },
                 "the values are right but unrounded; round them to 4 decimals")}},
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
      {"subnormals-flushed", flushed_subnormals()},
  };
}

}  // namespace resampler
