#include "judge/norm_noise.hpp"

#include <numeric>

namespace resampler {
namespace {

/// Derived, in u^2: x - mean, the variance, its sum with eps, the root and two products may each be stored.
/// That is under 2 at the worst, and twice as much keeps the margin that a single rounding has.
constexpr double kStepRoundings = 4;
/// Derived likewise: the mean may be stored, or x and the mean may be multiplied by the gain apart.
constexpr double kMeanRoundings = 2;

Matrix error_or_zeros(const Noise& noise, MatrixView vector, size_t size) {
  Matrix error = noise.conversion_error(vector);
  return is_given(error) ? error : Matrix(1, size);
}

}  // namespace

NormNoise::NormNoise(const Noise& noise, MatrixView weight, MatrixView bias, const Spec& spec)
    : noise_(noise),
      weight_(weight),
      bias_(bias),
      weight_error_(error_or_zeros(noise, weight, weight.cols())),
      bias_error_(error_or_zeros(noise, bias, weight.cols())),
      centres_(spec.norm == Norm::kLayer),
      sum_error_(noise.sum_unit * (std::sqrt(real(weight.cols())) + kOneWayShare * real(weight.cols()))) {}

double NormNoise::shrinkage() const { return noise_.unit + sum_error_ / 2; }

// With z the normalised row, an error e in x moves z by gain (e - mean e - z mean(z e)), to first order.
void NormNoise::carry(std::span<const double> normalised, double mean, double gain,
                      std::span<double> sigma) const {
  const double size = real(sigma.size());
  const double mean_variance = std::transform_reduce(sigma.begin(), sigma.end(), sigma.begin(), 0.0) / size;
  // Errors as large as the row's deviation can also shrink that, which at most doubles the gain.
  const double slope = gain * (1 + std::min(1.0, noise_.sigmas * gain * std::sqrt(mean_variance)));
  const double of_mean = !centres_ ? 0
                                   : kMeanRoundings * square(noise_.unit * mean * gain) +
                                         square(sum_error_ * (std::abs(mean) * gain + 1 / std::sqrt(size))) +
                                         square(noise_.floor * gain);
  // The squares and eps may underflow. The mean's error adds its square to the variance.
  const double of_gain = kStepRoundings * square(noise_.unit) + square(sum_error_ / 2) +
                         square(noise_.floor * gain * gain) + square(of_mean);
  for (size_t c = 0; c < sigma.size(); ++c) {
    const double z = normalised[c];
    const double inherited =
        centres_ && size == 1
            ? 0
            : square(slope) * (square(sigma[c]) + mean_variance * ((centres_ ? 1 : 0) + z * z) / size);
    const double of_z =
        std::min(size, inherited + of_mean + of_gain * z * z);  // No entry is beyond sqrt(size).
    const double weight = weight_(0, c);
    const double result = z * weight + (is_given(bias_) ? bias_(0, c) : 0);
    sigma[c] = std::sqrt(square(weight) * (of_z + square(noise_.floor)) + square(z * weight_error_(0, c)) +
                         square(bias_error_(0, c)) + square(noise_.unit * result) + square(noise_.floor));
  }
}

}  // namespace resampler
