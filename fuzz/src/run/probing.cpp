#include "run/probing.hpp"

#include <chrono>

#include "cases/block.hpp"
#include "cases/probe_cases.hpp"
#include "cases/shapes.hpp"
#include "diagnose/edges.hpp"
#include "resampler/execution.hpp"
#include "run/sending.hpp"

namespace resampler {
namespace {

/// Sends cases while they are likely to end in time.
class TimedSender {
 public:
  TimedSender(const Implementation& implementation, const Contract& contract)
      : implementation_(implementation), contract_(contract) {}

  /// Until so many seconds after this was made.
  Ask until(double deadline) {
    return [this, deadline](const std::string& name, const Shape& shape,
                            const std::function<Case()>& make) -> std::shared_ptr<const Trial> {
      const double before = seconds();
      is_late_ = before + pace_.value_or(0) * work(shape) > deadline;
      if (is_broken_ || is_late_) return nullptr;
      checkpoint();
      const std::optional<Case> held = held_by(contract_.arithmetic(), make());
      const auto trial = held ? std::make_shared<Trial>(name, *held, contract_) : nullptr;
      if (!trial || !trial->expected.is_fair) return nullptr;
      send(implementation_, trial);
      is_broken_ =
          trial->symptom() == Trial::kTimeout || (trial->reply.ends_process && !implementation_.restart);
      pace_ = std::min(pace_.value_or(HUGE_VAL), (seconds() - before) / work(shape));
      return trial;
    };
  }

  /// Whether there was no time for the last case.
  bool is_late() const { return is_late_; }

 private:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  const Implementation& implementation_;
  const Contract& contract_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::optional<double> pace_;  // The best so far, in seconds for each multiply-add.
  bool is_broken_ = false, is_late_ = false;
};

/// A clear failure with wrong values tells most, and then a cheap one that can be made again at other sizes.
std::shared_ptr<const Trial> best_start(const Trials& failing, const Suite* suite) {
  constexpr double kCheapWork = 1e7;  // Arbitrary, like the factor and the allowances below.
  const double most_work = std::max(kCheapWork, 4 * work(failing[0]->shape));
  return std::ranges::max(failing, {}, [&](const auto& trial) {
    return std::tuple(work(trial->shape) <= most_work, trial->symptom() == Trial::kWrongValues,
                      std::min(trial->judgement.most_used, 10.0),
                      suite != nullptr && suite->recipe_of(trial->name),
                      std::min<size_t>(trial->judgement.wrong, 16));
  });
}

void insert_by_size(Trials& trials, const std::shared_ptr<const Trial>& trial) {
  if (std::ranges::contains(trials, trial)) return;
  const auto numbers = [](const auto& t) { return t->shape.numbers(); };
  trials.insert(std::ranges::upper_bound(trials, numbers(trial), {}, numbers), trial);
}

}  // namespace

Evidence investigate(const Implementation& implementation, const CheckOptions& options, const Suite* suite,
                     const Tally& tally) {
  Evidence evidence = tally.evidence();
  const auto start = best_start(evidence.failing, suite);
  const Trial::Symptom symptom = start->symptom();
  if (symptom == Trial::kTimeout || symptom == Trial::kChangedArguments) return evidence;

  TimedSender sender(implementation, tally.contract());
  constexpr double kShareForEdges = 0.6;  // Arbitrary.
  const ShapeLimits& limits = options.suite.limits;
  // Without --block, there are no cases of other sizes with the options of a user's case.
  const bool can_vary = symptom != Trial::kBiased &&
                        (!limits.block.features.empty() || Problem(start->arguments).features().empty());
  const EdgeSearch search =
      can_vary ? find_edges(start, suite != nullptr ? suite->recipe_of(start->name) : std::nullopt,
                            admitting(limits, start->shape), tally.outcomes(),
                            sender.until(kShareForEdges * options.probe_seconds))
               : EdgeSearch{{}, start, {}};
  evidence.edges = search.edges;
  evidence.with_more_keys = search.with_more_keys;
  insert_by_size(evidence.failing, search.roomy);
  for (const auto& neighbour : search.passing) insert_by_size(evidence.passing, neighbour);
  if (symptom == Trial::kWrongShape || symptom == Trial::kCrash) return evidence;

  // Arbitrary. It goes by work and not by time, so that a run repeats itself.
  constexpr double kWorkForOneReading = 5e7;
  const double calls = std::clamp(kWorkForOneReading / work(search.roomy->shape), 1.0, 16.0);
  evidence.probes =
      probe(search.roomy->arguments, tally.contract(),
            {sender.until(options.probe_seconds), static_cast<size_t>(calls), search.roomy.get()});
  evidence.probes->probing.ran_out_of_time = sender.is_late();
  return evidence;
}

std::vector<NamedCase> probe_cases(const SuiteOptions& options, size_t most) {
  // Arbitrary. For kernels there is a second shape, with several tiles of latents and of keys.
  constexpr size_t kMostNumbers = 12'000'000;
  constexpr size_t kFewestProbes = 4;
  constexpr size_t kEnoughForExtremes = 100;
  std::vector<Shape> wanted{kProbeShape};
  if (options.contract.dtype) wanted.push_back({70, 1031, 128, 2, 64});
  const Contract& contract = options.contract;
  std::vector<NamedCase> probes;
  size_t numbers = 0;
  const Ask write_down = [&](const std::string& name, const Shape& shape, const std::function<Case()>& make) {
    if (probes.size() == most || (probes.size() >= kFewestProbes && numbers + shape.numbers() > kMostNumbers))
      return nullptr;
    if (most < kEnoughForExtremes && name.contains("extreme")) return nullptr;
    std::optional<Case> held = held_by(contract.arithmetic(), make());
    if (!held || !is_fair_case(*held, contract)) return nullptr;
    probes.push_back({name, std::move(*held)});
    numbers += shape.numbers();
    return nullptr;
  };
  std::optional<Shape> previous;
  for (const Shape& s : wanted) {
    const bool is_grouped = options.limits.block.features.has(Feature::kGroupedHeads);
    Draw draw(0, Draw::kBlockSizes);
    const Shape shape = with_block_sizes(
        nearest_shape(options.limits, s.latents, s.keys(), is_grouped ? 4 : s.heads, s.head_width),
        options.limits, 2, draw);
    if (!options.limits.allows(shape) || std::exchange(previous, shape) == shape || probes.size() == most)
      continue;
    probe(Recipe{shape, &family_named("plain"), 0, 0, 0, 0, options.limits.block}.make(contract.arithmetic()),
          contract, {write_down});
  }
  return probes;
}

Evidence with_saved_probes(const Tally& tally, const Trials& probes) {
  const Ask look_up = [&](const std::string& /*name*/, const Shape& /*shape*/,
                          const std::function<Case()>& make) {
    const Case wanted = make();
    const auto found = std::ranges::find(probes, wanted, &Trial::arguments);
    return found == probes.end() || (*found)->reply.kind != Reply::kOutput ? nullptr : *found;
  };
  Evidence evidence = tally.evidence();
  const auto failed = std::ranges::find_if(probes, &Trial::failed);
  if (failed != probes.end()) evidence.probes = probe((*failed)->arguments, tally.contract(), {look_up});
  return evidence;
}

}  // namespace resampler
