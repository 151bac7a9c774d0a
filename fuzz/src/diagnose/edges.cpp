#include "diagnose/edges.hpp"

#include <bit>
#include <set>

#include "cases/demand.hpp"
#include "cases/probe_cases.hpp"

namespace resampler {
namespace {

/// A size that can be varied.
struct Size {
  std::string_view name;
  size_t (*of)(const Shape&);
  void (*set)(Shape&, size_t);
  size_t for_probes;  ///< Large enough for them to tell much, and still cheap.
};

/// The dearest first.
constexpr std::array<Size, 8> kSizes{
    {{"items", [](const Shape& s) { return s.items(); },
      [](Shape& s, size_t n) { s.batch = s.batch > 0 || n > 1 ? n : 0; }, 2},
     {"heads", [](const Shape& s) { return s.heads; }, [](Shape& s, size_t n) { s.heads = n; },
      kProbeShape.heads},
     {"head_width", [](const Shape& s) { return s.head_width; }, [](Shape& s, size_t n) { s.head_width = n; },
      kProbeShape.head_width},
     {"d", [](const Shape& s) { return s.width; }, [](Shape& s, size_t n) { s.width = n; },
      kProbeShape.width},
     {"feats_width", [](const Shape& s) { return s.feats_width(); },
      [](Shape& s, size_t n) { s.other_width = n; }, kProbeShape.width + 3},
     // With the keys kept, so that their edge is not taken for the latents'.
     {"latents", [](const Shape& s) { return s.latents; },
      [](Shape& s, size_t n) {
        if (s.latents_in_keys && n < s.latents) s.feats += s.latents - n;
        s.latents = n;
      },
      kProbeShape.latents},
     {"keys", [](const Shape& s) { return s.keys(); },
      [](Shape& s, size_t n) { s.feats = n - std::min(n, s.keys() - s.feats); },
      kProbeShape.latents + kProbeShape.feats},
     {"group", [](const Shape& s) { return s.group; },
      [](Shape& s, size_t n) { s.heads = s.heads / std::exchange(s.group, n) * n; }, 2}}};

constexpr double kMostWorkToGrowTo = 5e7;  // Arbitrary.

bool has_wrong_values(Trial::Symptom symptom) {
  return symptom == Trial::kWrongValues || symptom == Trial::kNotFinite;
}

/// Holds a failing case, and changes one of its sizes at a time.
class Resizing {
 public:
  Resizing(const std::shared_ptr<const Trial>& failed, const std::optional<Recipe>& recipe,
           const ShapeLimits& limits, const Ask& ask)
      : failed_(*failed), limits_(limits), ask_(ask), clear_(std::min(3.0, failed->judgement.most_used)) {
    result.roomy = failed;
    if (recipe) recipes_.push_back(*recipe);
    for (const char* family : {"by-head", "plain", "one-hot"}) recipes_.push_back(recipe_of(family));
  }

  /// Whether the failure can be made again at all.
  bool start(bool has_own_recipe) { return has_own_recipe || try_every_recipe(shape()) == kFails; }

  /// Goes to the size that probes like best, if the case fails there. Returns it if it passes.
  size_t move_towards_probes(const Size& size) {
    const size_t here = size.of(shape());
    const size_t wanted = size.name == "heads" && shape().group > 1 ? 2 * shape().group : size.for_probes;
    const auto target =
        wanted > here ? allowed_between(size, wanted + 1, here) : allowed_between(size, wanted - 1, here);
    if (!target || (*target > here && work(with(size, *target).value()) > kMostWorkToGrowTo)) return 0;
    const Result tried = adopt_if_it_fails(with(size, *target).value());
    // Room for the probes is worth a fainter failure.
    if (*target > here && last_ && has_wrong_values(last_->symptom()) && has_wrong_values(failed_.symptom()))
      result.roomy = last_;
    return tried == kPasses && *target < here ? *target : 0;
  }

  /// `passes` is a smaller size that passed before, or 0. `lowest` is the least at which any case has failed.
  void find_edge(const Size& size, size_t passes, size_t lowest) {
    const size_t start = size.of(shape());
    size_t fails = start;
    if (!with(size, passes)) passes = 0;  // Another size has changed since, and ruled it out.
    // Where a remainder decides, doubling would step over the sizes that fail.
    if (const auto low = lowest < start ? with(size, lowest) : std::nullopt;
        low && attempt(*low, recipes_[0]) == kFails) {
      fails = lowest;
      if (passes >= fails) passes = 0;
    }
    for (size_t turn = 0; turn < recipes_.size(); ++turn) {
      for (size_t step = 0; const auto next = next_try(size, passes, fails, step);) {
        const Result tried = attempt(with(size, *next).value(), recipes_[0]);
        if (tried == kUnclear) return;
        (tried == kFails ? fails : passes) = *next;
      }
      // One case can pass by luck.
      const Result below = passes == 0 ? kPasses : try_every_recipe(with(size, passes).value(), false);
      if (below == kUnclear) return;
      if (below == kPasses) break;
      fails = std::exchange(passes, 0);
    }
    Edge edge{size.name, fails, passes > 0 ? std::optional(passes) : std::nullopt, {}};
    constexpr size_t kFarthestNeighbour = 64;
    const auto above = allowed_between(size, fails, fails + kFarthestNeighbour);
    const bool may_stand_alone = passes > 0 || start < size.for_probes;
    if (above && may_stand_alone && try_every_recipe(with(size, *above).value(), false) == kPasses) {
      // A size that fails alone is more often the luck of one case than a fault of that size.
      if (!fails_with_other_numbers(with(size, fails).value_or(shape()))) return;
      edge.passes_above = above;
    }
    if (edge.passes_below || edge.passes_above)
      found.push_back({&size, edge, with(size, fails).value_or(shape()), with(size, passes)});

    // A little past the edge there is more to see than one key or one latent.
    const size_t past =
        std::max(size.for_probes, fails + (size.name == "heads" || size.name == "items" ? 1 : fails / 4 + 3));
    if (const auto roomy = allowed_between(size, past - 1, start);
        roomy && adopt_if_it_fails(with(size, *roomy).value()) == kFails)
      return;
    if (fails < start && fails > size.for_probes && past < start)
      adopt_if_it_fails(with(size, fails).value());
  }

  /// Whether it is the number of feats that has this edge, and not that of the keys.
  bool is_in_feats(const Shape& at_edge) {
    Shape traded = at_edge;
    ++traded.latents;
    --traded.feats;
    return !at_edge.latents_in_keys ||
           (at_edge.feats > 1 && limits_.allows(traded) && try_every_recipe(traded, false) == kPasses);
  }

  /// Tries the first few numbers of keys or feats, above the case's own, at which a case past the edges has
  /// passed, and one that leaves a different remainder after each usual tile.
  void try_more_keys(std::span<const Outcome> outcomes) {
    constexpr size_t kMostTries = 8;  // Arbitrary.
    constexpr size_t kAllRemainders = 255;
    const Size& keys = *std::ranges::find(kSizes, "keys", &Size::name);
    std::set<size_t> counts;
    for (const Outcome& o : outcomes) {
      if (o.symptom != Trial::kNone || o.family != "by-head" || !is_past(result.edges, o.shape)) continue;
      counts.insert({o.shape.keys(), o.shape.feats + shape().keys() - shape().feats});
    }
    counts.erase(counts.begin(), counts.upper_bound(shape().keys()));
    while (counts.size() > kMostTries) counts.erase(std::prev(counts.end()));
    if (const auto count = allowed_between(keys, (shape().keys() | kAllRemainders) + 1, shape().keys()))
      counts.insert(*count);
    for (const size_t count : counts) {
      const auto larger = with(keys, count);
      if (!larger || work(*larger) > kMostWorkToGrowTo) continue;
      attempt(*larger, recipe_of("by-head"));
      if (last_ && (!last_->failed() || last_->symptom() == Trial::kWrongValues))
        result.with_more_keys.push_back(last_);
    }
  }

  struct Found {
    const Size* size;
    Edge edge;
    Shape failing;
    std::optional<Shape> passing;
  };
  std::vector<Found> found;
  EdgeSearch result;

 private:
  enum Result { kPasses, kFails, kUnclear };

  const Shape& shape() const { return result.roomy->shape; }

  Recipe recipe_of(const char* family) const {
    return {{}, &family_named(family), 0, 1, 1, 1, limits_.block};
  }

  std::optional<Shape> with(const Size& size, size_t value) const {
    if (value == 0) return std::nullopt;
    Shape other = shape();
    size.set(other, value);
    if (other.heads % other.group != 0) return std::nullopt;
    if (!limits_.allows(other) && size.name == "latents") other.feats = shape().feats;
    if (!limits_.width) other.width = other.inner();
    if (other.other_width == other.width) other.other_width = 0;
    const bool is_valid = size.of(other) == value && other.keys() > 0 && other.inner() <= kMaxWidth &&
                          (size.name != "feats_width" || shape().other_width > 0);
    return is_valid && limits_.allows(other) ? std::optional(other) : std::nullopt;
  }

  /// The allowed value nearest to `from` that lies strictly between the two, which may come in either order.
  std::optional<size_t> allowed_between(const Size& size, size_t from, size_t to) const {
    for (size_t step = 1; step < std::max(from, to) - std::min(from, to); ++step) {
      const size_t value = from < to ? from + step : from - step;
      if (with(size, value)) return value;
    }
    return std::nullopt;
  }

  /// Small cases are cheap, and most edges lie beside a power of two. So: the least size, doubling, then
  /// beside both ends, and only then halving.
  std::optional<size_t> next_try(const Size& size, size_t passes, size_t fails, size_t& ends_tried) const {
    const size_t doubled = std::bit_ceil(passes + 1);
    const size_t wanted = passes == 0 || doubled < fails ? doubled
                          : ++ends_tried == 1            ? passes + 1
                          : ends_tried == 2              ? fails - 1
                                                         : (passes + fails) / 2;
    const auto above = allowed_between(size, std::max(passes, wanted - 1), fails);
    return above ? above : allowed_between(size, std::min(wanted, fails), passes);
  }

  Result attempt(const Shape& at, Recipe recipe) {
    recipe.shape = at;
    last_ = ask_(failed_.name, at, [&] { return recipe.make(failed_.contract.arithmetic()); });
    if (!last_) return kUnclear;
    if (!last_->failed()) return kPasses;
    const bool is_alike = has_wrong_values(failed_.symptom())
                              ? has_wrong_values(last_->symptom()) && last_->judgement.most_used >= clear_
                              : last_->symptom() == failed_.symptom();
    return is_alike ? kFails : kUnclear;
  }

  bool fails_with_other_numbers(const Shape& at) {
    Recipe other = recipes_[0];
    other.input_seed = other.weight_seed = ++other.detail_seed;
    return attempt(at, other) == kFails && attempt(at, recipe_of("sharp")) == kFails;
  }

  Result adopt_if_it_fails(const Shape& at) {
    const Result tried = attempt(at, recipes_[0]);
    if (tried == kFails) result.roomy = last_;
    return tried;
  }

  /// The first recipe that fails becomes the one to use.
  Result try_every_recipe(const Shape& at, bool adopts = true) {
    for (Recipe& recipe : recipes_) {
      const Result tried = attempt(at, recipe);
      if (tried == kPasses) continue;
      if (tried == kFails) std::swap(recipe, recipes_[0]);
      if (tried == kFails && adopts) result.roomy = last_;
      return tried;
    }
    result.passing.push_back(last_);
    return kPasses;
  }

  const Trial& failed_;
  const ShapeLimits& limits_;
  const Ask& ask_;
  double clear_;  // Allowances. A failure that fades as the case shrinks has no edge.
  std::vector<Recipe> recipes_;
  std::shared_ptr<const Trial> last_;
};

}  // namespace

bool is_past(std::span<const Edge> edges, const Shape& shape) {
  return std::ranges::all_of(edges, [&](const Edge& edge) {
    return edge.passes_above ||
           (edge.size == "feats"
                ? shape.feats
                : std::ranges::find(kSizes, edge.size, &Size::name)->of(shape)) >= edge.fails;
  });
}

EdgeSearch find_edges(const std::shared_ptr<const Trial>& failed, const std::optional<Recipe>& recipe,
                      const ShapeLimits& limits, std::span<const Outcome> outcomes, const Ask& ask) {
  Resizing search(failed, recipe, limits, ask);
  if (!search.start(recipe.has_value())) return search.result;
  std::array<size_t, kSizes.size()> passes{};
  for (size_t i = 0; i < kSizes.size(); ++i) passes[i] = search.move_towards_probes(kSizes[i]);
  const auto lowest_failure = [&](const std::function<size_t(const Shape&)>& size) {
    size_t lowest = SIZE_MAX;
    for (const Outcome& o : outcomes)
      lowest = o.symptom == Trial::kNone ? lowest : std::min(lowest, size(o.shape));
    return lowest;
  };
  for (size_t i = 0; i < kSizes.size(); ++i)
    search.find_edge(kSizes[i], passes[i], lowest_failure(kSizes[i].of));

  for (auto [size, edge, failing, passing] : std::vector(search.found)) {
    std::function<size_t(const Shape&)> measure = size->of;
    const auto restate = [&](std::string_view name, size_t Shape::* member) {
      edge = {name, failing.*member, (*passing).*member, {}};
      measure = std::mem_fn(member);
    };
    if (passing && !edge.passes_above) {
      if (edge.size == "keys" && search.is_in_feats(failing)) restate("feats", &Shape::feats);
      // Heads and their width also set d.
      if (lowest_failure(measure) < edge.fails && failing.width > passing->width) restate("d", &Shape::width);
      if (lowest_failure(measure) < edge.fails) continue;
    }
    // Most mistakes vanish in a single column or with a single key, so that says nothing.
    if (edge.fails == 2 && !edge.passes_above &&
        (edge.size == "head_width" || edge.size == "d" || edge.size == "keys"))
      continue;
    if (!std::ranges::contains(search.result.edges, edge.size, &Edge::size))
      search.result.edges.push_back(edge);
  }
  search.try_more_keys(outcomes);
  return search.result;
}

}  // namespace resampler
