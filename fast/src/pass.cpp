#include "pass.hpp"

#include "resampler/execution.hpp"

namespace resampler {

using kernels::ceil_div;
using kernels::kMaxLanes;
using kernels::Operand;
using kernels::Panel;
using kernels::round_up;

namespace {

double multiply_adds(const Shape& shape, size_t queries, Order order) {
  const size_t attended_width = order == Order::kDirect ? shape.inner() : shape.heads * shape.width;
  const size_t projected_rows = queries + (order == Order::kDirect ? shape.keys() : queries);
  return 2.0 * static_cast<double>(projected_rows * shape.width * shape.inner()) +
         2.0 * static_cast<double>(queries * shape.keys()) * static_cast<double>(attended_width);
}

}  // namespace

double multiply_adds(const Shape& shape, Order order) { return multiply_adds(shape, shape.latents, order); }

Order cheaper_order(const Shape& shape) {
  return multiply_adds(shape, Order::kDirect) <= multiply_adds(shape, Order::kReordered) ? Order::kDirect
                                                                                         : Order::kReordered;
}

Plan::Plan(const Problem& problem, size_t query_rows, Arithmetic arithmetic, const FastOptions& options)
    : shape(problem.shape()),
      queries(query_rows),
      arithmetic(arithmetic),
      order(double_double() ? Order::kReordered : options.order.value_or(cheaper_order(shape))),
      threads(options.threads),
      key_block(kernels::even_part(shape.keys(), std::clamp<size_t>(options.key_block, 1, kMaxKeyBlock), 8)) {
  constexpr size_t kCostOfExp = 30;
  const double work = multiply_adds(shape, round_up(queries, kMaxLanes), order) +
                      static_cast<double>(kCostOfExp * queries * shape.keys() * shape.heads);
  if (threads == 0) threads = threads_for(double_double() ? 4 * work : work);
}

Pass::Pass(const Problem& problem, MatrixView queries, const Plan& plan, Measurements* measurements)
    : problem_(problem),
      plan_(plan),
      measurements_(measurements),
      scratch_([this](Scratch& s) { lay_out(s); }) {
  const Shape& shape = plan.shape;
  transpose_into(Operand::of(queries), model_);
  project(problem->wq, model_.rounded(), q_, plan.queries, plan.threads);
  if (!plan.double_double()) q_ = q_.rounded();
  if (measurements != nullptr) {
    const Matrix by_head(shape.heads, plan.queries);
    *measurements = {by_head, by_head, std::vector<double>(shape.heads), std::vector<double>(shape.heads)};
    for (size_t head = 0; head < shape.heads; ++head) {
      const Operand q = q_.at(head * shape.head_width, 0).as_operand(shape.head_width, plan.queries);
      kernels::sum_squares(q.transposed(), measurements->queries.row(head).data());
    }
  }
  const auto attend = [this](size_t index, size_t worker) {
    if (plan_.order == Order::kDirect) return attend_direct(share(index), workspaces_[worker]);
    attend_reordered(share(index), workspaces_[worker]);
  };
  parallel_for(head_groups_ * ceil_div(plan.queries, query_chunk_), workspaces_.size(), attend, "attention");
  project(problem->wo, heads_, model_, plan.queries, plan.threads);
}

void Pass::divide_work() {
  const size_t heads = plan_.shape.heads;
  size_t chunks = 1;
  if (plan_.order == Order::kDirect) {
    // Each group transposes the keys again, so groups are wide.
    head_groups_ = ceil_div(plan_.shape.inner(), 256);
  } else {
    head_groups_ = ceil_div(heads, std::max<size_t>(1, kQueriesAtOnce / plan_.queries));
    chunks = std::max(ceil_div(plan_.queries, kQueriesAtOnce), ceil_div(plan_.threads, heads));
  }
  head_groups_ = std::min(heads, round_up(head_groups_, plan_.threads));
  query_chunk_ = std::min(plan_.queries, round_up(ceil_div(plan_.queries, chunks), kMaxLanes));
  workspaces_.resize(std::min(plan_.threads, head_groups_ * ceil_div(plan_.queries, query_chunk_)));
}

Pass::Share Pass::share(size_t index) const {
  const size_t group = index % head_groups_;
  const size_t first_head = plan_.shape.heads * group / head_groups_;
  const size_t first_query = index / head_groups_ * query_chunk_;
  return {first_head, plan_.shape.heads * (group + 1) / head_groups_ - first_head, first_query,
          std::min(query_chunk_, plan_.queries - first_query)};
}

void Pass::lay_out(Scratch& scratch) {
  if (workspaces_.empty()) divide_work();
  const Shape& shape = plan_.shape;
  const bool pairs = plan_.double_double();
  model_ = scratch.take(shape.width, plan_.queries, pairs);
  q_ = scratch.take(shape.inner(), plan_.queries, plan_.compensated_queries());
  heads_ = scratch.take(shape.inner(), plan_.queries, pairs);
  const size_t heads = ceil_div(shape.heads, head_groups_);
  for (Workspace& space : workspaces_) {
    if (plan_.order == Order::kDirect) {
      space.scores = scratch.take(plan_.key_block, std::min(kQueriesAtOnce, plan_.queries));
      space.softmax = scratch.take(heads * kernels::kSoftmaxRows, plan_.queries);
      space.context = scratch.take(shape.width, plan_.key_block);
      space.keys = scratch.take(heads * shape.head_width, plan_.key_block);
      space.values = scratch.take(heads * shape.head_width, plan_.key_block);
    } else {
      const size_t lanes = heads * query_chunk_;
      space.scores = scratch.take(plan_.key_block, lanes, pairs);
      space.softmax = scratch.take(kernels::kSoftmaxRows, lanes, pairs);
      space.folded = scratch.take(shape.width, lanes, plan_.compensated_queries());
      space.mixed = scratch.take(shape.width, lanes, pairs);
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

}  // namespace resampler
