// Probes of what lies before and after the attention weights: the residual, the inputs and the four weights.
#include <fmt/format.h>

#include "diagnose/probes/prober.hpp"

namespace resampler {
namespace {

double largest_error(const Trial& trial) {
  return largest_size(entrywise(std::minus(), trial.reply.output, trial.expected.values).cells());
}

/// Where on the way from the inputs to the output a failed probe of the values goes wrong.
struct Place {
  const char *stage, *subject;
  bool is_by_head;
  double unit = ProbeCases::kHeadsGain;
};

/// A fault that depends on the numbers is before Wo if it goes with V's size, and after it if with the
/// output's.
std::optional<Place> follow_numbers(Prober& p, const Trial& failed) {
  const Reading original = Reading::of_attention(failed, 1);
  const auto stays_in_proportion = [&](double values, double output) {
    const Answered trial = p.run("values-negated", [&] {
      Case c = failed.arguments;
      scale(c.wv, values);
      scale(c.wo, output / values);
      return c;
    });
    if (!trial || !is_finite(*trial)) return true;
    const Matrix change = entrywise([=](double x, double before) { return x / output - before; },
                                    Reading::of_attention(*trial, 1).got, original.got);
    const double size = std::min(largest_error(failed), largest_size(original.got.cells()));
    return largest_size(change.cells()) <= size / 4 + 2 * largest_size(original.slack.cells());
  };
  if (!stays_in_proportion(-3, 1)) return {{"the values", "the heads' outputs", true}};
  if (!stays_in_proportion(1, -3))
    return {{"the output projection, or a step after it", "the attention terms", false, 1}};
  return std::nullopt;
}

/// A fault in some columns follows those of the inputs, the heads or the output, when the weights are
/// shifted.
std::optional<Place> follow_columns(Prober& p, const Trial& failed) {
  const auto wrong_columns = [&](const Answered& trial) {
    std::vector<bool> are_wrong(failed.shape.width);
    if (!trial || !has_values(*trial)) return std::vector<bool>();
    for (const Entry e : p.heads_in(*trial).wrong_entries()) are_wrong[e.col] = true;
    return are_wrong;
  };
  const std::vector<bool> here = wrong_columns(failed.shared_from_this());
  const size_t shift = failed.shape.head_width / 2 + 1;
  const auto other_wv =
      wrong_columns(p.run("values-shifted", [&] { return p.cases.alike_rows(kSigns, true, shift); }));
  const auto other_wo = wrong_columns(p.run("heads-shifted", [&] {
    Case c = failed.arguments;
    c.wo = p.cases.showing_heads(shift);
    return c;
  }));
  const auto stays = [&](const std::vector<bool>& other) {
    size_t moved = 0;
    for (size_t col = 0; col < here.size(); ++col) moved += here[col] != other[col] ? 1 : 0;
    return 4 * moved <=
           static_cast<size_t>(std::min(std::ranges::count(here, true), std::ranges::count(here, false)));
  };
  if (other_wv.empty() || other_wo.empty() || std::ranges::count(here, true) * 10 > std::ssize(here) * 9)
    return {};
  if (stays(other_wo)) return {{"the output projection (columns of Wo)", "the attention terms", false}};
  if (stays(other_wv))
    return {
        {"the heads' columns (columns of V, joining the heads, or rows of Wo)", "the heads' outputs", true}};
  return {{"the value projection (columns of the inputs, or rows of Wv)", "the heads' outputs", false}};
}

/// Whether each head's output for each latent is the true one times some factor, or not finite at all.
bool is_scaled_by_head(const Trial& trial, const Reading& heads) {
  const size_t width = trial.shape.head_width;
  const size_t shown = std::min(trial.shape.width, trial.shape.inner());
  for (size_t row = 0; row < heads.got.rows(); ++row) {
    for (size_t first = 0; first < heads.got.cols(); first += width) {
      std::vector<Entry> head;
      for (size_t col = first; col < std::min(first + width, heads.got.cols()); ++col)
        head.push_back({row, col});
      const bool is_broken =
          std::ranges::none_of(head, [&](Entry e) { return std::isfinite(heads.error(e)); });
      if (first < shown && !is_broken && !heads.gain(head)) return false;
    }
  }
  return true;
}

/// If every error is one multiple of the output a head further left, that multiple.
std::optional<double> share_of_previous_head(const Trial& trial, const Reading& heads) {
  const size_t width = trial.shape.head_width;
  const std::vector<Entry> wrong = heads.wrong_entries();
  if (!heads.is_clear() || wrong.size() < 4 || std::ranges::min(wrong, {}, &Entry::col).col < width)
    return {};
  const auto before = [&](Entry e) { return heads.got(e.row, e.col - width); };
  const double share = heads.error(heads.worst()) / before(heads.worst());
  const bool fits = trial.shape.group == 1 && heads.all_agree(wrong, [&](Entry e) {
    return heads.truth(e.row, e.col) + share * before(e);
  });
  return fits ? std::optional(share) : std::nullopt;
}

void keep_first_columns_of_heads(Matrix& weight, size_t head_width, size_t rows) {
  weight = tabulate(weight.rows(), weight.cols(), [&](size_t i, size_t j) {
    const double share = real(head_width) / 2 * real(weight.rows()) / real(std::min(rows, weight.rows()));
    return i < rows && j % head_width < 2 ? weight(i, j) * std::sqrt(share) : 0;
  });
}

struct DenseProbe {
  const char *name, *stage, *setting;
  MakeCase make;
  Matrix Case::* new_weight;  ///< The one that has more entries than in the probes before.
  bool shows_heads = false;
};

bool probe_in_turn(Prober& p, const std::vector<DenseProbe>& probes, std::string_view all_stages) {
  for (const DenseProbe& probe : probes) {
    const Answered trial = p.run(probe.name, probe.make);
    if (!p.is_wrong(trial)) continue;
    p.found(probe.stage, probe.setting, probe.shows_heads ? "the heads' outputs" : "the attention terms",
            *trial,
            [&] { return probe.shows_heads ? p.heads_in(*trial) : Reading::of_attention(*trial, 1); });
    if (probe.new_weight == nullptr) return true;
    const FaultyPart part = part_at_fault(p, index_of(probe.new_weight), *trial);
    p.result.probing.instead += part.text;
    // A projection knows nothing of heads.
    if ((probe.new_weight == &Case::wq || probe.new_weight == &Case::wk) && part.is_in_each_head) {
      p.result.probing.stage = "the scores: the product of Q and K over a head's columns";
      if (trial->shape.heads == 1) p.result.probing.stage += ", or those columns' projection";
    }
    return true;
  }
  p.passed(all_stages);
  return false;
}

}  // namespace

bool probe_residual(Prober& p) {
  const Answered alone = p.run("residual", [&] { return p.cases.inputs_only(); });
  // Code that has no output for this shape has no stages to read.
  if (alone && !has_values(*alone)) return true;
  // A weight of zero hides no NaN, so that may come from anywhere.
  if (!p.is_wrong(alone) || !is_finite(*alone)) {
    if (p.is_right(alone)) p.passed("the residual");
    return false;
  }
  const Answered drowned = p.run("residual-drowned", [&] {
    Case c = p.cases.dense();
    scale(c.wo, 32);
    return c;
  });
  const auto read = [&] { return Reading::of(*alone, Matrix(alone->shape.rows(), alone->shape.width), 1); };
  const auto is_wrong_without_latents = [&] {
    return p.is_wrong(p.run("residual-zero", [&] {
      Case c = p.cases.inputs_only();
      scale(c.latents, 0);
      return c;
    }));
  };
  const bool is_residual = drowned && is_finite(*drowned) && !is_wrong_without_latents() &&
                           (p.is_right(drowned) || largest_error(*drowned) < 4 * largest_error(*alone));
  if (is_residual)
    p.blame("residual-wrong", "the attention term is right, but not what is added to it", *alone);
  return p.found(is_residual ? "the residual"
                 : drowned   ? "the last step, which writes attention plus residual"
                             : "the residual or the last step",
                 "all four weights zero", "the outputs", *alone, read);
}

bool probe_values(Prober& p) {
  if (p.cases.features().norms_inputs()) {
    const Answered silenced = p.run("norms-zero", [&] {
      Case c = p.cases.alike_rows(kSigns, true);
      for (Matrix* weight : {&c.latents_norm_weight, &c.feats_norm_weight}) scale(*weight, 0);
      return c;
    });
    const bool has_both = silenced && is_given(silenced->arguments.latents_norm_weight) &&
                          is_given(silenced->arguments.feats_norm_weight);
    if (has_both && p.is_wrong(silenced) && is_finite(*silenced)) {
      p.blame("norm-wrong", "the norms' weights do not scale all that reaches the values", *silenced);
      return p.found("the inputs' norms", "the norms' weights zero", "the heads' outputs", *silenced,
                     [&] { return p.heads_in(*silenced); });
    }
  }
  const Answered trial = p.run("values", [&] { return p.cases.alike_rows(kSigns, true); });
  if (!p.is_wrong(trial)) {
    p.passed("the values");
    return false;
  }
  if (p.cases.features().norms_inputs() && is_finite(*trial)) {
    // Far below eps a norm is a constant gain, whatever statistics it takes.
    const double tiny = std::exp2(std::ilogb(std::sqrt(p.cases.spec().eps)) - 4);
    const Answered linear = p.run("values-tiny", [&] {
      return p.cases.alike_rows([=](size_t col) { return tiny * kSigns(col); }, true);
    });
    if (linear && is_finite(*linear) && is_scaled_by_head(*trial, p.heads_in(*trial)) &&
        p.heads_in(*linear).loudness() < p.heads_in(*trial).loudness() / 50) {
      p.found("the inputs' norms", "rows of mean 0 and deviation 1", "the values", *trial,
              [&] { return p.heads_in(*trial); });
      p.result.probing.instead += ". Rows whose variance is far below eps come out right";
      return true;
    }
  }
  // Weights that do not sum to 1 do this, and reading them says more.
  if (has_values(*trial) && is_scaled_by_head(*trial, p.heads_in(*trial)) && probe_equal_weights(p))
    return true;
  if (const auto share =
          is_finite(*trial) ? share_of_previous_head(*trial, p.heads_in(*trial)) : std::nullopt) {
    p.result.failed = trial;
    return p.found("a sum that is not cleared between heads",
                   fmt::format("With all rows alike, each wrong head's output is its own plus {:.3g} times "
                               "that of the head before",
                               *share));
  }
  std::optional<Place> narrowed;
  if (is_finite(*trial) && !p.heads_in(*trial).rounding_like())
    narrowed = follow_numbers(p, *trial).or_else([&] { return follow_columns(p, *trial); });
  const Place place = narrowed.value_or(Place{
      p.cases.features().norms_inputs() ? "the value path (the inputs' norms, V, joining the heads, or Wo)"
                                        : "the value path (V, joining the heads, or Wo)",
      "the heads' outputs", true});
  return p.found(
      place.stage, "all rows alike and diagonal Wv and Wo, where attention has no say", place.subject, *trial,
      [&] { return place.is_by_head ? p.heads_in(*trial) : Reading::of_attention(*trial, place.unit); });
}

bool probe_rows(Prober& p) {
  const bool has_norms = p.cases.features().norms_inputs();
  const char* stage = has_norms ? "the inputs' norms" : "the inputs";
  const double eps = p.cases.spec().eps;
  const double large = std::exp2(traits(p.contract.arithmetic()).fraction_bits * 2 / 5);
  std::vector<std::tuple<double, double, std::string>> kinds{
      {3, 2, "rows of mean 2 and deviation 3"},
      {std::sqrt(eps), 0, fmt::format("rows whose variance is about eps, {}", eps)},
      {1, large, fmt::format("rows of mean {} and deviation 1", large)}};
  kinds.resize(has_norms ? kinds.size() : 1);
  for (const auto& [size, mean, setting] : kinds) {
    const Answered trial = p.run("rows", [&] {
      const Matrix row = Draw(0, Draw::kDetails)
                             .normal(1, std::max(p.cases.shape().width, p.cases.shape().feats_width()), size);
      return p.cases.alike_rows([&](size_t col) { return row(0, col) + mean; }, false);
    });
    p.result.holds_inexact_numbers |= trial && !trial->failed();
    if (!p.is_wrong(trial)) continue;
    if (has_norms) p.blame("norm-wrong", "rows that need no norm come out right, and others do not", *trial);
    return p.found(has_norms ? stage : "the inputs or the values",
                   setting + ", and Wv and Wo that pass them on", has_norms ? "the normed rows" : "the rows",
                   *trial, [&] { return Reading::of_attention(*trial, ProbeCases::kHeadsGain); });
  }
  p.passed(stage);
  return false;
}

bool probe_wv_and_wo(Prober& p) {
  const auto alike_but_for = [&](Matrix Case::* weight) {
    return [&p, weight] {
      Case c = p.cases.alike_rows(kSigns, true);
      c.*weight = p.cases.dense().*weight;
      return c;
    };
  };
  // With equal rows, so that no fault of the softmax can make a NaN.
  const auto dense_without = [&](Matrix Case::* weight) {
    return [&p, weight] {
      Case c = p.cases.dense();
      const Case alike = p.cases.alike_rows(kSigns, true);
      std::tie(c.latents, c.feats) = std::tie(alike.latents, alike.feats);
      scale(c.*weight, 0);
      return c;
    };
  };
  return probe_in_turn(
      p,
      {{"wv", "the value projection", "all rows alike and a dense Wv", alike_but_for(&Case::wv), &Case::wv,
        true},
       {"wo", "the output projection", "all rows alike and a dense Wo", alike_but_for(&Case::wo), &Case::wo},
       {"wo-zero", "the output projection, which lets in something that Wo does not multiply",
        "Wo zero and the other weights dense", dense_without(&Case::wo), nullptr},
       {"wv-zero", "the heads' outputs, which take in something that is no value",
        "Wv zero and the other weights dense", dense_without(&Case::wv), nullptr}},
      "Wv and Wo");
}

bool probe_wq_and_wk(Prober& p) {
  const auto dense_but = [&](const std::function<void(Case&)>& change) {
    return [&p, change] {
      Case c = p.cases.dense();
      change(c);
      return c;
    };
  };
  const auto rows_shown = [&](Case& c) {
    scale(c.wq, 0);
    c.wv = p.cases.alike_rows(kSigns, false).wv;
    c.wo = p.cases.showing_heads();
  };
  const auto reads = [&](size_t rows) {
    return dense_but(
        [&p, rows](Case& c) { keep_first_columns_of_heads(c.wk, p.cases.shape().head_width, rows); });
  };
  const bool norms_heads = p.cases.features().has(Feature::kQkNorm);
  return probe_in_turn(
      p,
      {{"rows-differ", p.cases.features().norms_inputs() ? "the inputs' norms" : "the values",
        "equal scores, a diagonal Wv and rows that differ from each other", dense_but(rows_shown), nullptr,
        true},
       {"wq", norms_heads ? "the query projection or the norms on Q and K" : "the query projection",
        "a dense Wq and a Wk of four entries to a head", reads(2), &Case::wq},
       {"wk", "the key projection", "a Wk that reads every input column", reads(SIZE_MAX), &Case::wk},
       {"dense", "the product of Q and K", "scores that use every column of a head", dense_but([](Case&) {}),
        &Case::wk}},
      "Wq and Wk");
}

}  // namespace resampler
