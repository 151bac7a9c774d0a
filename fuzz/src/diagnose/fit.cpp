// Mistakes with a number in them, which is solved for.
#include <fmt/format.h>

#include <algorithm>
#include <boost/math/tools/minima.hpp>

#include <numeric>

#include "diagnose/diagnose.hpp"
#include "diagnose/reproduce.hpp"

namespace resampler {
namespace {

Wiring with_scale(const Shape& shape, double scale) {
  Wiring wiring(shape);
  wiring.scale = scale;
  return wiring;
}

/// The scale that best explains one output: a coarse search, Brent's method, then Gauss-Newton to the last
/// digits.
double best_scale(const Trial& trial) {
  const auto residuals = [&](double scale) {
    const double rounding = trial.contract.is_rounded() ? 5e-5 : 0;
    return entrywise(
        [&](double value, double got, double allowance) { return (value - got) / (allowance + rounding); },
        trial.model.predict(with_scale(trial.shape, scale), Model::kValues).values, trial.reply.output,
        trial.expected.allowance);
  };
  const auto dot = [](const Matrix& a, const Matrix& b) {
    return std::inner_product(a.cells().begin(), a.cells().end(), b.cells().begin(), 0.0);
  };
  const double right = Wiring(trial.shape).scale;
  const auto loss = [&](double octaves) {
    const Matrix r = residuals(right * std::exp2(octaves));
    return dot(r, r);
  };
  const std::vector<double> grid{0, -1, 1, -2, 2, -3, 3, -4, 4, -6, 6};
  std::vector<double> losses;
  std::ranges::transform(grid, std::back_inserter(losses), loss);
  const double near = grid[static_cast<size_t>(std::ranges::min_element(losses) - losses.begin())];
  constexpr int kBits = 12;
  double scale =
      right * std::exp2(boost::math::tools::brent_find_minima(loss, near - 1.5, near + 1.5, kBits).first);
  for (int step = 0; step < 3; ++step) {
    const Matrix here = residuals(scale);
    const Matrix slope =
        entrywise([](double a, double b) { return (a - b) / 1e-6; }, residuals(scale * (1 + 1e-6)), here);
    const double change = dot(slope, here) / dot(slope, slope);
    if (std::abs(change) < 0.01) scale *= 1 - change;
  }
  return scale;
}

}  // namespace

bool fit_scale(const Trials& wrong_values, Dtype dtype, Diagnosis& diagnosis) {
  const Trial* clearest = nullptr;
  double clearest_scale = 0;
  for (const auto& trial : wrong_values) {
    const double scale = best_scale(*trial);
    const auto found = fit(*trial, with_scale(trial->shape, scale), dtype, 1.5);
    if (!found) return false;
    if (!found->telling || (clearest != nullptr && trial->judgement.wrong <= clearest->judgement.wrong)) {
      continue;
    }
    clearest = trial.get();
    clearest_scale = scale;
  }
  if (clearest == nullptr || clearest->judgement.wrong < 8) return false;
  diagnosis.add(
      "scale",
      fmt::format("at head width {} the scores are divided by {:.6g}; it needs sqrt(d_h) = {:.6g}",
                  clearest->shape.head_width, 1 / clearest_scale, 1 / Wiring(clearest->shape).scale));
  return true;
}

bool fit_precision(const Trials& wrong_values, Diagnosis& diagnosis) {
  const Contract& promised = wrong_values[0]->contract;
  for (const DtypeTraits& type : kDtypes) {
    if (type.dtype <= promised.arithmetic()) continue;
    bool rounded = promised.is_rounded();
    double most_used = 0;
    size_t judged = 0;
    for (const auto& trial : wrong_values) {
      const Contract narrower{type.dtype, promised.is_rounded()};
      const Prediction correct =
          Model(trial->arguments, type.dtype).predict(Wiring(trial->shape), Model::kValuesAndAllowance);
      if (!is_fair(narrower, correct)) continue;
      const Expectation expected{trial->expected.values, correct.allowance};
      most_used = std::max(most_used, judge(expected, trial->reply.output, narrower).most_used);
      rounded = rounded && judge(expected, trial->reply.output, {type.dtype}).passed();
      ++judged;
    }
    if (judged == 0 || most_used > 1) continue;
    const bool four_decimals = promised.is_rounded() && !rounded;
    const std::string text =
        fmt::format("the outputs are right only to {0}'s precision; if that is intended, pass --dtype {0}{1}",
                    type.name, four_decimals ? " --rounded" : "");
    // Any slip that is small enough fits a 16-bit type, and errors far below a type's noise are not its
    // noise.
    if (type.dtype == Dtype::kFloat32 && most_used > 0.01) {
      diagnosis.add("narrow-precision", text);
    } else {
      diagnosis.notes.push_back("The errors are small: " + text + ".");
    }
    return true;
  }
  return false;
}

}  // namespace resampler
