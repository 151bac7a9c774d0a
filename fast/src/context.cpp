#include "context.hpp"

#include <cmath>

#include "resampler/execution.hpp"

namespace resampler {

using kernels::Panel;

namespace {

/// Arbitrary: what preparing a number costs, in multiply-adds.
constexpr double kCostOfPreparing = 64;

/// Exact doubles: any low parts are cleared.
void write_columns(MatrixView from, std::span<const size_t> rows, const Panel& to) {
  transpose_into(rows.size(), from.cols(), [&](size_t i) { return from.row(rows[i]).data(); }, to);
  for (size_t k = 0; k < from.cols() && to.lo != nullptr; ++k) std::fill_n(to.at(k, 0).lo, rows.size(), 0.0);
}

/// A pass never reads hidden feats, and may not read a vector, so a NaN there would not show in its result.
void require_finite_where_unread(const Problem& problem) {
  const auto require = [&](std::span<const double> numbers) {
    if (!std::ranges::all_of(numbers, [](double x) { return std::isfinite(x); })) problem.require_finite();
  };
  for (size_t index = kRequiredTensors; index < kTensorCount; ++index) {
    if (kTensors[index].is_vector()) require(problem->tensor(index).cells());
  }
  for (size_t key = 0; key < problem->mask.cols(); ++key) {
    if (problem.is_visible(key)) continue;
    require(problem->feats.row(key));
    if (is_given(problem->feats_pos)) require(problem->feats_pos.row(key));
  }
}

}  // namespace

kernels::NormStep norm_step(const Problem& problem, MatrixView weight, MatrixView bias) {
  return {weight, bias, problem->spec.eps, problem->spec.norm == Norm::kLayer};
}

Input Input::latents(const Problem& p) {
  return {p->latents, p->latents_pos, norm_step(p, p->latents_norm_weight, p->latents_norm_bias)};
}

Input Input::feats(const Problem& p) {
  return {p->feats, p->feats_pos, norm_step(p, p->feats_norm_weight, p->feats_norm_bias)};
}

kernels::Spread Input::prepare(std::span<const size_t> chosen, const Panel& normed,
                               const Panel& placed) const {
  write_columns(rows, chosen, normed);
  const kernels::Spread spread = kernels::normalise(normed, chosen.size(), norm);
  if (placed.hi == normed.hi) return spread;
  if (is_given(positions)) {
    write_columns(positions, chosen, placed);
  } else {  // The last vector of the rows before these may have spilled here.
    write_columns(Matrix(1, rows.cols()), std::vector<size_t>(chosen.size()), placed);
  }
  kernels::add_into(normed, placed, rows.cols(), chosen.size());
  return spread;
}

void Factor::multiply(const Panel& b, const Panel& c, size_t cols, kernels::Write write) const {
  if (lo == nullptr) return kernels::multiply(hi, b, c, cols, write);
  // Plain doubles are enough for the low part. It goes first, so that the second sum leaves proper pairs.
  Operand low = hi;
  low.data = lo;
  kernels::multiply(low, b.rounded(), {c.lo, nullptr, c.stride}, cols, write);
  for (size_t row = 0; row < hi.rows && write == kernels::Write::kReplace; ++row)
    std::fill_n(c.at(row, 0).hi, cols, 0.0);
  kernels::multiply(hi, b, c, cols, kernels::Write::kAdd);
}

Context::Context(const Problem& problem, const PassPlan& plan) : problem_(problem), plan_(plan) {
  require_finite_where_unread(problem);
  const Shape& shape = plan.shape;
  const Input latents = shape.latents_in_keys ? Input::latents(problem) : Input();
  if (shape.feats == problem.shape().feats && !Input::feats(problem).is_changed() && !latents.is_changed())
    return;
  const bool has_positions = is_given(problem->feats_pos) || is_given(latents.positions);
  panels_.resize(blocks());
  scratch_.emplace([&](Scratch& s) {
    const auto take = [&] { return s.take(shape.feats_width(), plan.key_block, plan.double_double()); };
    for (auto& panels : panels_) {
      panels[kForValues] = take();
      panels[kForKeys] = has_positions ? take() : panels[kForValues];
    }
  });
  prepare();
}

void Context::prepare() {
  const Shape& shape = plan_.shape;
  const std::vector<size_t> keys = problem_.visible_keys();
  std::vector<std::array<kernels::Spread, 2>> spreads(blocks());
  const auto prepare_block = [&](size_t index, size_t /*worker*/) {
    const Block part = block(index);
    const size_t feats = feats_in(part);
    const Panel& normed = panel(part, kForValues);
    const Panel& placed = panel(part, kForKeys);
    spreads[index][0] =
        Input::feats(problem_).prepare(std::span(keys).subspan(part.first, feats), normed, placed);
    if (feats == part.count) return;
    spreads[index][1] = Input::latents(problem_).prepare(
        index_range(part.first + feats - shape.feats, part.first + part.count - shape.feats),
        normed.at(0, feats), placed.at(0, feats));
  };
  parallel_for(
      blocks(),
      std::min(plan_.threads, threads_for(kCostOfPreparing * real(keys.size() * shape.feats_width()))),
      prepare_block);
  for (const auto& [of_feats, of_latents] : spreads) {
    feats_spread.include(of_feats);
    latents_spread.include(of_latents);
  }
}

Panel Context::columns(const Block& block, Use use, const Panel& space) const {
  if (scratch_) return panel(block, use);
  if (use == kForKeys)
    for_each_part(block, use,
                  [&](const Factor& rows, size_t at) { transpose_into(rows.hi, space.at(0, at)); });
  return space;
}

double Context::largest_square(Use use) const {
  std::vector<double> largest(blocks());
  parallel_for(blocks(), threads_for(kCostOfARead * real(plan_.shape.keys() * plan_.shape.feats_width())),
               [&](size_t index, size_t /*worker*/) {
                 for_each_part(block(index), use, [&](const Factor& rows, size_t) {
                   raise_to_largest_square(rows.hi, largest[index]);
                 });
               });
  return std::ranges::max(largest);
}

void raise_to_largest_square(const Operand& rows, double& largest) {
  std::array<double, kMaxKeyBlock> squares{};
  kernels::sum_squares(rows, squares.data());
  for (const double square : std::span(squares).first(rows.rows))
    largest = std::isnan(square) ? HUGE_VAL : std::max(largest, square);
}

}  // namespace resampler
