#pragma once

#include <functional>

#include "cases/families.hpp"

namespace resampler {

/// How a head's scores run along the keys: height x along(key), plus noise. Where it can, a profile has its
/// top near 0, where a narrow type holds scores best and padding competes for the weight.
struct Profile {
  double height;
  std::function<double(size_t)> along;  ///< From -1 to 1.
  double noise = 1;                     ///< The deviation of the scores' random part.
  double lean = 0;                      ///< The values' mean is proportional to 1 + lean x along(key).
  bool has_needles = false;             ///< Then the keys that take the weight must differ in their values.
};

/// Columns of the inputs that `set_scores` needs: the gain, one profile and one left at random.
inline constexpr size_t kWidthForScores = 3;

/// Gives the profiles to the heads in turn, from the last head down, and gives the values a mean, which
/// counts the keys. A latent's scores are multiplied by gain(latent).
void set_scores(
    Draft& d, const std::vector<Profile>& profiles,
    const std::function<double(size_t)>& gain = [](size_t) { return 1.0; });

/// A few keys take the weight: both ends of the feats and of the latents, and some beside the edges of
/// tiles. The last key is the highest, so an online softmax must rescale.
Profile needles(Draft& d);
/// The maximum rises along the feats...
Profile ramp(const Draft& d, double height);
/// ...or jumps near their end.
Profile jump(const Draft& d, double height);
/// After the first few keys, the scores fall by more than the range of exp.
Profile falling(const Draft& d);
/// One heavy key, then a tail with other values, whose tiles a running sum in a 16-bit type would swallow.
Profile heavy_first(const Draft& d);
/// Every score is high, and a few keys with other values are twice as high. A cap on scores levels them.
Profile raised(const Draft& d);
/// Every score is about the same.
Profile level_at(double score);

}  // namespace resampler
