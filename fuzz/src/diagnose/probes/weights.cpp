#include "diagnose/probes/weights.hpp"

#include <bit>
#include <set>

namespace resampler {
namespace {

/// From `first` to `end` in at most `count` runs, whose length is a power of two, as a tile's usually is.
std::vector<size_t> even_cuts(size_t first, size_t end, size_t count) {
  const size_t length = std::bit_ceil((end - first + count - 1) / count);
  std::vector<size_t> cuts;
  for (size_t key = first; key < end; key += length) cuts.push_back(key);
  cuts.push_back(end);
  return cuts;
}

/// Each key alone if there is room. Else half of the runs are single keys at the ends of the feats and of the
/// latents, where a lost one would hide in a long run.
std::vector<size_t> first_cuts(const Shape& shape, size_t count) {
  const size_t keys = shape.keys();
  if (keys <= count || count < 8) return even_cuts(0, keys, count);
  const std::vector<size_t> coarse = even_cuts(0, keys, count / 2);
  std::set<size_t> cuts(coarse.begin(), coarse.end());
  for (size_t i = 0; cuts.size() + 3 <= count; ++i) {
    for (const size_t cut : {i, shape.feats - std::min(i, shape.feats), shape.feats + i, keys - i})
      cuts.insert(std::min(cut, keys));
  }
  return {cuts.begin(), cuts.end()};
}

/// How many times its true weight a run got, if that can be told.
double ratio(const Reading& table, size_t row, size_t col) {
  const double least = 2 * table.slack(row, col);
  return std::max(table.got(row, col), least) / std::max(table.truth(row, col), least);
}

}  // namespace

WeightsReading::WeightsReading(Prober& prober, std::string_view name,
                               const std::function<Case(std::span<const size_t>)>& make)
    : prober_(prober), name_(name), make_(make) {
  const size_t slots = prober.cases.slots();
  if (slots == 0) return;
  const std::vector<size_t> cuts = first_cuts(prober.cases.shape(), slots * prober.options.calls_for_weights);
  is_whole_ = true;
  for (size_t first = 0; first + 1 < cuts.size(); first += slots) {
    const std::vector<Run> runs =
        read(std::span(cuts).subspan(first, std::min(slots + 1, cuts.size() - first)));
    is_whole_ &= !runs.empty();
    runs_.append_range(runs);
  }
  if (is_whole_ && failed_ && slots > 1) refine();
}

std::vector<WeightsReading::Run> WeightsReading::read(std::span<const size_t> cuts) {
  const Answered trial = prober_.run(name_, [&] { return make_(cuts); });
  if (prober_.is_wrong(trial) && (!failed_ || trial->judgement.most_used > failed_->judgement.most_used))
    failed_ = trial;
  if (!trial || !has_values(*trial)) return {};
  const Shape& shape = trial->shape;
  const Reading output = Reading::of_attention(*trial, prober_.cases.weight_gain());
  std::vector<Run> runs;
  for (size_t slot = 0; slot + 1 < cuts.size(); ++slot) {
    Run& run = runs.emplace_back(Run{cuts[slot], cuts[slot + 1], {}, {}, {}});
    for (size_t i = 0; i < shape.rows() * shape.heads; ++i) {
      const size_t row = i / shape.latents / shape.heads * shape.latents + i % shape.latents;
      const size_t col = i / shape.latents % shape.heads * prober_.cases.slots() + slot;
      run.truth.push_back(output.truth(row, col));
      run.got.push_back(output.got(row, col));
      run.slack.push_back(output.slack(row, col));
    }
  }
  return runs;
}

std::vector<size_t> WeightsReading::beside_steps() const {
  const Reading all = table();
  const size_t row = all.worst().row;
  const auto step = [&](size_t col) {
    const double size = std::abs(std::log(ratio(all, row, col) / ratio(all, row, col + 1)));
    return std::isnan(size) ? 0 : size;
  };
  std::vector<size_t> cols = index_range(0, runs_.size() - 1);
  std::ranges::stable_sort(cols, std::greater(), step);
  const double largest = cols.empty() ? 0 : step(cols[0]);
  std::erase_if(cols, [&](size_t col) { return step(col) < largest / 1000 || step(col) == 0; });
  return cols;
}

void WeightsReading::refine() {
  constexpr size_t kMostCalls = 16;
  constexpr size_t kMostSteps = 4;
  for (size_t calls = 0; calls < kMostCalls; ++calls) {
    std::vector<size_t> steps = beside_steps();
    steps.resize(std::min(steps.size(), kMostSteps));
    const auto is_long = [&](size_t col) { return runs_[col].end > runs_[col].first + 1; };
    const auto step =
        std::ranges::find_if(steps, [&](size_t col) { return is_long(col) || is_long(col + 1); });
    if (step == steps.end()) return;
    const auto run = runs_.begin() + static_cast<std::ptrdiff_t>(is_long(*step) ? *step : *step + 1);
    const std::vector<Run> parts = read(even_cuts(run->first, run->end, prober_.cases.slots()));
    if (parts.empty()) return;
    runs_.insert(runs_.erase(run), parts.begin(), parts.end());
  }
}

Reading WeightsReading::table() const {
  const Shape& shape = prober_.cases.shape();
  const auto gather = [&](std::vector<double> Run::* part) {
    return tabulate(shape.rows() * shape.heads, runs_.size(),
                    [&](size_t row, size_t col) { return (runs_[col].*part)[row]; });
  };
  return {gather(&Run::truth),
          gather(&Run::got),
          gather(&Run::slack),
          {{"item", shape.items()}, {"head", shape.heads}, {"latent", shape.latents}},
          {{"key", runs_.size()}}};
}

std::vector<size_t> WeightsReading::cuts() const {
  std::vector<size_t> cuts{0};
  std::ranges::transform(runs_, std::back_inserter(cuts), &Run::end);
  return cuts;
}

AttentionWeights WeightsReading::for_the_report(std::string setting) const {
  const Reading all = table();
  const Entry worst = all.worst();
  const size_t rows = prober_.cases.shape().heads * prober_.cases.shape().latents;
  const std::vector<size_t> item = index_range(worst.row / rows * rows, (worst.row / rows + 1) * rows);
  const std::vector<size_t> steps = beside_steps();
  return {std::move(setting), cuts(),           take_rows(all.truth, item),          take_rows(all.got, item),
          failed_ != nullptr, worst.row % rows, steps.empty() ? worst.col : steps[0]};
}

std::optional<WrongWeights> read_weights(Prober& p, const WeightsProbe& probe) {
  const std::function make = [&](std::span<const size_t> cuts) {
    Case c = p.cases.showing_weights(probe.scores, cuts);
    if (probe.change) probe.change(c);
    return c;
  };
  const WeightsReading reading(p, probe.name, make);
  const Answered& failed = reading.failed();
  // The report shows the mildest uneven weights, unless others are wrong.
  auto& shown = p.result.probing.weights;
  if (reading.is_whole() && !failed && !shown && probe.scores.height != 0)
    shown = reading.for_the_report(probe.setting);
  if (!failed) return std::nullopt;
  const Reading table = reading.is_whole() ? reading.table() : Reading();
  if (table.wrong_entries().empty())
    return {{{WeightsFault::kUnknown, "it " + failed->failure()}, failed, {}, {}, {}}};
  return {{describe_weights(table, reading.cuts(), failed->shape, probe.scores.height == 0), failed, table,
           reading.cuts(), reading.for_the_report(probe.setting)}};
}

}  // namespace resampler
