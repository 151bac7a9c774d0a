// Further probes, once some weights have come back wrong.
#include <fmt/format.h>

#include <numeric>

#include "diagnose/probes/weights.hpp"

namespace resampler {
namespace {

/// Whether the output changes under a change to the probe that leaves the true one as it is.
bool depends_on(Prober& p, const WeightsProbe& probe, const std::function<void(Case&)>& change) {
  const auto run = [&](bool is_changed) {
    return p.run("same-scores", [&] {
      Case c = p.cases.showing_weights(probe.scores,
                                       index_range(0, std::min(p.cases.slots(), p.cases.shape().keys()) + 1));
      if (is_changed) change(c);
      return c;
    });
  };
  const Answered before = run(false);
  const Answered after = run(true);
  if (!before || !after || !has_values(*before) || !has_values(*after)) return false;
  Reading difference = Reading::of_attention(*after, 1);
  difference.truth = Reading::of_attention(*before, 1).got;
  scale(difference.slack, 2);
  return std::isfinite(difference.loudness()) &&
         difference.loudness() > Reading::of_attention(*before, 1).loudness() / 10;
}

void unbalance(Case& c) {
  scale(c.wq, -4);
  scale(c.wk, -0.25);
}

void shift_input_columns(Case& c) {
  for (Matrix* input : {&c.latents, &c.feats}) {
    for (size_t i = 0; i < input->rows(); ++i) std::ranges::rotate(input->row(i), input->row(i).end() - 1);
  }
  for (Matrix* weight : {&c.wq, &c.wk, &c.wv})
    std::ranges::rotate(weight->cells(), weight->cells().end() - std::ssize(weight->row(0)));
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

std::optional<FollowUp> follow_leftover(const WrongWeights& uneven) {
  constexpr double kLeastExplained = 0.8;  // Of the squared error.
  if (uneven.cuts.empty()) return {};
  const Reading& table = uneven.table;
  const auto wrong = table.wrong_entries();
  const size_t row = wrong[0].row;  // It has only right rows before it.
  const auto entries = collect(index_range(0, table.got.cols()), [&](size_t col) { return Entry{row, col}; });
  const auto errors = collect(entries, [&](Entry e) { return table.error(e); });
  const auto dot = [](const auto& a, const auto& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  const auto share_of = [&](size_t other) {
    return dot(errors, table.truth.row(other)) / dot(table.truth.row(other), table.truth.row(other));
  };
  const auto unexplained = [&](size_t other) {
    return 1 - std::max(0.0, share_of(other)) * dot(errors, table.truth.row(other)) / dot(errors, errors);
  };
  if (row == 0 || std::ranges::any_of(wrong, [&](Entry e) { return table.error(e) < 0; })) return {};
  const size_t other = std::ranges::min(index_range(0, row), {}, unexplained);
  // A factor on its own weights must not do about as well.
  if (!(unexplained(other) < std::min(1 - kLeastExplained, unexplained(row) / 4))) return {};
  const double share = share_of(other);
  return {
      {"a sum that is not cleared (in the weighted sum of the values, or in the output projection)",
       fmt::format("With uneven scores, {} has its own output plus {}that of {}{}", place(table.rows, row),
                   std::abs(share - 1) < 0.02 ? "" : factor_text(share) + " times ", place(table.rows, other),
                   unexplained(other) > 0.001 ? ", or of a row like it" : "")}};
}

std::optional<FollowUp> follow_excess(Prober& p, const WrongWeights& wrong) {
  if (wrong.fault.kind != WeightsFault::kSum && wrong.fault.kind != WeightsFault::kSoftmax) return {};
  return read_weights(p, {"scores", "", {2}}).and_then(follow_leftover);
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
  if (depends_on(p, probe, unbalance)) {
    return {
        {norms_heads ? "the queries or the keys, with their norms" : "the queries or the keys",
         "The output changes when Wq is multiplied by -4 and Wk divided by it, though the scores do not"}};
  }
  if (probe.scores.height <= 2 && depends_on(p, probe, shift_input_columns)) {
    return {
        {"the query or the key projection",
         "The output changes when the inputs' columns and the weights' rows all move on by one, though the "
         "scores do not"}};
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
