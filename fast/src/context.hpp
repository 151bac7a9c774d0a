// The rows that the three projections start from, after their norms and positions.
#pragma once

#include <optional>
#include <vector>

#include "pass_plan.hpp"
#include "scratch.hpp"

namespace resampler {

kernels::NormStep norm_step(const Problem& problem, MatrixView weight, MatrixView bias);

/// The latents or the feats, with what is done to them.
struct Input {
  static Input latents(const Problem& problem);
  static Input feats(const Problem& problem);

  bool is_changed() const { return is_given(norm.weight) || is_given(positions); }
  /// Writes the chosen rows as columns: normed, and then with their positions. Without any positions the two
  /// panels may be one.
  kernels::Spread prepare(std::span<const size_t> chosen, const kernels::Panel& normed,
                          const kernels::Panel& placed) const;

  MatrixView rows, positions;
  kernels::NormStep norm;
};

/// A left factor that may have a low part.
struct Factor {
  Operand hi;
  const double* lo = nullptr;

  static Factor of(const kernels::Panel& panel, size_t rows, size_t depth) {
    return {panel.as_operand(rows, depth), panel.lo};
  }
  Factor transposed() const { return {hi.transposed(), lo}; }
  /// c = this b, or c += this b.
  void multiply(const kernels::Panel& b, const kernels::Panel& c, size_t cols,
                kernels::Write write = kernels::Write::kReplace) const;
};

/// The visible rows of [feats; latents], in blocks. They are read where the caller keeps them, unless a norm,
/// positions or a mask change them: then they are prepared once, for all the heads.
class Context {
 public:
  Context(const Problem& problem, const PassPlan& plan);

  enum Use { kForKeys, kForValues };

  struct Block {
    size_t first, count;
    kernels::Write write() const { return first == 0 ? kernels::Write::kReplace : kernels::Write::kAdd; }
  };

  size_t blocks() const { return kernels::ceil_div(plan_.shape.keys(), plan_.key_block); }
  Block block(size_t index) const {
    return {index * plan_.key_block, std::min(plan_.key_block, plan_.shape.keys() - index * plan_.key_block)};
  }

  /// Calls `f(rows, their offset in the block)`, at most twice.
  template <class F>
  void for_each_part(const Block& block, Use use, F f) const {
    if (scratch_)
      return f(Factor::of(panel(block, use), plan_.shape.feats_width(), block.count).transposed(), size_t{0});
    const size_t feats = feats_in(block);
    if (feats > 0) f(Factor{Operand::of(problem_->feats).take_rows(block.first, feats)}, size_t{0});
    if (feats == block.count) return;
    f(Factor{Operand::of(problem_->latents)
                 .take_rows(block.first + feats - plan_.shape.feats, block.count - feats)},
      feats);
  }

  /// The block's rows as columns. Unless they are prepared, they are copied into `space`, once for both uses.
  kernels::Panel columns(const Block& block, Use use, const kernels::Panel& space) const;

  /// The largest squared norm of a row.
  double largest_square(Use use) const;

  kernels::Spread feats_spread, latents_spread;

 private:
  size_t feats_in(const Block& block) const {
    return block.first < plan_.shape.feats ? std::min(block.count, plan_.shape.feats - block.first) : 0;
  }
  const kernels::Panel& panel(const Block& block, Use use) const {
    return panels_[block.first / plan_.key_block][use];
  }
  void prepare();

  const Problem& problem_;
  const PassPlan& plan_;
  std::vector<std::array<kernels::Panel, 2>> panels_;  // By block and use.
  std::optional<Scratch> scratch_;
};

/// Raises `largest` to the largest squared norm among these rows, of which there are at most kMaxKeyBlock.
void raise_to_largest_square(const Operand& rows, double& largest);

}  // namespace resampler
