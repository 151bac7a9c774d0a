#include "diagnose/history.hpp"

#include <fmt/ranges.h>

#include "diagnose/reproduce.hpp"
#include "resampler/answer.hpp"

namespace resampler {
namespace {

constexpr const char* kName = "state-between-calls";

/// The first and the latest of the earlier cases whose matrices of this kind have the same shape.
std::vector<size_t> earlier_likes(const Suite& suite, const Trial& trial, bool whole_shape) {
  std::vector<size_t> likes;
  for (size_t index = 0, end = suite.index_of(trial.name); index < end; ++index) {
    const Shape shape = suite.shape_at(index);
    if (whole_shape ? shape == trial.shape
                    : shape.width == trial.shape.width && shape.inner() == trial.shape.inner() &&
                          shape.group == trial.shape.group && shape.other_width == trial.shape.other_width) {
      likes.push_back(index);
    }
  }
  if (likes.size() > 2) likes.erase(likes.begin() + 1, likes.end() - 1);
  return likes;
}

/// `stale` has a bit for each required tensor.
bool stale_matrices_reproduce(const Suite& suite, const Trial& trial, unsigned stale) {
  for (const bool whole_shape : {true, false}) {
    if (!whole_shape && (stale & 3) != 0) break;
    for (const size_t index : earlier_likes(suite, trial, whole_shape)) {
      const Case earlier = suite.at(index).arguments;
      Wiring wiring(trial.arguments);
      wiring.rewrite = [&](Case& c) {
        for (size_t m = 0; m < kRequiredTensors; ++m) {
          if ((stale >> m & 1) != 0 && c.tensor(m).cells().size() == earlier.tensor(m).cells().size())
            std::ranges::copy(earlier.tensor(m).cells(), c.tensor(m).cells().begin());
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
    for (size_t m = 0; m < kRequiredTensors; ++m) {
      if ((stale >> m & 1) != 0) names.push_back(kTensors[m].name);
    }
    return fmt::format("{}", fmt::join(names, ", "));
  }
  return {};
}

/// Whether two outputs are as near as two correct ones can be.
bool agree(const Trial& trial, const Matrix& a, const Matrix& b) {
  if (a.rows() != trial.shape.rows() || a.cols() != trial.shape.width) return false;
  const double rounding = trial.contract.is_rounded() ? 1 / kUnitsPerOne : 0;
  const auto near = entrywise(
      [&](double x, double y, double allowance) -> char {
        return std::isfinite(x) && std::isfinite(y) ? std::abs(x - y) <= 2 * allowance + rounding
                                                    : std::isfinite(x) == std::isfinite(y);
      },
      a, b, trial.expected.allowance);
  return !std::ranges::contains(near.cells(), 0);
}

/// Whether each output moves on from the last in the same direction.
bool drift(const std::vector<Matrix>& outputs) {
  constexpr double kLeastCosine = 0.5;  // Derived: with independent errors, successive moves have -0.5.
  const Matrix ones(outputs[0].rows(), outputs[0].cols(), 1.0);
  for (size_t i = 2; i < outputs.size(); ++i) {
    const Matrix before = entrywise(std::minus(), outputs[i - 1], outputs[i - 2]);
    const Matrix after = entrywise(std::minus(), outputs[i], outputs[i - 1]);
    const double lengths = std::sqrt(weighted_dot(ones, before, before) * weighted_dot(ones, after, after));
    if (!(weighted_dot(ones, before, after) > kLeastCosine * lengths)) return false;
  }
  return true;
}

/// Whether the failure comes back each time that the cases before it are sent again.
bool follows_from_earlier_cases(const Implementation& implementation, const Suite& suite,
                                const Trial& failed) {
  constexpr size_t kTries = 2;  // Arbitrary.
  const size_t place = suite.index_of(failed.name);
  std::vector<size_t> earlier = earlier_likes(suite, failed, false);
  if (place > 0) earlier.push_back(place - 1);
  for (size_t tries = 0; tries < kTries; ++tries) {
    for (const size_t index : earlier) implementation.run(suite.at(index).arguments);
    if (failed.accepts(implementation.run(failed.arguments).output)) return false;
  }
  return true;
}

Diagnosis named(const std::string& name, const std::string& explanation) {
  Diagnosis diagnosis;
  diagnosis.add(name, explanation);
  return diagnosis;
}

}  // namespace

std::optional<Diagnosis> diagnose_reruns(const Implementation& implementation, const Suite* suite,
                                         const Trial& failed, bool passed_before) {
  constexpr size_t kReruns = 4;  // Arbitrary.
  const Trial::Symptom symptom = failed.symptom();
  const bool has_output =
      symptom == Trial::kWrongValues || symptom == Trial::kNotFinite || symptom == Trial::kBiased;
  std::vector<Matrix> outputs;
  for (size_t rerun = 0; rerun < kReruns && has_output; ++rerun) {
    Matrix output = implementation.run(failed.arguments).output;
    if (!agree(failed, output, output)) break;
    outputs.push_back(std::move(output));
  }
  if (outputs.size() < kReruns && !passed_before) return std::nullopt;
  if (outputs.size() < kReruns) return Diagnosis{{}, {"This case passed before it failed."}, {}};
  const auto all_agree_with = [&](const Matrix& other) {
    return std::ranges::all_of(outputs, [&](const Matrix& output) { return agree(failed, output, other); });
  };
  const auto passes =
      std::ranges::count_if(outputs, [&](const Matrix& output) { return failed.accepts(output); });
  const bool is_steady = all_agree_with(failed.reply.output) && (passes == 0 || !passed_before) &&
                         std::cmp_less(passes, kReruns);
  if (is_steady && !passed_before) return std::nullopt;
  if (is_steady || drift(outputs)) {
    return named(
        kName,
        "the output drifts as one case is sent again, so it depends on earlier calls; clear every buffer");
  }
  if (!passed_before && suite != nullptr && all_agree_with(outputs.back()) &&
      (passes == 0 || follows_from_earlier_cases(implementation, *suite, failed))) {
    return named(
        kName, "one case gives different outputs after different earlier calls; keep nothing between calls");
  }
  return named("not-deterministic",
               "one case gives outputs that differ by more than rounding can; look for a race, "
               "memory that is read before it is written, or dropout");
}

bool passes_when_fresh(const Implementation& implementation, const Trial& failed) {
  if (!implementation.restart || failed.symptom() == Trial::kTimeout) return false;
  implementation.restart();
  const Reply reply = implementation.run(failed.arguments);
  return reply.changed_arguments.empty() && failed.accepts(reply.output);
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
    diagnosis.add(kName,
                  "failing cases pass in a fresh process, so the fault depends on earlier calls; keep "
                  "nothing between calls");
  }
  return diagnosis;
}

}  // namespace resampler
