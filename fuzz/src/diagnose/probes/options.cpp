// Probes of the options. They are switched on one after the other, so the first to fail is at fault.
#include <fmt/format.h>

#include "diagnose/probes/prober.hpp"

namespace resampler {
namespace {

struct Switch {
  size_t index;
  bool are_alike;  ///< The items and the key heads.
  std::string stage, setting, mistake;
};

std::vector<Switch> switches(const ProbeCases& cases) {
  const Shape& shape = cases.shape();
  std::vector<Switch> all;
  for (const size_t index : cases.tensors()) {
    const auto& kind = kTensors[index];
    if (!kind.feature || kind.role == Role::kMask) continue;
    const auto [stage, mistake] = stage_and_mistake_of(index);
    all.push_back({index, true, stage, fmt::format("{} switched on", kind.name), mistake});
  }
  for (const size_t index : cases.tensors()) {
    const auto& kind = kTensors[index];
    if (kind.cols == Extent::kKeyInner && shape.group > 1 && shape.key_heads() > 1)
      all.push_back({index, false, "the grouping of heads",
                     fmt::format("key heads that differ in {}", kind.name), "groups-wrong"});
    if (kind.role == Role::kInput && shape.batch > 1)
      all.push_back({index, false, "the batch", fmt::format("items that differ in their {}", kind.name),
                     "batch-mixed"});
  }
  return all;
}

/// Whether the tensor is applied in another one's place, or there too.
std::string misrouting(const Prober& p, size_t index, const Trial& before, const Trial& failed) {
  const Matrix& tensor = failed.arguments.tensor(index);
  for (const size_t other : p.cases.tensors()) {
    const Matrix& in_its_place = before.arguments.tensor(other);
    if (other == index || other < kRequiredTensors || kTensors[other].role == Role::kMask ||
        in_its_place.rows() != tensor.rows() || in_its_place.cols() != tensor.cols())
      continue;
    for (const Trial* rest : {&before, &failed}) {
      const auto moved = [&] {
        Case c = rest->arguments;
        c.tensor(other) = tensor;
        return c;
      };
      if (p.would_give(moved, failed))
        return fmt::format(". {} is {}applied as {}", kTensors[index].name, rest == &failed ? "also " : "",
                           kTensors[other].name);
    }
  }
  return {};
}

}  // namespace

std::pair<const char*, const char*> stage_and_mistake_of(size_t option) {
  switch (kTensors[option].feature.value()) {
    case Feature::kMask:
      return {"the mask", "mask-wrong"};
    case Feature::kBias:
      return {"the biases", "bias-wrong"};
    case Feature::kPositions:
      return {"the positions", "positions-wrong"};
    case Feature::kQkNorm:
      return {"the norms on Q and K", "norm-wrong"};
    default:
      return {"the inputs' norms", "norm-wrong"};
  }
}

bool probe_options(Prober& p) {
  const std::vector<Switch> all = switches(p.cases);
  const bool shows_heads = p.cases.shape().inner() <= p.cases.shape().width;
  const auto with_switches = [&](size_t count) {
    return p.run("options", [&] {
      Case c = p.cases.dense();
      if (shows_heads) c.wo = p.cases.showing_heads();
      for (const Switch& one : std::span(all).first(count))
        c.tensor(one.index) = p.cases.random(one.index, one.are_alike);
      return c;
    });
  };
  Answered before = all.empty() ? nullptr : with_switches(0);
  for (size_t count = 1; count <= all.size(); ++count) {
    const Switch& one = all[count - 1];
    const Answered trial = with_switches(count);
    if (!p.is_wrong(trial) || !p.is_right(before)) {
      before = trial;
      continue;
    }
    const std::string_view name = kTensors[one.index].name;
    p.result.needs_an_option = true;
    p.blame(one.mistake, fmt::format("the output goes wrong with {}", one.setting), *trial);
    if (one.are_alike && has_values(*trial) && before->accepts(trial->reply.output)) {
      p.result.failed = trial;
      return p.found(one.stage, fmt::format("{} has no effect on the output", name));
    }
    p.found(one.stage, one.setting, "the changes that this makes in the output", *trial, [&] {
      Reading reading = Reading::of(*trial, before->expected.values, 1);
      if (shows_heads && name != "bo") reading.cols = p.heads_in(*trial).cols;
      return reading;
    });
    const auto without_attention = [&] {
      Case c = trial->arguments;
      scale(c.wo, 0);
      return c;
    };
    if (name != "bo" && is_finite(*trial) && p.is_wrong(p.run("wo-zero", without_attention))) {
      p.result.probing.stage += ", in the residual";
      p.result.probing.instead += ". It is wrong with Wo zero too, so this is in the residual";
      return true;
    }
    if (!one.are_alike) return true;
    const std::string routed = misrouting(p, one.index, *before, *trial);
    p.result.probing.instead += routed.empty() ? part_at_fault(p, one.index, *trial).text : routed;
    return true;
  }
  p.passed("the options");
  return false;
}

}  // namespace resampler
