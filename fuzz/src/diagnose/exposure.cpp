#include "diagnose/exposure.hpp"

#include <algorithm>

#include "mistakes/catalogue.hpp"
#include "resampler/answer.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace {

bool would_fail(const Trial& trial, const Wiring& wiring, Matrix values) {
  for (double& x : values.cells()) {
    x = wiring.finish ? wiring.finish(x) : trial.contract.is_rounded() ? to_four_decimals(x) : x;
  }
  return !judge(trial.expected, values, trial.contract).passed();
}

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

Exposure::Exposure() : mistakes_(catalogue().size(), kHidden) {}

void Exposure::add(const Trial& passed) {
  const Contract& contract = passed.contract;
  const auto try_mistake = [&](size_t index, size_t /*worker*/) {
    constexpr size_t kVariantsTried = 2;
    size_t tried = 0;
    for (const Variant& variant : catalogue()[index].variants) {
      if (mistakes_[index] == kExposed || tried == kVariantsTried) return;
      Wiring wiring(passed.shape);
      if (variant(wiring, contract).empty()) continue;
      ++tried;
      if (would_fail(passed, wiring, passed.model.predict(wiring, Model::kValues).values)) {
        mistakes_[index] = kExposed;
      }
    }
  };
  // Each try is a forward pass, and beyond this size some fifty of them take longer than the list is worth.
  constexpr size_t kMostProjectedKeys = 1'000'000;
  const bool affordable = passed.shape.keys() * passed.shape.inner() <= kMostProjectedKeys;
  tried_every_case_ = tried_every_case_ && affordable;
  parallel_for(affordable ? mistakes_.size() : 0,
               std::min<size_t>(4, threads_for(10.0 * static_cast<double>(passed.shape.numbers()))),
               try_mistake);

  Wiring flat(passed.shape);
  flat.scale = 0;
  const auto try_shortcut = [&](Shortcut& shortcut, const Matrix& values) {
    const bool finite = std::ranges::all_of(values.cells(), [](double x) { return std::isfinite(x); });
    shortcut.matters |=
        finite && !within(values, passed.expected.values, contract.is_rounded() ? 1 / kUnitsPerOne : 0, 1e-9);
    shortcut.exposed = finite && would_fail(passed, flat, values);
  };
  if (!no_attention_.exposed) try_shortcut(no_attention_, passed.arguments.latents);
  if (!no_scores_.exposed) try_shortcut(no_scores_, passed.model.predict(flat, Model::kValues).values);
  only_exact_digits_ = only_exact_digits_ && has_exact_digits(passed);
}

std::vector<std::string> Exposure::unexposed(const Contract& contract) const {
  // Some mistakes, such as truncating, do not exist under some contracts.
  const auto applies = [&](const Variant& variant) {
    Wiring roomy({3, 10, 6, 2, 3});
    return !variant(roomy, contract).empty();
  };
  std::vector<std::string> names;
  for (size_t i = 0; i < mistakes_.size(); ++i) {
    if (mistakes_[i] != kExposed && std::ranges::any_of(catalogue()[i].variants, applies)) {
      names.push_back(catalogue()[i].name);
    }
  }
  return names;
}

std::string Exposure::blind_spot() const {
  if (only_exact_digits_) return {};  // They are the answer itself, whatever else would have passed.

  if (no_attention_.matters && !no_attention_.exposed) return "returning the latents unchanged";
  if (no_scores_.matters && !no_scores_.exposed) return "ignoring the scores and averaging the values";
  return {};
}

}  // namespace resampler
