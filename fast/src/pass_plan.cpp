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

/// Where K is formed anyway, forming V too measures it, which makes the bound several times tighter.
Order best_order(const Problem& item, const Shape& shape, Arithmetic arithmetic) {
  // Arbitrary: from about this width on, so many entries stay open that looking at them costs more.
  constexpr size_t kWideFeats = 2048;
  const bool saves_under_half_of_v = 2 * shape.latents * shape.heads >= shape.key_inner();
  const bool measures_v = arithmetic == Arithmetic::kCareful && is_given(item->k_norm_weight) &&
                          shape.feats_width() >= kWideFeats && saves_under_half_of_v;
  return measures_v ? Order::kDirect : cheaper_order(shape);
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
                   const SecondPass& second)
    : SecondPass(second),
      shape(item.shape()),
      queries(query_rows),
      arithmetic(arithmetic),
      threads(options.threads) {
  shape.feats -= static_cast<size_t>(std::ranges::count(item->mask.cells(), 0.0));
  order = double_double() ? Order::kReordered : options.order.value_or(best_order(item, shape, arithmetic));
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
