// Names a mistake only if its wiring reproduces every failing output in the evidence.
#include <fmt/ranges.h>

#include <set>

#include "diagnose/diagnose.hpp"
#include "diagnose/reproduce.hpp"
#include "diagnose/worst_row.hpp"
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
  double misfit = 0;
  size_t contradictions = 0;  ///< Passing cases that it would have failed.

  /// Of two that differ only by noise, neither is better.
  bool is_better_than(const Match& other) const {
    return contradictions != other.contradictions ? contradictions < other.contradictions
                                                  : misfit < 0.8 * other.misfit - 1e-3;
  }
};

std::vector<Theory> single_mistakes(const std::vector<Mistake>& mistakes, size_t variants_each) {
  std::vector<Theory> theories;
  for (const Mistake& mistake : mistakes) {
    for (size_t i = 0; i < std::min(variants_each, mistake.variants.size()); ++i) {
      theories.push_back({{&mistake, &mistake.variants[i]}});
    }
  }
  return theories;
}

/// Nothing if no suspect has room to act on this case.
std::optional<Wiring> wire(const Theory& theory, const Trial& trial) {
  Wiring wiring(trial.arguments);
  bool acts = false;
  for (const Suspect& suspect : theory) acts |= !(*suspect.variant)(wiring, trial.contract).empty();
  return acts ? std::optional(std::move(wiring)) : std::nullopt;
}

std::vector<Theory> pairs_of_mistakes(const std::vector<Mistake>& mistakes, const Trials& failing) {
  std::vector<Theory> common = single_mistakes(mistakes, 2);
  std::erase_if(common, [&](const Theory& theory) {
    return std::ranges::none_of(failing, [&](const auto& trial) { return wire(theory, *trial).has_value(); });
  });
  std::vector<Theory> pairs;
  for (const Theory& first : common) {
    for (const Theory& second : common) {
      if (first[0].mistake < second[0].mistake) pairs.push_back({first[0], second[0]});
    }
  }
  return pairs;
}

std::optional<Match> test(const Theory& theory, const Evidence& evidence, Dtype dtype) {
  // A mistake may be made on one code path only, but it takes more to believe that. Arbitrary.
  constexpr size_t kCasesToOutweighPasses = 5;
  const auto contradicts = [&](const auto& passed) {
    const auto wiring = wire(theory, *passed);
    return wiring && !fit(*passed, *wiring, dtype);
  };
  // Then one contradiction is the end, and the passing cases are the cheaper ones to try.
  const bool fails_only_when_large =
      !evidence.passing.empty() && evidence.failing.size() < kCasesToOutweighPasses &&
      evidence.failing[0]->shape.numbers() > evidence.passing.back()->shape.numbers();
  if (fails_only_when_large && std::ranges::any_of(evidence.passing, contradicts)) return std::nullopt;

  Match match{theory};
  size_t telling = 0;
  for (const auto& trial : evidence.failing) {
    const auto wiring = wire(theory, *trial);
    const auto found = wiring ? fit(*trial, *wiring, dtype) : std::nullopt;
    if (!found) return std::nullopt;
    match.misfit += found->misfit;
    telling += found->telling ? 1 : 0;
  }
  if (std::ranges::any_of(
          theory, [&](const Suspect& s) { return is_refuted(*s.mistake, *s.variant, evidence, dtype); }))
    return std::nullopt;
  const auto is_enough_alone = [&](const Suspect& suspect) {
    return std::ranges::all_of(evidence.failing, [&](const auto& trial) {
      const auto wiring = wire({suspect}, *trial);
      return wiring && fit(*trial, *wiring, dtype);
    });
  };
  if (theory.size() > 1 && std::ranges::any_of(theory, is_enough_alone)) return std::nullopt;
  match.contradictions = static_cast<size_t>(std::ranges::count_if(evidence.passing, contradicts));
  const bool outweighed = match.contradictions > 0 && (theory.size() > 1 || telling < kCasesToOutweighPasses);
  return 2 * telling < evidence.failing.size() || outweighed ? std::nullopt : std::optional(match);
}

/// In the numbers of the shown case, or else of a case where the mistake has room.
Diagnosis::Cause cause(const Suspect& suspect, const Trials& failing) {
  return {suspect.mistake->name, [variant = *suspect.variant, failing](const Case& shown) {
            std::string text;
            for (size_t i = 0; i <= failing.size() && text.empty(); ++i) {
              Wiring wiring(i == 0 ? shown : failing[i - 1]->arguments);
              text = variant(wiring, failing[0]->contract);
            }
            return text;
          }};
}

}  // namespace

bool is_refuted(const Mistake& mistake, const Variant& variant, const Evidence& evidence, Dtype dtype) {
  const auto is_not_reproduced = [&](const auto& trial) {
    const auto wiring = wire({{&mistake, &variant}}, *trial);
    return wiring ? !fit(*trial, *wiring, dtype) : trial->failed();
  };
  return mistake.must_hold_with_more_keys && std::ranges::any_of(evidence.with_more_keys, is_not_reproduced);
}

bool match_catalogue(const std::vector<Mistake>& mistakes, const Evidence& evidence, Dtype dtype,
                     Search search, Diagnosis& diagnosis) {
  const std::vector<Theory> theories =
      search == Search::kPairs ? pairs_of_mistakes(mistakes, evidence.failing)
                               : single_mistakes(mistakes, search == Search::kCommonest ? 1 : SIZE_MAX);
  if (theories.empty()) return false;
  std::vector<std::optional<Match>> matches(theories.size());
  const Trial& first = *evidence.failing[0];
  const auto worst_row = is_large(first) ? std::optional<WorstRow>(first) : std::nullopt;
  const auto is_ruled_out = [&](const Theory& theory) {
    const auto wiring = worst_row ? wire(theory, first) : std::nullopt;
    return wiring && worst_row->rules_out(*wiring);
  };
  constexpr size_t kMostThreads = 4;  // Each may copy the case.
  parallel_for(
      theories.size(), std::min(kMostThreads, threads_for(HUGE_VAL)),
      [&](size_t i, size_t /*worker*/) {
        if (!is_ruled_out(theories[i])) matches[i] = test(theories[i], evidence, dtype);
      },
      "diagnosis");
  const Match* best = nullptr;
  std::set<std::string> names;
  for (const auto& match : matches) {
    if (!match) continue;
    names.insert(match->theory[0].mistake->name);
    if (best == nullptr || match->is_better_than(*best)) best = &*match;
  }
  if (best == nullptr || (search == Search::kCommonest && best->contradictions > 0)) return false;
  // On a few entries many mistakes coincide.
  if (wrong_entries(evidence.failing) < (names.size() == 1 ? 4 : 16)) {
    diagnosis.notes.push_back(fmt::format("Too few entries are wrong to name a mistake; they would fit: {}.",
                                          fmt::join(names, ", ")));
    return true;
  }
  // Until a case has two whole tiles, keeping one tile is the same as a cap.
  const auto is_as_good_a_cap = [&](const auto& match) {
    return match && match->theory[0].mistake->name == "keys-capped" && !best->is_better_than(*match);
  };
  const auto has_other_keys = [&](const auto& trial) { return trial->shape.keys() != first.shape.keys(); };
  if (best->theory[0].mistake->name == "tile-dropped" && std::ranges::any_of(matches, is_as_good_a_cap) &&
      std::ranges::any_of(evidence.failing, has_other_keys)) {
    diagnosis.notes.emplace_back(
        "These outputs fit both tile-dropped and keys-capped; more keys would tell which.");
    return true;
  }
  for (const Suspect& suspect : best->theory) diagnosis.causes.push_back(cause(suspect, evidence.failing));
  diagnosis.is_partial = best->contradictions > 0;
  return true;
}

}  // namespace resampler
