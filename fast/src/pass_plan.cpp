#include "pass_plan.hpp"

#include <cmath>

#include "resampler/execution.hpp"

namespace resampler {
namespace {

double multiply_adds(const Shape& shape, size_t queries, Order order) {
  const bool is_direct = order == Order::kDirect;
  const size_t attended_width = is_direct ? shape.inner() : shape.heads * shape.feats_width();
  const size_t through_wk = is_direct ? shape.keys() * shape.key_inner() : queries * shape.inner();
  return 2 * real(queries * shape.width * shape.inner() + through_wk * shape.feats_width()) +
         2 * real(queries * shape.keys()) * real(attended_width);
}

}  // namespace

double multiply_adds(const Shape& shape, Order order) {
  return real(shape.items()) * multiply_adds(shape, shape.latents, order);
}

Order cheaper_order(const Shape& shape) {
  return multiply_adds(shape, Order::kDirect) <= multiply_adds(shape, Order::kReordered) ? Order::kDirect
                                                                                         : Order::kReordered;
}

double work_of_an_item(const Shape& shape) {
  return multiply_adds(shape, shape.latents, cheaper_order(shape));
}

PassPlan::PassPlan(const Problem& item, size_t query_rows, Arithmetic arithmetic, const FastOptions& options,
                   const Matrix* kept_gains)
    : shape(item.shape()),
      queries(query_rows),
      arithmetic(arithmetic),
      kept_gains(kept_gains),
      threads(options.threads) {
  shape.feats -= static_cast<size_t>(std::ranges::count(item->mask.cells(), 0.0));
  order = double_double() ? Order::kReordered : options.order.value_or(cheaper_order(shape));
  forms_keys = order == Order::kDirect || (is_given(item->k_norm_weight) && kept_gains == nullptr);
  key_block = kernels::even_part(shape.keys(), std::clamp<size_t>(options.key_block, 1, kMaxKeyBlock), 8);
  scale = item->spec.scale ? kernels::Scale{1, std::abs(*item->spec.scale)}
                           : kernels::Scale{real(shape.head_width)};
  constexpr size_t kCostOfExp = 30;
  const double work = multiply_adds(shape, kernels::round_up(queries, kernels::kMaxLanes),
                                    forms_keys ? Order::kDirect : order) +
                      real(kCostOfExp * queries * shape.keys() * shape.heads);
  if (threads == 0) threads = threads_for(double_double() ? 4 * work : work);
}

}  // namespace resampler
