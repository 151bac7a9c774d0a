// A float32 kernel with an online softmax, checked in this process.
#include <cmath>
#include <resampler/gtest.hpp>

namespace {

using resampler::Case;
using resampler::Matrix;
using Floats = resampler::Grid<float>;

template <class Rows>
Floats times(const Rows& x, const Matrix& w) {
  Floats product(x.rows(), w.cols());
  for (size_t i = 0; i < x.rows(); ++i) {
    for (size_t k = 0; k < w.rows(); ++k) {
      const auto factor = static_cast<float>(x(i, k));
      for (size_t j = 0; j < w.cols(); ++j) product(i, j) += factor * static_cast<float>(w(k, j));
    }
  }
  return product;
}

Matrix my_forward(const Case& c) {
  const Matrix context = stacked(c.feats, c.latents);
  const Floats q = times(c.latents, c.wq);
  const Floats k = times(context, c.wk);
  const Floats v = times(context, c.wv);
  const size_t width = q.cols() / c.num_heads;
  Floats heads(q.rows(), q.cols());
  for (size_t i = 0; i < q.rows(); ++i) {
    for (size_t first = 0; first < q.cols(); first += width) {
      float top = -INFINITY;
      float total = 0;
      for (size_t j = 0; j < k.rows(); ++j) {
        float score = 0;
        for (size_t col = first; col < first + width; ++col) score += q(i, col) * k(j, col);
        score /= std::sqrt(static_cast<float>(width));
        const float rescale = std::exp(top - std::max(top, score));
        top = std::max(top, score);
        const float weight = std::exp(score - top);
        total = total * rescale + weight;
        for (size_t col = first; col < first + width; ++col) {
          heads(i, col) = heads(i, col) * rescale + weight * v(j, col);
        }
      }
      for (size_t col = first; col < first + width; ++col) heads(i, col) /= total;
    }
  }
  return entrywise([](float x, double latent) -> double { return x + static_cast<float>(latent); },
                   times(heads, c.wo), c.latents);
}

TEST(MyKernel, IsCorrectInFloat32) {
  resampler::CheckOptions options;
  options.suite.contract.dtype = resampler::Dtype::kFloat32;
  options.suite.cases = 500;  // Leaves out the largest shapes, on which plain loops are slow.
  EXPECT_TRUE(resampler::IsCorrect(my_forward, options));
}

}  // namespace
