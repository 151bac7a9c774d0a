// Further probes, once some weights have come back wrong.
#include <fmt/format.h>

#include <numeric>

#include "diagnose/probes/weights.hpp"

namespace resampler {
namespace {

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

/// The probe, with new columns for Wq and Wk: `source(col)` is the old one, or nothing for zeros.
std::optional<WrongWeights> read_with_columns(Prober& p, WeightsProbe probe,
                                              const std::function<std::optional<size_t>(size_t)>& source) {
  probe.change = [&](Case& c) {
    for (Matrix* weight : {&c.wq, &c.wk})
      *weight = tabulate(weight->rows(), weight->cols(),
                         [&](size_t i, size_t j) { return source(j) ? (*weight)(i, *source(j)) : 0; });
  };
  return read_weights(p, probe);
}

std::optional<FollowUp> leak_between_heads(Prober& p, const WeightsProbe& probe, size_t head) {
  const Shape& shape = p.cases.shape();
  if (shape.heads == 1 || shape.group > 1) return {};
  const auto silenced = read_with_columns(p, probe, [&](size_t col) {
    return col / shape.head_width == head ? std::nullopt : std::optional(col);
  });
  if (!silenced) return {};
  const auto is_in_head = [&](Entry e) { return e.row / shape.latents % shape.heads == head; };
  if (std::ranges::none_of(silenced->table.wrong_entries(), is_in_head)) return {};
  return {
      {"the scores, which mix the heads",
       fmt::format(
           "Head {} is still wrong when its own Q and K are zero, so its scores take in other heads' columns",
           head + 1)}};
}

std::optional<FollowUp> difference_between_columns(Prober& p, const WeightsProbe& probe) {
  const size_t width = p.cases.shape().head_width;
  std::vector<size_t> cols{0, 1, width / 2, width - 1};
  std::erase(cols, width);
  std::optional<size_t> right;
  std::optional<std::pair<size_t, std::string>> wrong;
  for (const size_t own : cols) {
    const auto weights = read_with_columns(
        p, probe, [=](size_t col) { return col % width == own ? std::optional(col - own) : std::nullopt; });
    if (!weights && !right) right = own;
    if (weights && !wrong) wrong = {own, weights->fault.text};
  }
  if (!right || !wrong) return {};
  return {{"the query or the key projection, whose columns are not paired rightly",
           fmt::format(
               "With Q and K in column {} of each head alone, the weights are right; in column {} alone, {}",
               *right + 1, wrong->first + 1, wrong->second)}};
}

}  // namespace

std::optional<FollowUp> follow_lost_values(const WrongWeights& wrong) {
  if (wrong.cuts.empty()) return {};
  const size_t row = wrong.fault.row;
  const Reading& table = wrong.table;
  const std::vector<size_t> cols = index_range(0, table.got.cols());
  const auto is_gone = [&](size_t col) {
    return std::abs(table.got(row, col)) <= 0.01 * table.truth(row, col);
  };
  const auto is_right_or_gone = [&](size_t col) { return !table.is_wrong({row, col}) || is_gone(col); };
  const double total = std::ranges::fold_left(table.got.row(row), 0.0, std::plus());
  const double allowed = std::ranges::fold_left(table.slack.row(row), 0.0, std::plus());
  if (total < 0.01 || !(1 - total > allowed) || !std::ranges::all_of(cols, is_right_or_gone)) return {};
  return {{"the values, or their weighted sum",
           "The other keys' weights are right, so these count in the softmax, but their values are lost"}};
}

std::optional<FollowUp> follow_lost_key(Prober& p, const WrongWeights& wrong) {
  if (!wrong.fault.lost_key) return {};
  const size_t key = *wrong.fault.lost_key;
  const Shape& shape = p.cases.shape();
  const size_t row = wrong.fault.row;
  const auto needle =
      read_weights(p, {"needle", "", Scores::one_on_top(key, std::log(real(shape.keys())) + 6)});
  if (!needle || needle->cuts.empty()) return {};
  // A latent that is the key itself faces away from it.

  if (key == shape.feats + row % shape.latents) return {};
  const auto got = needle->table.got.row(row);
  const auto col = static_cast<size_t>(std::ranges::max_element(got) - got.begin());
  const std::string lead =
      fmt::format("Given by far the highest score, key {} takes the weight from the others", key + 1);
  if (std::reduce(got.begin(), got.end()) < 0.1)
    return {{"the values, or their weighted sum", lead + ", but its value is lost"}};
  const bool is_one_key = needle->cuts[col + 1] == needle->cuts[col] + 1;
  if (got[col] < 0.9 || !is_one_key || needle->cuts[col] == key) return {};
  return {{"the values (which row of V goes with a key)",
           fmt::format("{}, but brings the value of key {}", lead, needle->cuts[col] + 1)}};
}

std::optional<FollowUp> follow_excess(Prober& p, const WrongWeights& wrong) {
  if (wrong.fault.kind != WeightsFault::kSum && wrong.fault.kind != WeightsFault::kSoftmax) return {};
  const auto uneven = read_weights(p, {"scores", "", {2}});
  if (!uneven || uneven->cuts.empty()) return {};
  const Reading& table = uneven->table;
  // The first wrong row has only right ones before it.
  const size_t row = table.wrong_entries()[0].row;
  const auto entries = collect(index_range(0, table.got.cols()), [&](size_t col) { return Entry{row, col}; });
  if (table.gain(entries)) return {};
  double excess = 0;
  for (const Entry e : entries) excess += table.error(e);
  for (const double share : {1.0, excess}) {
    for (size_t other = 0; other < row; ++other) {
      if (!table.all_agree(
              entries, [&](Entry e) { return table.truth(row, e.col) + share * table.truth(other, e.col); }))
        continue;
      return {
          {"a sum that is not cleared (in the weighted sum of the values, or in the output projection)",
           fmt::format("With uneven scores, {} has its own output plus {}that of {}", place(table.rows, row),
                       share == 1 ? "" : factor_text(share) + " times ", place(table.rows, other))}};
    }
    if (!table.is_clear()) break;
  }
  return {};
}

std::optional<FollowUp> follow_factor(Prober& p, const WrongWeights& wrong) {
  if (wrong.cuts.empty()) return {};
  const size_t row = wrong.fault.row;
  const auto factor_in = [&](const WrongWeights& weights) {
    return weights.table.gain(
        collect(index_range(0, weights.table.got.cols()), [&](size_t col) { return Entry{row, col}; }));
  };
  const auto factor = factor_in(wrong);
  if (!factor || *factor == 0) return {};
  const auto uneven = read_weights(p, {"scores", "", {2}});
  const auto other = uneven && !uneven->cuts.empty() ? factor_in(*uneven) : std::nullopt;
  if (other && wrong.table.is_clear() && std::abs(*other - *factor) < std::abs(1 - *factor) / 50) {
    return {{p.cases.features().norms_inputs()
                 ? "a constant factor in the inputs' norms, the values or the output projection"
                 : "a constant factor in the values or the output projection",
             "The factor is the same with uneven scores, so it is hardly the softmax's"}};
  }
  // A key of zeros has the score 0, so it takes everything once the others are far below that.
  const auto low = read_weights(p, {"scores-low", "", {-12, Scores::kScrambled, true}});
  if (!low || low->cuts.empty() ||
      std::ranges::fold_left(low->table.got.row(row), 0.0, std::plus()) > std::min(0.1, *factor / 4))
    return {};
  return {{"which keys get weight: there are more, with values of zero",
           "They take nearly all of it when the true scores are near -12, as padding would"}};
}

std::optional<FollowUp> follow_to_q_and_k(Prober& p, const WeightsProbe& probe, const WrongWeights& wrong) {
  const bool norms_heads = p.cases.features().has(Feature::kQkNorm);
  if (!wrong.cuts.empty() && wrong.table.rounding_like()) {
    if (!probe.scores.do_keys_differ) return {};
    return {{"the queries or the keys, or Wq or Wk, which keep too few digits",
             "The same scores come out right from simpler queries and keys"}};
  }
  if (probe.scores.do_keys_differ) return {{"which head's keys meet which head's queries", {}}};
  if (depends_on_q_and_k_apart(p, probe)) {
    return {
        {norms_heads ? "the queries or the keys, with their norms" : "the queries or the keys",
         "The output changes when Wq is multiplied by -4 and Wk divided by it, though the scores do not"}};
  }
  // The rest need columns that can be zeroed, and a fault that shows with mild scores.
  if (norms_heads || probe.scores.height > 2 || wrong.fault.kind != WeightsFault::kUnknown ||
      wrong.cuts.empty())
    return {};
  const Shape& shape = p.cases.shape();
  if (auto leak = leak_between_heads(p, probe, wrong.fault.row / shape.latents % shape.heads)) return leak;
  if (auto columns = difference_between_columns(p, probe)) return columns;
  const auto alike = read_weights(p, {"scores-alike", "", {2, Scores::kAlike}});
  if (!alike || alike->fault.kind == WeightsFault::kSum) return {};
  return {{"the queries or the keys, which change with their position",
           "The weights are uneven even if every row of Q and K is the same, unless those are zero"}};
}

}  // namespace resampler
