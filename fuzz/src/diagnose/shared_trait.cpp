#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "diagnose/diagnose.hpp"

namespace resampler {
namespace {

struct Trait {
  std::string text;
  std::function<bool(const Outcome&)> holds;
};

struct Measure {
  const char *pattern, *noun;
  size_t (*of)(const Shape&);
};

constexpr std::array<Measure, 8> kMeasures{
    {{"{} keys", "the number of keys", [](const Shape& s) { return s.keys(); }},
     {"{} feats", "the number of feats", [](const Shape& s) { return s.feats; }},
     {"{} latents", "the number of latents", [](const Shape& s) { return s.latents; }},
     {"{} heads", "the number of heads", [](const Shape& s) { return s.heads; }},
     {"head width {}", "the head width", [](const Shape& s) { return s.head_width; }},
     {"d = {}", "d", [](const Shape& s) { return s.width; }},
     {"{} items", "the number of items", [](const Shape& s) { return s.items(); }},
     {"{} heads to a key head", "the size of a group", [](const Shape& s) { return s.group; }}}};

void add_size_traits(std::vector<Trait>& traits, const Measure& measure, std::span<const Outcome> failures,
                     bool with_thresholds) {
  const auto size = [of = measure.of](const Outcome& o) { return of(o.shape); };
  const auto text = [&](std::string_view before, auto amount) {
    return std::string(before) + fmt::format(fmt::runtime(measure.pattern), amount);
  };
  const size_t least = size(std::ranges::min(failures, {}, size));
  const size_t most = size(std::ranges::max(failures, {}, size));
  if (with_thresholds && least > 0) {
    traits.push_back(
        {text("only with ", least) + " or more", [=](const Outcome& o) { return size(o) >= least; }});
  }
  if (with_thresholds)
    traits.push_back(
        {text("only with ", most) + " or less", [=](const Outcome& o) { return size(o) <= most; }});
  for (size_t block = 2; block <= 256; block *= 2) {
    traits.push_back({fmt::format("only where {} is not a multiple of {}", measure.noun, block),
                      [=](const Outcome& o) { return size(o) % block != 0; }});
    traits.push_back({fmt::format("only where {} is a multiple of {}", measure.noun, block),
                      [=](const Outcome& o) { return size(o) % block == 0; }});
  }
}

double extremity(const Outcome& o) { return std::max(std::abs(o.lowest_top), std::abs(o.highest_top)); }

}  // namespace

std::string shared_trait(std::span<const Outcome> outcomes, bool with_thresholds) {
  std::vector<Outcome> failures;
  std::ranges::copy_if(outcomes, std::back_inserter(failures),
                       [](const Outcome& o) { return o.symptom != Trial::kNone; });
  std::set<std::string> shapes;
  for (const Outcome& failure : failures) shapes.insert(describe(failure.shape));
  if (shapes.size() < 2) return {};
  std::vector<Trait> traits;
  for (const Measure& measure : kMeasures) add_size_traits(traits, measure, failures, with_thresholds);
  traits.push_back({"only with more latents than feats",
                    [](const Outcome& o) { return o.shape.latents > o.shape.feats; }});
  traits.push_back({"only when d is not heads x head width",
                    [](const Outcome& o) { return o.shape.width != o.shape.inner(); }});
  const double mildest = extremity(std::ranges::min(failures, {}, extremity));
  constexpr double kUsualTop = 8;  // Arbitrary. Below it, low scores go with few keys or small heads.
  if (mildest > kUsualTop)
    traits.push_back({fmt::format("only when a row's top score reaches {:.3g} in size", mildest),
                      [=](const Outcome& o) { return extremity(o) >= mildest; }});
  const std::string_view family = failures[0].family;
  traits.push_back(
      {fmt::format("only on '{}' inputs", family), [=](const Outcome& o) { return o.family == family; }});

  // The rarest trait that all failures have, if chance would not give it to them. The first shape chose the
  // trait, so only the others are evidence.
  const Trait* best = nullptr;
  auto fewest = std::ssize(outcomes);
  for (const Trait& trait : traits) {
    const auto count = std::ranges::count_if(outcomes, trait.holds);
    if (count >= fewest || !std::ranges::all_of(failures, trait.holds)) continue;
    best = &trait;
    fewest = count;
  }
  const double chance =
      std::pow(static_cast<double>(fewest) / static_cast<double>(outcomes.size()), real(shapes.size() - 1));
  constexpr double kMostChance = 0.002;  // Arbitrary.
  if (best == nullptr || chance >= kMostChance) return {};
  return fmt::format("{}; all {} other cases passed", best->text, std::ssize(outcomes) - fewest);
}

}  // namespace resampler
