#include "diagnose/exposure.hpp"

#include <algorithm>

#include "cases/demand.hpp"
#include "mistakes/catalogue.hpp"
#include "resampler/answer.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace {

bool within(const Matrix& a, const Matrix& b, double absolute, double relative) {
  return std::ranges::equal(a.cells(), b.cells(), [&](double x, double y) {
    return std::abs(x - y) <= absolute + relative * std::abs(y);
  });
}

bool has_exact_digits(const Trial& trial) {
  return trial.contract.is_statement() &&
         within(trial.reply.output, trial.expected.values, 0.5 / kUnitsPerOne, 0x1p-51);
}

}  // namespace

bool proves_nothing(const Trial& passed) {
  if (has_exact_digits(passed)) return false;
  return std::isinf(std::ranges::max(passed.expected.allowance.cells())) ||
         (passed.contract.is_statement() &&
          !within(passed.reply.output, passed.expected.values, 1 / kUnitsPerOne, 0));
}

void Shortcuts::add(Planting& planting) {
  const Trial& passed = planting.passed;
  const Contract& contract = passed.contract;
  const auto try_shortcut = [&](Shortcut& shortcut, const Matrix& values) {
    const bool finite = std::ranges::all_of(values.cells(), [](double x) { return std::isfinite(x); });
    shortcut.matters |=
        finite && !within(values, passed.expected.values, contract.is_rounded() ? 1 / kUnitsPerOne : 0, 1e-9);
    shortcut.exposed =
        finite && !passed.accepts(contract.is_rounded() ? entrywise(to_four_decimals, values) : values);
  };
  Wiring flat(passed.arguments);
  flat.scale = 0;
  if (!no_attention_.exposed) try_shortcut(no_attention_, offset_of(passed.arguments));
  no_scores_.exposed = no_scores_.exposed || planting.fails_in_sample(flat, passed.expected.values);
  if (!no_scores_.exposed) try_shortcut(no_scores_, passed.model.predict(flat, Detail::kValues).values);
  only_exact_digits_ = only_exact_digits_ && has_exact_digits(passed);
}

std::string Shortcuts::blind_spot() const {
  if (only_exact_digits_) return {};  // They are the answer itself, whatever else would have passed.

  if (no_attention_.matters && !no_attention_.exposed) return "returning the latents unchanged";
  if (no_scores_.matters && !no_scores_.exposed) return "ignoring the scores and averaging the values";
  return {};
}

bool is_conclusive(const Trial& trial) {
  if (trial.contract.is_statement()) return trial.expected.is_fair;
  Shortcuts shortcuts;
  Planting planting(trial);
  shortcuts.add(planting);
  return trial.expected.is_fair && shortcuts.blind_spot().empty();
}

Exposure::Exposure() {
  for (const Mistake& mistake : catalogue()) forms_.emplace_back(mistake.variants.size(), kNoRoom);
}

void Exposure::add(Planting& planting) {
  // All arbitrary. A form costs up to a pass over the case, so planting stops at about half a second. Forms
  // that have already passed once get only a part of that, so that large cases still find some left for
  // theirs.
  constexpr double kMostWork = 1.5e9;
  constexpr double kShareForSecondTries = 1.0 / 4;
  constexpr double kOverheadOfAPass = 1e4;
  constexpr double kCostOfASampledWeight = 150;
  // A case in which not every form could be planted brings only this share of its own work to the budget.
  constexpr double kMostWorkForEveryForm = kMostWork / 200;
  constexpr double kShareOfADearCase = 1.0 / 8;
  const Trial& passed = planting.passed;
  const Shape& shape = passed.shape;
  const double whole_pass = work(shape) + kOverheadOfAPass;
  const double projections = real(2 * shape.items() * shape.keys() * shape.feats_width() * shape.key_inner());
  const double sampling = kCostOfASampledWeight * real(shape.heads * shape.keys());
  const bool is_dear = whole_pass > kMostWorkForEveryForm;
  budget_ = is_dear ? std::min(kMostWork, budget_ + kShareOfADearCase * whole_pass) : kMostWork;
  const double least_cost = is_large(passed) ? sampling : whole_pass - projections;
  const size_t most_variants = std::ranges::max(forms_, {}, &std::vector<State>::size).size();
  for (size_t variant = 0; variant < most_variants; ++variant) {  // The commonest forms first.
    for (size_t mistake = 0; mistake < forms_.size(); ++mistake) {
      if (variant >= forms_[mistake].size()) continue;
      State& state = forms_[mistake][variant];
      const double work_left = (state == kPassed ? kShareForSecondTries : 1) * budget_ - work_done_;
      if (state == kFailed || (state != kNoRoom && least_cost > work_left)) continue;
      Wiring wiring(passed.arguments);
      if (catalogue()[mistake].variants[variant](wiring, passed.contract).empty()) continue;
      checkpoint();
      state = std::max(state, kNotPlanted);
      if (planting.can_sample(wiring) && sampling <= work_left) {
        work_done_ += sampling;
        if (planting.fails_in_sample(wiring, passed.reply.output)) state = kFailed;
      }
      const double cost =
          wiring.rewrite || wiring.changes_projections() ? whole_pass : whole_pass - projections;
      // One dear pass must not take what many samples could use.
      if (state == kFailed || cost > (is_dear ? work_left / 4 : work_left)) continue;
      state = planting.fails_as_a_whole(wiring) ? kFailed : kPassed;
      work_done_ += cost;
    }
  }
}

std::vector<std::string> Exposure::not_cleared(const Contract& contract) const {
  // Some mistakes, such as truncating, do not exist under some contracts.
  const Matrix weight(6, 6);
  const Case roomy{Matrix(3, 6), Matrix(10, 6), weight, weight, weight, weight, 2};
  const auto applies = [&](const Variant& variant) {
    Wiring wiring(roomy);
    return !variant(wiring, contract).empty();
  };
  std::vector<std::string> names;
  for (size_t i = 0; i < forms_.size(); ++i) {
    const auto failed = std::ranges::count(forms_[i], kFailed);
    const bool cleared =
        failed > 0 && failed + std::ranges::count(forms_[i], kNoRoom) == std::ssize(forms_[i]);
    if (!cleared && std::ranges::any_of(catalogue()[i].variants, applies))
      names.push_back(catalogue()[i].name);
  }
  return names;
}

void Exposure::note_in(Coverage& coverage) const {
  size_t not_planted = 0;
  for (size_t i = 0; i < forms_.size(); ++i) {
    const auto count = [&](State state) { return static_cast<size_t>(std::ranges::count(forms_[i], state)); };
    coverage.forms_planted += count(kFailed) + count(kPassed);
    coverage.forms_failed += count(kFailed);
    not_planted += count(kNotPlanted);
    if (count(kPassed) > 0) coverage.hidden_mistakes.push_back(catalogue()[i].name);
  }
  if (not_planted > 0) {
    coverage.not_tried.push_back("planting " + std::to_string(not_planted) +
                                 " forms of the mistakes in cases this large");
  }
}

}  // namespace resampler
