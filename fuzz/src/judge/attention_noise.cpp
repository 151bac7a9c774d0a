#include "judge/attention_noise.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "resampler/wide_vectors.hpp"

namespace resampler {
namespace {

/// How far each weight of one row can move: p e for a score error e, and up to 1 where errors are so large
/// that a key with no weight could win.
std::vector<double> weight_noise(const Noise& noise, const HeadView& head, size_t row) {
  const auto scores = head.scores.value.row(row);
  const auto top = static_cast<size_t>(std::ranges::max_element(scores) - scores.begin());
  const auto error_at = [=, sigmas = head.scores.sigma.row(row), unit = noise.unit,
                         top_score = scores[top]](size_t key) {
    const double sigma = sigmas[key];
    const double shifted = scores[key] - top_score;
    return std::sqrt(sigma * sigma + unit * unit * (1 + shifted * shifted));
  };
  const double top_error = error_at(top);
  std::vector<double> errors(scores.size());
  std::vector<double> moves(scores.size());
  const auto weights = head.weights.row(row);
  for (size_t key = 0; key < scores.size(); ++key) {
    const double error = errors[key] = error_at(key);
    const double swing = 2 * (error + top_error);
    moves[key] = std::abs(weights[key]) * error * (1 + swing / 2 + swing * swing / 4);
  }
  for (size_t key = 0; key < scores.size(); ++key) {  // Apart, so that the usual case above is vectorised.
    const double swing = 2 * (errors[key] + top_error);
    if (swing < 1) continue;
    const double weight = std::abs(weights[key]);
    const double log_weight = head.is_softmax && weight == 0 ? scores[key] - scores[top] : std::log(weight);
    moves[key] = std::min(1.0, exp_or_zero(log_weight + swing) * errors[key] / swing);
  }
  return moves;
}

/// The relative error of the normaliser, which moves a whole row of the output.
double total_noise(const Noise& noise, const HeadView& head, size_t row) {
  const double top = std::ranges::max(head.scores.value.row(row));
  const double log_total = head.is_softmax ? -std::log(std::ranges::max(head.weights.row(row))) : 0;
  // A large first term can swallow all the small ones after it, so this sum gets its worst case.
  const double swallowed = static_cast<double>(head.values.rows()) * noise.sum_unit / 4;
  // Weights may be taken as exp(log p), or as exp(score - logsumexp) in the accumulator's type.
  const double through_logs =
      (noise.unit * log_total + std::min(noise.sum_unit * std::abs(top), 2 * log_total)) / 2;
  return swallowed + through_logs;
}

/// Keys that are added to a row's sums in one sweep, which spares most of the sums' loads and stores.
struct SomeKeys {
  static constexpr size_t kMost = 4;
  std::array<const double*, kMost> values;
  std::array<double, kMost> moves;
};

// Score errors share the query's error, so they are summed plainly.
void add_moves(SomeKeys keys, std::span<const double> mean, double* __restrict sigma,
               double* __restrict sample) {
  const size_t last = mean.size() - 1;
  std::array<double, SomeKeys::kMost> signed_moves{};
  for (size_t i = 0; i < SomeKeys::kMost; ++i)
    signed_moves[i] = std::copysign(keys.moves[i], keys.values[i][last] - mean[last]);
  for (size_t col = 0; col < mean.size(); ++col) {
    for (size_t i = 0; i < SomeKeys::kMost; ++i) {
      const double offset = keys.values[i][col] - mean[col];
      sigma[col] += keys.moves[i] * std::abs(offset);
      sample[col] += signed_moves[i] * offset;
    }
  }
}

SoftmaxNoise moves_of_the_mean(const Noise& noise, const HeadView& head, const Matrix& output) {
  const size_t width = output.cols();
  std::vector<double> least(width, HUGE_VAL);
  std::vector<double> most(width, -HUGE_VAL);
  for (size_t key = 0; key < head.values.rows(); ++key) {
    const auto value = head.values.row(key);
    for (size_t col = 0; col < width; ++col) {
      least[col] = std::min(least[col], value[col]);
      most[col] = std::max(most[col], value[col]);
    }
  }
  SoftmaxNoise result{Matrix(output.rows(), width), Matrix(output.rows(), width)};
  for (size_t row = 0; row < output.rows(); ++row) {
    const std::vector<double> moves = weight_noise(noise, head, row);
    const auto mean = output.row(row);
    const auto sigma = result.sigma.row(row);
    const auto sample = result.sample.row(row);
    double all_moves = 0;
    for (size_t key = 0; key < moves.size();) {
      SomeKeys some{};
      some.values.fill(mean.data());  // Those that stay so add nothing.
      for (size_t count = 0; count < SomeKeys::kMost && key < moves.size(); ++key) {
        if (moves[key] == 0) continue;
        some.values[count] = head.values.row(key).data();
        all_moves += some.moves[count++] = moves[key];
      }
      add_moves(some, mean, sigma.data(), sample.data());
    }
    const double common = total_noise(noise, head, row) + (head.is_softmax ? 0 : all_moves);
    for (size_t col = 0; col < width; ++col) {
      // A mean cannot leave the values' range.
      const double farthest = std::max(most[col] - mean[col], mean[col] - least[col]);
      const double kept = sigma[col] > farthest ? farthest / sigma[col] : 1;
      sample[col] *= kept;
      sigma[col] = kept * sigma[col] + common * std::abs(mean[col]);
    }
  }
  return result;
}

}  // namespace

SoftmaxNoise softmax_noise(const Noise& noise, const HeadView& head, const Matrix& output) {
  return with_wide_vectors([&] { return moves_of_the_mean(noise, head, output); });
}

}  // namespace resampler
