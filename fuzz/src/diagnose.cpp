// Names a mistake only if its wiring reproduces every output in the evidence.
#include "diagnose.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "catalogue.hpp"
#include "resampler/answer.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace {

struct Suspect {
  const Mistake* mistake;
  const Variant* variant;
};
using Theory = std::vector<Suspect>;

struct Match {
  Theory theory;
  double misfit;
};

/// Nothing if no suspect has room to act on this case, which then cannot be why it failed.
std::optional<Wiring> wire(const Theory& theory, const Trial& trial) {
  Wiring wiring(trial.shape);
  bool acts = false;
  for (const Suspect& suspect : theory) acts |= !(*suspect.variant)(wiring, trial.contract).empty();
  return acts ? std::optional(std::move(wiring)) : std::nullopt;
}

/// The best match for each mistake or pair of mistakes among the theories, best first.
std::vector<Match> matches(const std::vector<Theory>& theories, const Trials& trials, Dtype dtype) {
  std::vector<std::optional<double>> totals(theories.size());
  const auto test = [&](size_t index, size_t /*worker*/) {
    double total = 0;
    for (const auto& trial : trials) {
      const auto wiring = wire(theories[index], *trial);
      const auto one = wiring ? misfit(*trial, *wiring, dtype) : std::nullopt;
      if (!one) return;
      total += *one;
    }
    totals[index] = total;
  };
  constexpr size_t kMostThreads = 4;  // Each may copy the case.
  const double work = 1e5 * static_cast<double>(theories.size());
  parallel_for(theories.size(), std::min(kMostThreads, threads_for(work)), test, "diagnosis");
  std::vector<Match> found;
  for (size_t i = 0; i < theories.size(); ++i) {
    if (!totals[i]) continue;
    // Among fits that differ only by noise, the earlier in the catalogue stays ahead.
    const auto worse =
        std::ranges::find_if(found, [&](const Match& m) { return *totals[i] < 0.8 * m.misfit - 1e-3; });
    found.insert(worse, {theories[i], *totals[i]});
  }
  return found;
}

std::vector<Theory> single_mistakes() {
  std::vector<Theory> theories;
  for (const Mistake& mistake : catalogue()) {
    for (const Variant& variant : mistake.variants) theories.push_back({{&mistake, &variant}});
  }
  return theories;
}

std::vector<Theory> pairs_of_mistakes() {
  constexpr std::ptrdiff_t kCommonVariants = 2;
  std::vector<Theory> common = single_mistakes();
  std::erase_if(common, [](const Theory& t) {
    return t[0].variant - t[0].mistake->variants.data() >= kCommonVariants;
  });
  std::vector<Theory> pairs;
  for (const Theory& first : common) {
    for (const Theory& second : common) {
      if (first[0].mistake < second[0].mistake) pairs.push_back({first[0], second[0]});
    }
  }
  return pairs;
}

size_t wrong_entries(const Trials& trials) {
  size_t count = 0;
  for (const auto& trial : trials) count += trial->judgement.wrong;
  return count;
}

void name(const Theory& theory, const Trials& trials, Diagnosis& diagnosis) {
  for (const Suspect& suspect : theory) {
    std::vector<Shape> shapes;
    for (const auto& trial : trials) shapes.push_back(trial->shape);
    const auto explain = [variant = suspect.variant, contract = trials[0]->contract,
                          shapes](const Shape& shown) {
      std::string text;
      for (size_t i = 0; i <= shapes.size() && text.empty(); ++i) {
        Wiring wiring(i == 0 ? shown : shapes[i - 1]);
        text = (*variant)(wiring, contract);
      }
      return text;
    };
    diagnosis.causes.push_back({suspect.mistake->name, explain});
  }
}

/// Returns whether anything matched.
bool try_theories(const std::vector<Theory>& theories, const Trials& trials, Dtype dtype,
                  Diagnosis& diagnosis) {
  const std::vector<Match> found = matches(theories, trials, dtype);
  if (found.empty()) return false;
  std::set<std::string> names;
  for (const Match& match : found) names.insert(match.theory[0].mistake->name);
  // On a few entries many mistakes coincide.
  if (wrong_entries(trials) >= (names.size() == 1 ? 4 : 16)) {
    name(found[0].theory, trials, diagnosis);
  } else {
    diagnosis.notes.push_back(fmt::format("Too few entries are wrong to name a mistake; they would fit: {}.",
                                          fmt::join(names, ", ")));
  }
  return true;
}

bool explain_values_in(Dtype dtype, const Trials& trials, Diagnosis& diagnosis) {
  if (try_theories(single_mistakes(), trials, dtype, diagnosis)) return true;
  // A free parameter or a second mistake fits too easily on little evidence.
  if (wrong_entries(trials) < 32) return false;
  if (fit_scale(trials, dtype, diagnosis)) return true;
  constexpr size_t kMostNumbersForPairs = 50'000;
  return trials[0]->shape.numbers() <= kMostNumbersForPairs &&
         try_theories(pairs_of_mistakes(), trials, dtype, diagnosis);
}

bool all_have_four_decimals(const Trials& trials) {
  return std::ranges::all_of(trials, [](const auto& trial) {
    const Contract rounded{trial->contract.dtype, true};
    const Matrix exact_to_four = entrywise(
        [](double x) { return std::nearbyint(x * kUnitsPerOne) / kUnitsPerOne; }, trial->reply.output);
    return judge(trial->expected, trial->reply.output, rounded).passed() &&
           judge({exact_to_four, trial->expected.allowance}, trial->reply.output, trial->contract).passed();
  });
}

void explain_values(const Trials& trials, Diagnosis& diagnosis) {
  const Contract contract = trials[0]->contract;
  if (!contract.is_rounded() && all_have_four_decimals(trials)) {
    diagnosis.notes.emplace_back(
        "The outputs are right but rounded to 4 decimals. If that is intended, add --rounded.");
    return;
  }
  if (explain_values_in(contract.arithmetic(), trials, diagnosis) || fit_precision(trials, diagnosis)) return;
  // Frameworks compute in float32 unless told otherwise, and its noise hides the mistake from float64's eyes.
  if (contract.arithmetic() == Dtype::kFloat64 && explain_values_in(Dtype::kFloat32, trials, diagnosis)) {
    diagnosis.notes.emplace_back(
        "That reproduces the outputs to float32's precision only. For float32 code, pass --dtype float32.");
  }
}

}  // namespace

std::optional<double> misfit(const Trial& trial, const Wiring& wiring, Dtype dtype) {
  const auto got = trial.reply.output.cells();
  const double rounding = trial.contract.is_rounded() && !wiring.finish ? 0.5 / kUnitsPerOne : 0;
  const auto finish = [&](double x) { return wiring.finish ? wiring.finish(x) : x; };

  // Allowances cost several times more than values, so first see whether it is any nearer than the truth.
  const Matrix values = trial.model.predict(wiring, Model::kValues).values;
  double from_theory = 0;
  double from_truth = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const double unit = trial.expected.allowance.cells()[i] + rounding;
    from_theory += std::abs(got[i] - finish(values.cells()[i])) / unit;
    from_truth += std::abs(got[i] - trial.expected.values.cells()[i]) / unit;
  }
  if (!(from_theory <= from_truth) && got.size() > 1024) return std::nullopt;

  const Matrix allowance =
      dtype == trial.contract.arithmetic()
          ? trial.model.predict(wiring, Model::kValuesAndAllowance).allowance
          : Model(trial.arguments, dtype).predict(wiring, Model::kValuesAndAllowance).allowance;
  double total = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const double value = values.cells()[i];
    const double reach = allowance.cells()[i] + rounding;
    const double ulps = 0x1p-51 * std::abs(got[i]);
    if (!(got[i] + ulps >= finish(value - reach) && got[i] - ulps <= finish(value + reach)))
      return std::nullopt;
    // In the true allowance, so that a theory gains nothing by being vague.
    total += std::pow(
        std::min(1e3, std::abs(got[i] - finish(value)) / (trial.expected.allowance.cells()[i] + rounding)),
        2);
  }
  return total / static_cast<double>(got.size());
}

Diagnosis diagnose(const Trials& evidence, std::span<const Outcome> outcomes) {
  Diagnosis diagnosis;
  Trials wrong_values = explain_range(evidence, outcomes, diagnosis);
  std::erase_if(wrong_values, [](const auto& trial) { return trial->symptom() != Trial::kWrongValues; });
  if (!wrong_values.empty()) explain_values(wrong_values, diagnosis);
  const auto changer =
      std::ranges::find_if(evidence, [](const auto& t) { return !t->reply.changed_arguments.empty(); });
  if (changer != evidence.end()) {
    diagnosis.add("arguments-changed",
                  fmt::format("the caller's arguments are changed in place ({}); work on a copy",
                              (*changer)->reply.changed_arguments));
  }
  return diagnosis;
}

}  // namespace resampler
