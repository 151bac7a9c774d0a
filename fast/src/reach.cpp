#include "reach.hpp"

#include "resampler/execution.hpp"

namespace resampler {

Reaches reach_of_heads(const Problem& problem, const PassPlan& plan, const Context& context,
                       std::span<const size_t> cols, bool keeps_every_key) {
  const Shape& shape = plan.shape;
  const size_t width = shape.head_width;
  const size_t count = cols.size();
  // Several heads stand side by side, so that the keys are read once for all of them.
  const size_t at_once =
      std::clamp<size_t>(kQueriesAtOnce / count, 1, kernels::ceil_div(shape.heads, plan.threads));
  Grid<Reach> all(shape.heads, count);
  const auto measure = [&](size_t index, size_t /*worker*/) {
    const size_t first = index * at_once;
    const size_t lanes = std::min(at_once, shape.heads - first) * count;
    const std::span<Reach> reaches = all.cells().subspan(first * count, lanes);
    kernels::Panel w;
    kernels::Panel u;
    kernels::Panel z;
    const Scratch scratch([&](Scratch& s) {
      w = s.take(width, lanes);
      u = s.take(shape.feats_width(), lanes);
      z = s.take(plan.key_block, lanes);
    });
    for (size_t lane = 0; lane < lanes; ++lane) {
      for (size_t k = 0; k < width; ++k) {
        const double x = *w.at(k, lane).hi =
            problem->wo((first + lane / count) * width + k, cols[lane % count]);
        reaches[lane].w_squares += x * x;
      }
    }
    for (size_t lane = 0; lane < lanes; lane += count) {  // In rising order, since a last vector spills over.
      const size_t key_head = shape.key_head(first + lane / count);
      kernels::multiply(Operand::of(problem->wv).take_depth(key_head * width, width), w.at(0, lane),
                        u.at(0, lane), count);
    }
    std::vector<double> squares(lanes);
    kernels::sum_squares(u.as_operand(shape.feats_width(), lanes).transposed(), squares.data());
    for (size_t lane = 0; lane < lanes; ++lane) reaches[lane].u_squares = squares[lane];
    for (size_t block = 0; block < context.blocks(); ++block) {
      context.for_each_part(context.block(block), Context::kForValues, [&](const Factor& rows, size_t) {
        rows.multiply(u, z, lanes);
        for (size_t key = 0; key < rows.hi.rows; ++key) {
          for (size_t lane = 0; lane < lanes; ++lane) {
            reaches[lane].least = std::min(reaches[lane].least, *z.at(key, lane).hi);
            reaches[lane].most = std::max(reaches[lane].most, *z.at(key, lane).hi);
            if (keeps_every_key) reaches[lane].by_key.push_back(*z.at(key, lane).hi);
          }
        }
      });
    }
  };
  parallel_for(kernels::ceil_div(shape.heads, at_once), plan.threads, measure);
  return {{cols.begin(), cols.end()}, std::move(all)};
}

}  // namespace resampler
