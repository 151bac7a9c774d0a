#include "diagnose/state.hpp"

#include <fmt/ranges.h>

#include "diagnose/reproduce.hpp"

namespace resampler {
namespace {

constexpr const char* kName = "state-between-calls";

/// The first and the latest of the earlier cases whose matrices of this kind have the same shape.
std::vector<size_t> earlier_likes(const Suite& suite, const Trial& trial, bool whole_shape) {
  std::vector<size_t> likes;
  for (size_t index = 0, end = std::stoul(trial.name); index < end; ++index) {
    const Shape shape = suite.shape_at(index);
    if (whole_shape ? shape == trial.shape
                    : shape.width == trial.shape.width && shape.inner() == trial.shape.inner()) {
      likes.push_back(index);
    }
  }
  if (likes.size() > 2) likes.erase(likes.begin() + 1, likes.end() - 1);
  return likes;
}

/// `stale` has a bit for each of kMatrixNames.
bool stale_matrices_reproduce(const Suite& suite, const Trial& trial, unsigned stale) {
  for (const bool whole_shape : {true, false}) {
    if (!whole_shape && (stale & 3) != 0) break;
    for (const size_t index : earlier_likes(suite, trial, whole_shape)) {
      const Case earlier = suite.at(index).arguments;
      Wiring wiring(trial.shape);
      wiring.rewrite = [&](Case& c) {
        for (size_t m = 0; m < kMatrixNames.size(); ++m) {
          if ((stale >> m & 1) != 0) *c.matrices()[m] = *earlier.matrices()[m];
        }
      };
      if (fit(trial, wiring, trial.contract.arithmetic())) return true;
    }
  }
  return false;
}

/// The names of the matrices whose earlier values reproduce every output, or nothing.
std::string stale_matrices(const Suite& suite, Trials evidence) {
  std::erase_if(evidence, [](const auto& trial) { return trial->symptom() != Trial::kWrongValues; });
  if (evidence.size() < 2) return {};
  for (const unsigned stale :
       {0b111100, 0b111111, 0b011000, 0b011100, 0b100000, 0b010000, 0b001000, 0b000100, 0b000010}) {
    const auto reproduced = [&](const auto& trial) { return stale_matrices_reproduce(suite, *trial, stale); };
    if (!std::ranges::all_of(evidence, reproduced)) continue;
    std::vector<std::string_view> names;
    for (size_t m = 0; m < kMatrixNames.size(); ++m) {
      if ((stale >> m & 1) != 0) names.push_back(kMatrixNames[m]);
    }
    return fmt::format("{}", fmt::join(names, ", "));
  }
  return {};
}

}  // namespace

bool passes_when_fresh(const Implementation& implementation, const Trial& failed) {
  if (!implementation.restart || failed.symptom() == Trial::kTimeout) return false;
  implementation.restart();
  const Reply reply = implementation.run(failed.arguments);
  return reply.changed_arguments.empty() && judge(failed.expected, reply.output, failed.contract).passed();
}

std::optional<Diagnosis> diagnose_state(const Implementation& implementation, const Suite& suite,
                                        const Trials& evidence) {
  constexpr size_t kMostRestarts = 2;
  const bool fresh_passes =
      std::ranges::all_of(std::span(evidence).first(std::min(evidence.size(), kMostRestarts)),
                          [&](const auto& trial) { return passes_when_fresh(implementation, *trial); });
  if (implementation.restart && !fresh_passes) return std::nullopt;
  Diagnosis diagnosis;
  if (const std::string stale = stale_matrices(suite, evidence); !stale.empty()) {
    diagnosis.add(
        kName,
        fmt::format("the fault depends on earlier calls: their {} are used again; keep nothing between calls",
                    stale));
  } else if (!fresh_passes) {
    return std::nullopt;
  } else if (evidence[0]->symptom() == Trial::kCrash) {
    diagnosis.notes.emplace_back(
        "It passes in a fresh process, so the fault depends on earlier calls. One process must answer every "
        "line.");
  } else {
    // Chance looks the same from outside, and it too is something other than the arguments.
    diagnosis.add(kName,
                  "failing cases pass in a fresh process, so the fault depends on earlier calls (or on "
                  "chance); keep nothing between calls");
  }
  return diagnosis;
}

}  // namespace resampler
