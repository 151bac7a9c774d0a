// Probes that read the attention weights back.
#include <fmt/format.h>

#include "diagnose/probes/weights.hpp"

namespace resampler {
namespace {

constexpr Scores kMild{2};
constexpr const char* kJoiningOfTiles =
    "the sums over tiles or splits of keys: how they are rescaled and joined";

bool found(Prober& p, std::string_view stage, const WeightsProbe& probe, const WrongWeights& wrong,
           const std::optional<FollowUp>& further = {}) {
  p.result.failed = wrong.trial;
  p.result.probing.weights = wrong.shown;
  const std::string reason = further && !further->reason.empty() ? ". " + further->reason : "";
  return p.found(further ? further->stage : stage,
                 fmt::format("With {}, {}{}", probe.setting, wrong.fault.text, reason));
}

std::vector<WeightsProbe> probes_of_scores(const Shape& shape) {
  std::vector<WeightsProbe> probes{
      {"scores", "scores from -2 to 2", kMild},
      {"scores-scrambled", "scores from -2 to 2 in no order", {2, Scores::kScrambled}}};
  if (shape.heads > 1 && shape.group == 1)
    probes.push_back({"keys-by-head",
                      "the same scores from other queries and keys in each head",
                      {.height = 2, .do_keys_differ = true}});
  const auto add_gap = [&](double gap) {
    for (const size_t key : {size_t{0}, std::max<size_t>(shape.feats, 1) - 1})
      probes.push_back({"extreme-gap", fmt::format("key {}'s score {} above the others'", key + 1, gap),
                        Scores::one_on_top(key, gap)});
  };
  // These stay inside the range of exp in every type. An overflow must show at a level first.
  for (const double gap : {10, 18}) add_gap(gap);
  for (const double level : {12.0, -12.0, 60.0, -120.0, 300.0, 2000.0, -2000.0, -2e4, -1e6})
    probes.push_back(
        {"extreme-level", fmt::format("all scores near {}", level), {level, Scores::kScrambled, true}});
  for (const double level : {300, 2000})
    probes.push_back({"extreme-rows",
                      fmt::format("some rows' scores near {} and others' far lower", level),
                      {level, Scores::kScrambled, true, true}});
  for (const double gap : {200, 1500}) add_gap(gap);
  return probes;
}

bool read_in_turn(Prober& p, const std::vector<WeightsProbe>& probes, std::string_view all_stages) {
  // A fault that is faint and vague at first, as a cap is, tells more where it is loud.
  const auto is_loud = [](const WrongWeights& weights) {
    return weights.cuts.empty() || weights.table.loudness() > 0.05;
  };
  const WeightsProbe* shown = nullptr;
  std::optional<WrongWeights> wrong;
  for (const WeightsProbe& probe : probes) {
    auto weights = wrong && probe.scores.do_keys_differ ? std::nullopt : read_weights(p, probe);
    if (weights && (!wrong || is_loud(*weights)))
      std::tie(wrong, shown) = std::pair(std::move(weights), &probe);
    if (wrong && (is_loud(*wrong) || wrong->fault.kind != WeightsFault::kUnknown)) break;
  }
  if (!wrong) {
    p.passed(all_stages);
    return false;
  }
  // With equal scores the sum was right, so the values are not at fault.
  if (wrong->fault.kind == WeightsFault::kSum)
    wrong->fault.text += ", so the softmax divides by something other than the sum over the keys";
  const bool norms_heads = p.cases.features().has(Feature::kQkNorm);
  const auto stage = [&] {
    switch (wrong->fault.kind) {
      case WeightsFault::kOtherLatent:
        return "the queries, or the rows of the attention's output: one latent gets another's";
      case WeightsFault::kOtherHead:
        return "the layout of the heads: one head gets another's queries or scores";
      case WeightsFault::kPairing:
        return "the order of the keys, or of the values";
      case WeightsFault::kScores:
        return norms_heads ? "the scores, or the norms on Q and K" : "the scores";
      case WeightsFault::kTiles:
        return kJoiningOfTiles;
      case WeightsFault::kUnknown:
        return norms_heads ? "the scores, the norms on Q and K, or the softmax" : "the scores or the softmax";
      default:
        return "the softmax";
    }
  };
  found(p, stage(), *shown, *wrong,
        follow_lost_values(*wrong).or_else([&] { return follow_leftover(*wrong); }).or_else([&] {
          return follow_to_q_and_k(p, *shown, *wrong);
        }));
  p.result.may_be_the_range_of_exp = shown->scores.is_level;
  return true;
}

std::vector<WeightsProbe> probes_of_masks(const Shape& shape, const Trial* failed) {
  const size_t feats = shape.feats;
  std::vector<WeightsProbe> probes;
  const auto add = [&](const std::string& setting,
                       const std::function<bool(size_t item, size_t feat)>& is_visible,
                       Scores scores = kMild) {
    probes.push_back({"mask", setting, scores, [=](Case& c) {
                        c.mask = tabulate(c.mask.rows(), feats,
                                          [&](size_t i, size_t j) { return is_visible(i, j) ? 1.0 : 0.0; });
                      }});
  };
  add("every third feat hidden", [](size_t, size_t feat) { return feat % 3 != 1; });
  add(fmt::format("feats {} and up hidden", feats / 2 + 1),
      [=](size_t, size_t feat) { return feat < feats / 2; });
  add("only the first and the last feat visible",
      [=](size_t, size_t feat) { return feat % (feats - 1) == 0; });
  add("only the last feat visible", [=](size_t, size_t feat) { return feat + 1 == feats; });
  if (shape.latents_in_keys) add("every feat hidden", [](size_t, size_t) { return false; });
  for (const double gap : {24.0, 1500.0, 2e4, 1e6}) {
    add(
        fmt::format("the first feat hidden, and its score {} above the others'", gap),
        [](size_t, size_t feat) { return feat > 0; }, Scores::one_on_top(0, gap));
  }
  if (shape.batch > 1) {
    add("another feat hidden in each item", [=](size_t item, size_t feat) { return feat != item % feats; });
    add("only the first feat visible in the first item, and all in the others",
        [](size_t item, size_t feat) { return feat == 0 || item > 0; });
  }
  if (failed != nullptr) {
    const Matrix& mask = failed->arguments.mask;
    std::vector<size_t> hidden = index_range(0, feats);
    std::erase_if(hidden, [&](size_t feat) { return mask(0, feat) != 0; });
    add(mask.rows() > 1 || hidden.empty() ? "the failing case's masks"
                                          : numbered({"feat", feats}, hidden) + " hidden",
        [&](size_t item, size_t feat) { return mask(item, feat) != 0; });
  }
  return probes;
}

}  // namespace

bool probe_equal_weights(Prober& p) {
  const WeightsProbe equal{"equal-scores", "equal scores", {}};
  const auto wrong = read_weights(p, equal);
  if (!wrong) {
    p.passed("which keys get weight");
    return false;
  }
  const auto stage = [&]() -> std::string {
    switch (wrong->fault.kind) {
      case WeightsFault::kKeys:
        return "which keys get weight";
      case WeightsFault::kNothing:
        return "the heads' outputs, which are not computed or not written";
      case WeightsFault::kSum:
        return fmt::format("the size of the heads' outputs ({}the softmax's sum, V or Wo)",
                           p.cases.features().norms_inputs() ? "the inputs' norms, " : "");
      case WeightsFault::kScores:
        return "the scores";
      case WeightsFault::kTiles:
        return kJoiningOfTiles;
      case WeightsFault::kSoftmax:
        return "the softmax";
      default:
        return "the attention weights";
    }
  };
  return found(p, stage(), equal, *wrong,
               follow_lost_values(*wrong)
                   .or_else([&] { return follow_lost_key(p, *wrong); })
                   .or_else([&] { return follow_excess(p, *wrong); })
                   .or_else([&] { return follow_factor(p, *wrong); }));
}

bool probe_mild_scores(Prober& p) {
  return read_in_turn(p, {probes_of_scores(p.cases.shape()).front()}, "mild scores");
}

bool probe_scores(Prober& p) {
  return read_in_turn(p, probes_of_scores(p.cases.shape()), "the scores and the softmax");
}

bool probe_norms_on_heads(Prober& p) {
  if (!p.cases.features().has(Feature::kQkNorm) || read_weights(p, probes_of_scores(p.cases.shape()).front()))
    return false;
  const size_t width = p.cases.shape().head_width;
  for (const auto weight : {&Case::wq, &Case::wk}) {
    // Other probes have rows that these norms leave as they are.
    const auto enlarge = [=](Case& c) {
      c.*weight = tabulate((c.*weight).rows(), (c.*weight).cols(), [&](size_t i, size_t j) {
        return (c.*weight)(i, j) * (j / width % 2 == 0 ? 4 : 16);
      });
    };
    const WeightsProbe probe{"head-norms",
                             fmt::format("the heads of {} 4 and 16 times larger in turn before their norm",
                                         weight == &Case::wq ? "Q" : "K"),
                             kMild, enlarge};
    const auto wrong = read_weights(p, probe);
    if (!wrong) continue;
    p.blame("norm-wrong", "heads that need no norm come out right, and others do not", *wrong->trial);
    return found(p, "the norms on Q and K", probe, *wrong);
  }
  p.passed("the norms on Q and K");
  return false;
}

bool probe_mask(Prober& p) {
  if (!p.cases.features().has(Feature::kMask) || p.cases.shape().feats < 2) return false;
  for (const WeightsProbe& probe : probes_of_masks(p.cases.shape(), p.options.failed)) {
    const auto wrong = read_weights(p, probe);
    if (!wrong) continue;
    p.result.needs_an_option = true;
    p.blame("mask-wrong", "the weights are right while every feat is visible, and wrong under some masks",
            *wrong->trial);
    return found(p, "the mask", probe, *wrong);
  }
  p.passed("the mask");
  return false;
}

}  // namespace resampler
