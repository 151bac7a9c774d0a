// mistakes/ is the catalogue: known ways to get the block wrong, each as an edit to the model's Wiring.
#pragma once

#include <string>

#include "judge/wiring.hpp"
#include "resampler/judge.hpp"

namespace resampler {

/// One way to make a mistake. It changes the wiring, and says what is wrong and how to fix it in this shape's
/// numbers. It says nothing where the shape or the contract leaves no room for it.
using Variant = std::function<std::string(Wiring&, const Contract&)>;

struct Mistake {
  std::string name;
  std::vector<Variant> variants;  ///< The commonest first.
  /// It is a rule for every number of keys. Other faults lose the same keys at some numbers only.
  bool must_hold_with_more_keys = false;
};

/// The numbers that variants are made for. These few are planted in outputs that passed; a diagnosis adds
/// those that it solves for.
struct Numbers {
  std::vector<size_t> key_tiles{4, 128};        ///< By which keys are cut off or padded.
  std::vector<size_t> softmax_tiles{1, 4, 64};  ///< Of an online or split softmax.
  std::vector<size_t> splits{2};                ///< Equal runs of keys.
  std::vector<double> caps{50}, clamps{50, 10, 700}, epsilons{1e-2, 1e-6};
};

/// Where several reproduce the outputs equally well, the earlier one is named.
std::vector<Mistake> catalogue(const Numbers& numbers);
/// For the default numbers.
const std::vector<Mistake>& catalogue();

// The catalogue's parts.
std::vector<Mistake> option_mistakes();
std::vector<Mistake> wiring_mistakes();
std::vector<Mistake> layout_mistakes();
std::vector<Mistake> weight_mistakes();
std::vector<Mistake> key_mistakes(const Numbers& numbers);
std::vector<Mistake> softmax_mistakes(const Numbers& numbers);
std::vector<Mistake> rounding_mistakes();

// Variants with a number that is solved for.
Variant capped_scores(double cap);
Variant clamped_scores(double limit);
Variant added_epsilon(double epsilon);

/// A second rewrite follows the first, so that two mistakes can be tried together.
void add_rewrite(Wiring& wiring, std::function<void(Case&)> rewrite);

Variant rewrites(const std::function<void(Case&)>& rewrite, const std::string& text);

using Room = std::function<bool(const Wiring&)>;
/// The variant, where the case has room for it.
Variant only_if(const Room& has_room, const Variant& variant);

/// Adds each variant again for an implementation that puts the latents before the feats, which is correct.
std::vector<Variant> in_both_key_orders(const std::vector<Variant>& variants);

/// "multiply them by the given scale, 0.5", or `lead` and "sqrt(d_h) = 8".
std::string right_scaling(const Wiring& wiring, std::string_view lead, int digits);

}  // namespace resampler
