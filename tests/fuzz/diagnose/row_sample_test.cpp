#include "diagnose/row_sample.hpp"

#include <gtest/gtest.h>

#include "mistakes/catalogue.hpp"
#include "support.hpp"

namespace resampler {
namespace {

TEST(RowSample, ShowsWhatTheWholeModelGivesForEveryMistakeThatItTakes) {
  const Case plain = random_case({5, 150, 12, 3, 4});
  for (const Case& c : {plain, with_every_tensor(plain)}) {
    const Trial trial("", c, {Dtype::kFloat32});
    const RowSample sample(trial, trial.expected.values);
    const RowSample::Entries offset = sample.of(offset_of(c));
    size_t shown = 0;
    for (const Mistake& mistake : catalogue()) {
      for (const Variant& variant : mistake.variants) {
        Wiring wiring(c);
        const std::string text = variant(wiring, trial.contract);
        if (text.empty() || !RowSample::can_show(wiring)) continue;
        ++shown;
        const RowSample::Entries whole = sample.of(trial.model.predict(wiring, Detail::kValues).values);
        const RowSample::Entries sampled = sample.attention(wiring);
        for (const auto& [few, all, base] : std::views::zip(sampled, whole, offset))
          EXPECT_NEAR(few + base, all, 1e-11 * (1 + std::abs(all))) << text;
      }
    }
    EXPECT_GT(shown, 50U);
  }
}

}  // namespace
}  // namespace resampler
