#include "pass.hpp"

#include "resampler/execution.hpp"

namespace resampler {

using kernels::ceil_div;
using kernels::kMaxLanes;
using kernels::Panel;
using kernels::round_up;

Pass::Pass(const Problem& problem, std::span<const size_t> rows, const PassPlan& plan,
           Measurements* measurements)
    : problem_(problem),
      plan_(plan),
      measurements_(measurements),
      context_(problem, plan),
      scratch_([this](Scratch& s) { lay_out(s); }) {
  const Shape& shape = plan.shape;
  form_queries(rows);
  const auto attend = [this](size_t index, size_t worker) {
    if (plan_.order == Order::kDirect) return attend_direct(share(index), workspaces_[worker]);
    attend_reordered(share(index), workspaces_[worker]);
  };
  parallel_for(head_groups_ * ceil_div(plan.queries, query_chunk_), workspaces_.size(), attend, "attention");
  // The weights sum to 1, so bv can wait until here.
  for (size_t head = 0; head < shape.heads && is_given(problem->bv); ++head) {
    kernels::add_bias(heads_.at(head * shape.head_width, 0), plan.queries,
                      head_entries(problem->bv, shape.key_head(head)));
  }
  if (!plan.double_double()) model_ = model_.rounded();
  if (plan.cols.empty()) project(problem->wo, heads_, model_, plan.queries, plan.threads);
  for (const size_t col : plan.cols)
    kernels::multiply(Operand::of(problem->wo).transposed().take_rows(col, 1), heads_, model_.at(col, 0),
                      plan.queries);
  kernels::add_bias(model_, plan.queries, problem->bo.cells());
}

void Pass::form_queries(std::span<const size_t> rows) {
  const Shape& shape = plan_.shape;
  const Input latents = Input::latents(problem_);
  const Panel placed = latents.is_changed() ? model_ : model_.rounded();
  const Panel normed = is_given(latents.positions) ? normed_ : placed;
  const kernels::Spread spread = latents.prepare(rows, normed, placed);
  if (measurements_ != nullptr) {
    measure_inputs(normed, placed);
    measurements_->query_spread = spread;
  }
  project(problem_->wq, placed, q_, plan_.queries, plan_.threads);
  kernels::add_bias(q_, plan_.queries, problem_->bq.cells());
  const kernels::NormStep norm = norm_step(problem_, problem_->q_norm_weight, problem_->q_norm_bias);
  for (size_t head = 0; head < shape.heads; ++head) {
    const Panel q = q_.at(head * shape.head_width, 0);
    const kernels::Spread of_head = kernels::normalise(q, plan_.queries, norm);
    if (measurements_ == nullptr) continue;
    measurements_->heads[head].query_spread = of_head;
    kernels::sum_squares(q.as_operand(shape.head_width, plan_.queries).transposed(),
                         measurements_->queries.row(head).data());
    if (plan_.kept_gains != nullptr) kernels::weigh_and_centre(q, plan_.queries, key_norm());
  }
  if (!plan_.double_double()) q_ = q_.rounded();
  for (double* part : {q_.hi, q_.lo}) {
    if (part != nullptr && problem_->spec.scale.value_or(1) < 0)
      std::transform(part, part + shape.inner() * q_.stride, part, std::negate());
  }
}

void Pass::measure_inputs(const Panel& normed, const Panel& placed) {
  Measurements& measured = *measurements_;
  const auto squares = [&](const Panel& columns) {
    std::vector<double> sums(plan_.queries);
    kernels::sum_squares(columns.as_operand(plan_.shape.width, plan_.queries).transposed(), sums.data());
    return sums;
  };
  measured.placed_latents = squares(placed);
  measured.normed_latents = normed.hi == placed.hi ? measured.placed_latents : squares(normed);
  measured.key_rows = context_.largest_square(Context::kForKeys);
  const bool has_positions = problem_.features().has(Feature::kPositions);
  measured.value_rows = has_positions ? context_.largest_square(Context::kForValues) : measured.key_rows;
  measured.latents_spread = context_.latents_spread;
  measured.feats_spread = context_.feats_spread;
  measured.queries = measured.folded_queries = Matrix(plan_.shape.heads, plan_.queries);
  measured.heads.resize(plan_.shape.heads);
  if (plan_.kept_gains != nullptr) {
    measured.scores = Matrix(plan_.shape.heads * plan_.queries, plan_.shape.keys());
  } else if (is_given(problem_->k_norm_weight)) {
    measured.key_gains = Matrix(plan_.shape.heads, plan_.shape.keys());
  }
}

void Pass::divide_work() {
  const size_t heads = plan_.shape.heads;
  size_t chunks = 1;
  if (plan_.order == Order::kDirect) {
    // Each group transposes the keys again, so groups are wide.
    head_groups_ = ceil_div(plan_.shape.key_inner(), 256);
  } else {
    head_groups_ = ceil_div(heads, std::max<size_t>(1, kQueriesAtOnce / plan_.queries));
    // Where K is formed, each chunk of a head's queries forms it again, so chunks only employ idle threads.
    chunks = std::max(plan_.forms_keys ? 1 : ceil_div(plan_.queries, kQueriesAtOnce),
                      ceil_div(plan_.threads, heads));
  }
  // Heads that share their keys stay together, unless that leaves a thread idle.
  if (plan_.forms_keys && plan_.shape.key_heads() >= plan_.threads) heads_in_step_ = plan_.shape.group;
  head_groups_ = std::min(heads / heads_in_step_, round_up(head_groups_, plan_.threads));
  query_chunk_ = std::min(plan_.queries, round_up(ceil_div(plan_.queries, chunks), kMaxLanes));
  workspaces_.resize(std::min(plan_.threads, head_groups_ * ceil_div(plan_.queries, query_chunk_)));
}

Pass::Share Pass::share(size_t index) const {
  const size_t group = index % head_groups_;
  const auto start_of = [&](size_t g) {
    return plan_.shape.heads / heads_in_step_ * g / head_groups_ * heads_in_step_;
  };
  const size_t first_query = index / head_groups_ * query_chunk_;
  return {start_of(group), start_of(group + 1) - start_of(group), first_query,
          std::min(query_chunk_, plan_.queries - first_query)};
}

void Pass::lay_out(Scratch& scratch) {
  if (workspaces_.empty()) divide_work();
  const Shape& shape = plan_.shape;
  const bool pairs = plan_.double_double();
  model_ = scratch.take(shape.width, plan_.queries,
                        pairs || (plan_.compensated_queries() && Input::latents(problem_).is_changed()));
  if (is_given(problem_->latents_pos))
    normed_ = scratch.take(shape.width, plan_.queries, plan_.compensated_queries());
  q_ = scratch.take(shape.inner(), plan_.queries, plan_.compensated_queries());
  heads_ = scratch.take(shape.inner(), plan_.queries, pairs);
  const size_t heads = ceil_div(shape.heads / heads_in_step_, head_groups_) * heads_in_step_;
  const size_t key_rows = std::min(heads / heads_in_step_, shape.key_heads()) * shape.head_width;
  for (Workspace& space : workspaces_) {
    if (plan_.forms_keys) {
      space.context = scratch.take(shape.feats_width(), plan_.key_block);
      space.keys = scratch.take(key_rows, plan_.key_block, pairs);
    } else {
      space.folded = scratch.take(shape.feats_width(), heads * query_chunk_, plan_.compensated_queries());
    }
    if (plan_.order == Order::kDirect) {
      space.scores = scratch.take(plan_.key_block, std::min(kQueriesAtOnce, plan_.queries), pairs);
      space.softmax = scratch.take(heads * kernels::kSoftmaxRows, plan_.queries, pairs);
      space.values = scratch.take(key_rows, plan_.key_block, pairs);
    } else {
      const size_t lanes = heads * query_chunk_;
      space.scores = scratch.take(plan_.key_block, lanes, pairs);
      space.softmax = scratch.take(kernels::kSoftmaxRows, lanes, pairs);
      space.mixed = scratch.take(shape.feats_width(), lanes, pairs);
      if (plan_.kept_gains == nullptr) continue;
      space.shifts = scratch.take(1, lanes, pairs);
      space.gains = scratch.take(plan_.key_block, lanes);
    }
  }
}

void project(MatrixView weight, const Panel& from, const Panel& to, size_t cols, size_t threads) {
  const Operand whole = Operand::of(weight).transposed();
  const size_t parts = round_up(ceil_div(whole.rows, 512), threads);
  const size_t step = round_up(ceil_div(whole.rows, parts), 6);
  const auto multiply_part = [&](size_t part, size_t /*worker*/) {
    const size_t first = part * step;
    kernels::multiply(whole.take_rows(first, std::min(step, whole.rows - first)), from, to.at(first, 0),
                      cols);
  };
  parallel_for(ceil_div(whole.rows, step), threads, std::ref(multiply_part));
}

Operand Pass::head_columns(MatrixView weight, size_t first_head, size_t heads) const {
  const size_t width = plan_.shape.head_width;
  return Operand::of(weight).transposed().take_rows(first_head * width, heads * width);
}

std::span<const double> Pass::head_entries(MatrixView bias, size_t head) const {
  return is_given(bias) ? bias.cells().subspan(head * plan_.shape.head_width, plan_.shape.head_width)
                        : bias.cells();
}

}  // namespace resampler
