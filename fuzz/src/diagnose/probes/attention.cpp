// Probes that read the attention weights back.
#include <fmt/format.h>

#include "diagnose/probes/weights.hpp"

namespace resampler {
namespace {

constexpr Scores kMild{2};

struct WeightsProbe {
  const char* name;
  std::string setting;
  Scores scores;
  /// Whether a feat is visible in an item. Unset, all are.
  std::function<bool(size_t feat, size_t item)> is_visible = {};
};

struct WrongWeights {
  WeightsFault fault;
  Answered trial;
  double loudness;
  std::optional<AttentionWeights> weights;
};

std::optional<WrongWeights> read(Prober& p, const WeightsProbe& probe) {
  const std::function make = [&](std::span<const size_t> cuts) {
    Case c = p.cases.showing_weights(probe.scores, cuts);
    if (probe.is_visible)
      c.mask = tabulate(c.mask.rows(), c.mask.cols(),
                        [&](size_t item, size_t feat) { return probe.is_visible(feat, item) ? 1.0 : 0.0; });
    return c;
  };
  const WeightsReading reading(p, probe.name, make);
  const Answered& failed = reading.failed();
  // The report shows the mildest uneven weights, unless others are wrong.
  auto& shown = p.result.probing.weights;
  if (reading.is_whole() && !failed && !shown && probe.scores.height != 0)
    shown = reading.for_the_report(probe.setting);
  if (!failed) return std::nullopt;
  const bool is_readable = reading.is_whole() && !reading.table().wrong_entries().empty();
  if (!is_readable) return {{{WeightsFault::kUnknown, "it " + failed->failure()}, failed, HUGE_VAL, {}}};
  const Reading table = reading.table();
  return {{describe_weights(table, reading.cuts(), failed->shape, probe.scores.height == 0), failed,
           table.loudness(), reading.for_the_report(probe.setting)}};
}

bool found(Prober& p, std::string_view stage, const WeightsProbe& probe, const WrongWeights& wrong) {
  p.result.failed = wrong.trial;
  p.result.probing.weights = wrong.weights;
  return p.found(stage, fmt::format("With {}, {}", probe.setting, wrong.fault.text));
}

/// Whether the output changes when Wq and Wk change so that the scores do not.
bool depends_on_q_and_k_apart(Prober& p, const WeightsProbe& probe) {
  const auto run = [&](double balance) {
    Scores scores = probe.scores;
    scores.balance = balance;
    const std::vector<size_t> cuts = index_range(0, std::min(p.cases.slots(), p.cases.shape().keys()) + 1);
    return p.run("balance", [&] { return p.cases.showing_weights(scores, cuts); });
  };
  const Answered even = run(1);
  const Answered uneven = run(-4);
  if (!even || !uneven || !has_values(*even) || !has_values(*uneven)) return false;
  Reading difference = Reading::of_attention(*uneven, 1);
  difference.truth = Reading::of_attention(*even, 1).got;
  scale(difference.slack, 2);
  return std::isfinite(difference.loudness()) &&
         difference.loudness() > Reading::of_attention(*even, 1).loudness() / 10;
}

}  // namespace

bool probe_equal_weights(Prober& p) {
  const WeightsProbe equal{"equal-scores", "equal scores", {}};
  const auto wrong = read(p, equal);
  if (!wrong) {
    p.passed("which keys get weight");
    return false;
  }
  const char* scaled = p.cases.features().norms_inputs()
                           ? "the size of the heads' outputs (the inputs' norms, the softmax's sum, V or Wo)"
                           : "the size of the heads' outputs (the softmax's sum, V or Wo)";
  const std::array stages{"which keys get weight",
                          "which keys get weight",
                          "the heads' outputs, which are not computed or not written",
                          scaled,
                          "the scores",
                          "the softmax",
                          "the attention weights"};
  return found(p, stages.at(wrong->fault.kind), equal, *wrong);
}

bool probe_scores(Prober& p) {
  std::vector<WeightsProbe> probes{
      {"scores", "scores from -2 to 2", kMild},
      {"scores-scrambled", "scores from -2 to 2 in no order", {2, Scores::kScrambled}}};
  if (const Shape& shape = p.cases.shape(); shape.heads > 1 && shape.group == 1)
    probes.push_back({"keys-by-head",
                      "the same scores from other queries and keys in each head",
                      {.height = 2, .do_keys_differ = true}});
  for (const double level : {12.0, -12.0, 60.0, -120.0, 300.0, 2000.0, -2000.0, -2e4, -1e6})
    probes.push_back(
        {"scores-level", fmt::format("all scores near {}", level), {level, Scores::kScrambled, true}});
  for (const double level : {300, 2000})
    probes.push_back({"rows-apart",
                      fmt::format("some rows' scores near {} and others' far lower", level),
                      {level, Scores::kScrambled, true, true}});
  for (const double gap : {10, 24, 200, 1500}) {
    probes.push_back({"first-on-top",
                      fmt::format("the first key's score {} above the others'", gap),
                      {gap / 2, Scores::kFirstOnTop}});
    probes.push_back({"last-on-top",
                      fmt::format("the last feat's score {} above the others'", gap),
                      {gap / 2, Scores::kLastOnTop}});
  }
  // A fault that is faint at first, as a cap is, tells more where it is loud.
  constexpr double kLoud = 0.05;
  const WeightsProbe* shown = nullptr;
  std::optional<WrongWeights> loudest;
  for (const WeightsProbe& probe : probes) {
    auto wrong = read(p, probe);
    const bool is_vague = loudest && loudest->fault.kind == WeightsFault::kUnknown;
    if (wrong && (!loudest || (is_vague && wrong->loudness > kLoud && !probe.scores.do_keys_differ)))
      std::tie(loudest, shown) = std::pair(std::move(wrong), &probe);
    if (loudest && (loudest->loudness > kLoud || loudest->fault.kind != WeightsFault::kUnknown)) break;
  }
  if (!loudest) {
    p.passed("the scores and the softmax");
    return false;
  }

  // With equal scores the sum was right, so the values are not at fault.
  if (loudest->fault.kind == WeightsFault::kSum)
    loudest->fault.text += ", so the softmax divides by something other than the sum over the keys";
  const bool norms_heads = p.cases.features().has(Feature::kQkNorm);
  const char* scores = norms_heads ? "the scores, or the norms on Q and K" : "the scores";
  const std::array stages{
      "the softmax",
      "which keys get weight",
      "the softmax",
      "the softmax",
      scores,
      "the softmax",
      norms_heads ? "the scores, the norms on Q and K, or the softmax" : "the scores or the softmax"};
  const char* stage = stages.at(loudest->fault.kind);
  if (shown->scores.do_keys_differ) {
    stage = "which head's keys meet which head's queries";
  } else if (depends_on_q_and_k_apart(p, *shown)) {
    stage = norms_heads ? "the queries or the keys, with their norms" : "the queries or the keys";
    loudest->fault.text +=
        ". The output changes when Wq is multiplied by -4 and Wk divided by it, though the scores do not";
  }
  found(p, stage, *shown, *loudest);
  p.result.may_be_the_range_of_exp = shown->scores.is_level;
  return true;
}

bool probe_mask(Prober& p) {
  const size_t feats = p.cases.shape().feats;
  if (!p.cases.features().has(Feature::kMask) || feats < 2) return false;
  const auto all_but_the_first = [](size_t feat, size_t) { return feat > 0; };
  std::vector<WeightsProbe> probes{
      {"mask", "every third feat hidden", kMild, [](size_t feat, size_t) { return feat % 3 != 1; }},
      {"mask", fmt::format("feats {} and up hidden", feats / 2 + 1), kMild,
       [=](size_t feat, size_t) { return feat < feats / 2; }},
      {"mask", "only the first and the last feat visible", kMild,
       [=](size_t feat, size_t) { return feat % (feats - 1) == 0; }},
      {"mask", "only the last feat visible", kMild, [=](size_t feat, size_t) { return feat + 1 == feats; }}};
  if (p.cases.shape().latents_in_keys)
    probes.push_back({"mask", "every feat hidden", kMild, [](size_t, size_t) { return false; }});
  for (const double gap : {24.0, 1500.0, 2e4, 1e6})
    probes.push_back({"mask",
                      fmt::format("the first feat hidden, and its score {} above the others'", gap),
                      {gap / 2, Scores::kFirstOnTop},
                      all_but_the_first});
  if (p.cases.shape().batch > 1) {
    probes.push_back({"mask", "another feat hidden in each item", kMild,
                      [=](size_t feat, size_t item) { return feat != item % feats; }});
    probes.push_back({"mask", "only the first feat visible in the first item, and all in the others", kMild,
                      [](size_t feat, size_t item) { return feat == 0 || item > 0; }});
  }
  for (const WeightsProbe& probe : probes) {
    const auto wrong = read(p, probe);
    if (!wrong) continue;
    p.blame("mask-wrong", "the weights are right while every feat is visible, and wrong under some masks",
            *wrong->trial);
    return found(p, "the mask", probe, *wrong);
  }
  p.passed("the mask");
  return false;
}

}  // namespace resampler
