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
};

/// Where several reproduce the outputs equally well, the earlier one is named.
const std::vector<Mistake>& catalogue();

// The catalogue's parts, a file each.
std::vector<Mistake> option_mistakes();
std::vector<Mistake> wiring_mistakes();
std::vector<Mistake> key_mistakes();
std::vector<Mistake> softmax_mistakes();
std::vector<Mistake> rounding_mistakes();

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
