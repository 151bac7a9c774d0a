#include <fmt/ranges.h>

#include "cases/demand.hpp"
#include "diagnose/probes/prober.hpp"

namespace resampler {
namespace {

double loudness(const Trial& trial) {
  return has_values(trial) ? Reading::of_attention(trial, 1).loudness() : HUGE_VAL;
}

/// In a probe whose items are all alike.
bool spares_the_first_item(const Trial& failed) {
  if (!has_values(failed)) return false;
  const Reading reading = Reading::of_attention(failed, 1);
  const auto is_in_the_first = [&](Entry e) { return e.row < failed.shape.latents; };
  return reading.is_clear() && std::ranges::none_of(reading.wrong_entries(), is_in_the_first);
}

/// Where every probe passes, the failing case itself is taken apart.
bool take_apart(Prober& p) {
  const Trial* failed = p.options.failed;
  if (failed == nullptr) return false;
  const auto passes_without = [&](size_t index) {
    return p.is_right(p.run("taken-apart", [&] {
      Case c = failed->arguments;
      std::ranges::fill(c.tensor(index).cells(), kTensors[index].neutral());
      return c;
    }));
  };
  const auto found = [&](std::string_view stage, std::string_view change) {
    p.result.probing = {
        p.cases.shape(),
        {},
        std::string(stage),
        fmt::format("The probes pass, so the fault needs values like those of {}. That case passes {}",
                    failed->name, change),
        {}};
    return true;
  };
  for (const size_t index : p.cases.tensors()) {
    const auto& kind = kTensors[index];
    if (index >= kRequiredTensors && passes_without(index))
      return found(stage_and_mistake_of(index).first,
                   fmt::format("once {} is all {}", kind.name, kind.neutral() == 1 ? "ones" : "zeros"));
  }
  if (passes_without(index_of(&Case::wq)))
    return found("the scores or the softmax", "once Wq is zero, which makes the scores equal");
  return passes_without(index_of(&Case::wv)) &&
         found("the values or the output projection", "once Wv is zero, but not with equal scores");
}

}  // namespace

Prober::Prober(const Case& like, const Contract& contract, const ProbeOptions& options)
    : cases(like, contract.arithmetic()), contract(contract), options(options) {
  result.probing.shape = like.shape();
  // Code with a wrong formula may also be in float32 where it should be in float64.
  constexpr double kLoudestPassedOver = 1e-5;
  faintest_ = options.failed == nullptr ? 0 : std::min(kLoudestPassedOver, loudness(*options.failed) / 1000);
}

Answered Prober::run(std::string_view name, const MakeCase& make) {
  Answered trial = options.ask(fmt::format("probe-{}", name), cases.shape(),
                               [&] { return rounded_to(contract.arithmetic(), make()); });
  has_answer_ |= trial != nullptr;
  return trial;
}

bool Prober::is_wrong(const Answered& trial) const {
  if (!trial || !trial->failed()) return false;
  if (!has_values(*trial)) return true;
  const double size = largest_size(trial->expected.values.cells());
  const Reading reading = Reading::of(*trial, Matrix(trial->shape.rows(), trial->shape.width), 1);
  return reading.loudness() > (size > 0 ? faintest_ : 0);
}

bool Prober::would_give(const MakeCase& make, const Trial& probe) const {
  constexpr double kMostWork = 1e8;
  return has_values(probe) && work(probe.shape) <= kMostWork &&
         Trial("", make(), contract).accepts(probe.reply.output);
}

void Prober::passed(std::string_view stage) {
  if (std::exchange(has_answer_, false) && !std::ranges::contains(result.probing.right, stage))
    result.probing.right.emplace_back(stage);
}

bool Prober::found(std::string_view stage, std::string instead) {
  result.may_be_the_range_of_exp = false;
  result.probing.stage = stage;
  result.probing.instead = std::move(instead);
  std::erase_if(result.probing.right, [&](const std::string& passed) { return stage.contains(passed); });
  return true;
}

bool Prober::found(std::string_view stage, std::string_view setting, std::string_view subject,
                   const Trial& trial, const std::function<Reading()>& read) {
  result.failed = trial.shared_from_this();
  return found(stage, has_values(trial)
                          ? fmt::format("With {}, {} {}", setting, subject, describe_difference(read()))
                          : fmt::format("With {}, it {}", setting, trial.failure()));
}

void Prober::blame(std::string name, std::string explanation, const Trial& trial) {
  constexpr double kLeastLoudness = 0.01;
  constexpr double kLeastAllowances = 3;
  if (!has_values(trial) || loudness(trial) < kLeastLoudness || trial.judgement.most_used < kLeastAllowances)
    return;
  result.mistake = std::move(name);
  result.explanation = std::move(explanation);
}

Reading Prober::heads_in(const Trial& trial, double unit) const {
  Reading reading = Reading::of_attention(trial, unit);
  const Shape& shape = trial.shape;
  if (shape.width == shape.inner()) reading.cols = {{"head", shape.heads}, {"column", shape.head_width}};
  return reading;
}

FaultyPart part_at_fault(Prober& p, size_t index, const Trial& failed) {
  struct Direction {
    Counted axis;
    std::function<size_t(size_t, size_t)> place;
    bool is_in_each_head;
  };
  const auto& kind = kTensors[index];
  const Matrix& tensor = failed.arguments.tensor(index);
  const size_t width = failed.shape.head_width;
  std::vector<Direction> directions;
  for (const bool by_row : {true, false}) {
    const Extent extent = by_row ? kind.rows : kind.cols;
    const auto place = [=](size_t i, size_t j) { return by_row ? i : j; };
    const char* noun = by_row ? "row" : kind.is_vector() ? "element" : "column";
    if (extent == Extent::kInner || extent == Extent::kKeyInner)
      directions.push_back({{noun, width}, [=](size_t i, size_t j) { return place(i, j) % width; }, true});
    directions.push_back({{noun, by_row ? tensor.rows() : tensor.cols()}, place, false});
  }
  for (const Direction& direction : directions) {
    const auto keeping = [&](size_t count) {
      return p.run("part", [&] {
        Case c = failed.arguments;
        c.tensor(index) = tabulate(tensor.rows(), tensor.cols(), [&](size_t i, size_t j) {
          return direction.place(i, j) < count ? tensor(i, j) : kind.neutral();
        });
        return c;
      });
    };
    // A few entries alone may pass because they are too few to show.
    size_t passes = std::max<size_t>(3, direction.axis.size / 8);
    Answered cured = passes < direction.axis.size ? keeping(passes) : nullptr;
    if (!p.is_right(cured)) continue;
    for (size_t fails = direction.axis.size; fails > passes + 1;) {
      const size_t middle = (passes + fails) / 2;
      const Answered trial = keeping(middle);
      if (!trial) return {};
      (p.is_wrong(trial) ? fails : passes) = middle;
      if (passes == middle) cured = trial;
    }
    const std::string part =
        fmt::format("{} of {}{}", numbered(direction.axis, index_range(passes, direction.axis.size)),
                    direction.is_in_each_head ? "each head in " : "", kind.name);
    if (has_values(failed) && cured->accepts(failed.reply.output))
      return {fmt::format(". It computes as if {} were {}", part, kind.neutral()), direction.is_in_each_head};
    if (failed.judgement.most_used > 100)
      return {fmt::format(". It passes with {} set to {}", part, kind.neutral()), direction.is_in_each_head};
  }
  return {};
}

ProbeResult probe(const Case& like, const Contract& contract, const ProbeOptions& options) {
  Prober prober(like, contract, options);
  const std::vector in_order{probe_residual,  probe_running_sums,  probe_values,         probe_rows,
                             probe_wv_and_wo, probe_equal_weights, probe_norms_on_heads, probe_scores,
                             probe_wq_and_wk, probe_magnitudes,    probe_options,        probe_mask,
                             take_apart};
  // At a model's shape there is time, or room on disk, for only a few, so the most telling come first.
  const std::vector by_worth{probe_residual,       probe_values,       probe_equal_weights, probe_mild_scores,
                             probe_norms_on_heads, probe_wv_and_wo,    probe_wq_and_wk,     probe_options,
                             probe_mask,           probe_running_sums, probe_rows,          probe_scores,
                             probe_magnitudes,     take_apart};
  constexpr double kDearWork = 5e8;
  for (const auto step : work(like.shape()) > kDearWork ? by_worth : in_order) {
    if (step(prober)) break;
  }
  ProbeResult& result = prober.result;
  if (result.failed && !result.needs_an_option && spares_the_first_item(*result.failed))
    result.probing.stage = "the batch, since only later items are wrong; in them, " + result.probing.stage;
  return std::move(result);
}

}  // namespace resampler
