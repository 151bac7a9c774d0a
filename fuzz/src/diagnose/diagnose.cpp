// The order in which explanations are tried: the most specific first.
#include "diagnose/diagnose.hpp"

#include <fmt/format.h>

#include "diagnose/reproduce.hpp"

namespace resampler {
namespace {

/// Arbitrary: a free parameter or a second mistake fits too easily on fewer wrong entries.
constexpr size_t kFewestToFit = 32;

/// The catalogue's own, with those that these outputs and edges point to.
Numbers numbers_for(const Evidence& evidence) {
  Numbers numbers;
  const auto add = [](std::vector<size_t>& list, const std::vector<size_t>& more) {
    std::ranges::copy_if(more, std::back_inserter(list),
                         [&](size_t n) { return !std::ranges::contains(list, n); });
  };
  Trials failing = evidence.failing;
  std::ranges::copy_if(evidence.with_more_keys, std::back_inserter(failing), &Trial::failed);
  add(numbers.key_tiles, solve_tiles(evidence.failing));
  if (failing.size() > evidence.failing.size()) add(numbers.key_tiles, solve_tiles(failing));
  add(numbers.splits, index_range(3, 9));
  // An online softmax is right while its keys fit one tile. Saved outputs show no such edge.
  for (const Edge& edge : evidence.edges) {
    if (edge.size == "keys" || edge.size == "feats")
      add(numbers.softmax_tiles, {std::max<size_t>(1, edge.fails - 1)});
  }
  add(numbers.softmax_tiles, {2, 8, 16, 32, 128, 256, 512});
  return numbers;
}

/// Whether the error is under a twentieth of the attention term, which no mix-up of weights or columns is.
bool is_faint(const Trial& trial) {
  const Matrix ones(trial.shape.rows(), trial.shape.width, 1.0);
  const Matrix errors = entrywise(std::minus(), trial.reply.output, trial.expected.values);
  const Matrix attention = entrywise(std::minus(), trial.expected.values, offset_of(trial.arguments));
  return 400 * weighted_dot(ones, errors, errors) < weighted_dot(ones, attention, attention);
}

bool explain_formula(const Evidence& evidence, Dtype dtype, Diagnosis& diagnosis) {
  const bool large = is_large(*evidence.failing[0]);
  std::vector<Mistake> mistakes = catalogue(numbers_for(evidence));
  if (large && is_faint(*evidence.failing[0])) {
    // Each of those costs a whole pass over the case.
    for (const auto& gross : {layout_mistakes(), weight_mistakes()})
      std::erase_if(mistakes,
                    [&](const Mistake& m) { return std::ranges::contains(gross, m.name, &Mistake::name); });
  }
  if (large && match_catalogue(mistakes, evidence, dtype, Search::kCommonest, diagnosis)) return true;
  if (match_catalogue(mistakes, evidence, dtype, Search::kEveryVariant, diagnosis)) return true;
  if (wrong_entries(evidence.failing) < kFewestToFit) return false;
  return fit_scale(evidence.failing, dtype, diagnosis) || fit_softmax(evidence, dtype, diagnosis) ||
         (!large && match_catalogue(catalogue(), evidence, dtype, Search::kPairs, diagnosis));
}

bool is_right_but_rounded(const Trial& trial) {
  const Contract& contract = trial.contract;
  return looks_rounded(trial.reply.output, contract.storage()) &&
         judge(trial.expected, trial.reply.output, {contract.dtype, true, contract.compute}).passed();
}

bool explain_values(const Evidence& evidence, Diagnosis& diagnosis) {
  const Contract contract = evidence.failing[0]->contract;
  if (!contract.is_rounded() &&
      std::ranges::all_of(evidence.failing, [](const auto& t) { return is_right_but_rounded(*t); })) {
    diagnosis.notes.emplace_back("The outputs are right but rounded to 4 decimals.");
    diagnosis.looser.push_back({contract.dtype, true, contract.compute});
    return true;
  }
  if (wrong_entries(evidence.failing) >= kFewestToFit && name_plain_scale(evidence, diagnosis)) return true;
  const Trial& smallest = *evidence.failing[0];
  // There the catalogue is dear, and could only add which intermediate is too narrow.
  if (is_large(smallest) && is_faint(smallest) && !narrower_contracts(evidence.failing).empty())
    return fit_precision(evidence.failing, diagnosis);
  if (explain_formula(evidence, contract.arithmetic(), diagnosis)) {
    const auto is_named = [&](std::string_view name) {
      return diagnosis.causes.size() == 1 && diagnosis.causes[0].name == name;
    };
    if (is_named("not-rounded")) diagnosis.looser.push_back({Dtype::kFloat64});
    if (is_named("narrow-precision")) diagnosis.looser = narrower_contracts(evidence.failing);
    return true;
  }
  if (fit_precision(evidence.failing, diagnosis)) return true;
  // Frameworks compute in float32 unless told otherwise, and that noise hides a mistake from float64's eyes.
  if (contract.arithmetic() != Dtype::kFloat64 || !explain_formula(evidence, Dtype::kFloat32, diagnosis)) {
    return false;
  }
  diagnosis.notes.emplace_back("That reproduces the outputs to float32's precision only.");
  return true;
}

/// Takes the name back where other faults would pass for a wrong scale.
void doubt_the_scale(const Trials& wrong_values, Diagnosis& diagnosis) {
  const auto cause = std::ranges::find(diagnosis.causes, "scale", &Diagnosis::Cause::name);
  if (cause == diagnosis.causes.end()) return;
  const auto is_flat = [](const auto& trial) {
    Wiring flat(trial->arguments);
    flat.scale = 0;
    return fit(*trial, flat, trial->contract.arithmetic()).has_value();
  };
  // On small scores, anything that evens out the weights does the same at first order.
  const auto evens_out_small_scores = [](const auto& trial) {
    constexpr double kSmallScore = 2;  // Arbitrary.
    const Matrix errors = entrywise(std::minus(), trial->reply.output, trial->expected.values);
    return trial->model.noise().is_narrow() &&
           largest_size(trial->correct.top_scores.cells()) < kSmallScore &&
           weighted_dot(Matrix(errors.rows(), errors.cols(), 1.0), errors,
                        trial->whole_output.slope().direction) < 0;
  };
  if (std::ranges::all_of(wrong_values, is_flat)) {
    diagnosis.notes.emplace_back(
        "The outputs are those of equal weights: the scores have no effect that shows. A far too small "
        "scale, "
        "a second softmax, or zeros for Q or K would each do that.");
  } else if (std::ranges::all_of(wrong_values, evens_out_small_scores)) {
    diagnosis.notes.push_back(fmt::format(
        "The weights are too even, as if {}. With scores this small, a cap or smoothing would look the same.",
        cause->explain(wrong_values[0]->arguments)));
  } else {
    return;
  }
  diagnosis.causes.clear();
}

}  // namespace

bool looks_rounded(const Matrix& output, Dtype dtype) {
  const double slack = 4 * traits(dtype).unit_roundoff();  // Derived: round(x * 1e4) * 1e-4 in that type.
  return std::ranges::all_of(
      output.cells(), [&](double x) { return std::abs(x - to_four_decimals(x)) <= slack * std::abs(x); });
}

size_t wrong_entries(const Trials& trials) {
  size_t count = 0;
  for (const auto& trial : trials) count += trial->judgement.wrong;
  return count;
}

void add_probing(const Evidence& evidence, Diagnosis& diagnosis) {
  const auto is_one_of = [&](const std::vector<Mistake>& mistakes) {
    return std::ranges::any_of(diagnosis.causes, [&](const auto& cause) {
      return std::ranges::contains(mistakes, cause.name, &Mistake::name);
    });
  };
  const auto& probes = evidence.probes;
  const bool is_accumulator = probes && probes->mistake == "narrow-accumulator";
  if (is_accumulator) diagnosis = {};
  // A mistake that needs no option would have shown in the probes before, so it only looks like the fault.
  if (probes && probes->needs_an_option && diagnosis.is_partial && !is_one_of(option_mistakes()))
    diagnosis = {};
  if (!diagnosis.looser.empty() || is_one_of(rounding_mistakes())) {
    // Where all is rounded, the first probe with inexact numbers fails, and that says nothing of a stage.
    if (probes && probes->holds_inexact_numbers) diagnosis.probing = probes->probing;
    return;
  }
  diagnosis.edges = evidence.edges;
  // Probes rely on each weight and each head's columns playing their own part.
  if (!probes || is_one_of(layout_mistakes()) || is_one_of(weight_mistakes())) return;
  diagnosis.probing = probes->probing;
  if (diagnosis.causes.empty() && !probes->mistake.empty())
    diagnosis.add(probes->mistake, probes->explanation);
}

Diagnosis diagnose(const Evidence& evidence, std::span<const Outcome> outcomes) {
  Diagnosis diagnosis;
  const auto& probes = evidence.probes;
  const bool is_elsewhere = probes && !probes->may_be_the_range_of_exp;
  Evidence rest{is_elsewhere ? evidence.failing : explain_range(evidence.failing, outcomes, diagnosis),
                evidence.passing, evidence.edges, evidence.with_more_keys};
  // A probe makes one stage loud, so it tells apart mistakes that look alike elsewhere.
  if (probes && probes->failed && diagnosis.causes.empty()) rest.failing.push_back(probes->failed);
  Trials inexact = rest.failing;
  std::erase_if(inexact, [](const auto& t) {
    return t->symptom() != Trial::kWrongValues && t->symptom() != Trial::kBiased;
  });
  std::erase_if(rest.failing, [](const auto& trial) { return trial->symptom() != Trial::kWrongValues; });
  // In float16 any other mistake can overflow too, and in any type an unknown one can.
  if (!rest.failing.empty() && rest.failing[0]->contract.arithmetic() == Dtype::kFloat16) {
    diagnosis.causes.clear();
  }
  if (!rest.failing.empty() && !explain_values(rest, diagnosis)) diagnosis.causes.clear();
  if (Diagnosis whole;
      diagnosis.causes.empty() && diagnosis.looser.empty() && !inexact.empty() &&
      (name_bias({.failing = inexact, .passing = {}, .with_more_keys = rest.with_more_keys}, whole) ||
       (rest.failing.empty() && fit_precision(inexact, whole)))) {
    diagnosis = whole;
  }
  doubt_the_scale(rest.failing.empty() ? inexact : rest.failing, diagnosis);
  for (const auto& trial : evidence.failing) {
    if (trial->reply.changed_arguments.empty()) continue;
    diagnosis.add("arguments-changed", fmt::format("it changes its arguments in place ({}); work on a copy",
                                                   trial->reply.changed_arguments));
    break;
  }
  return diagnosis;
}

}  // namespace resampler
