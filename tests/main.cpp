#include <gtest/gtest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  // A stray RC_PARAMS=reproduce=... would make failing properties pass, and RapidCheck's own seed is random.
  const char* chosen = std::getenv("RESAMPLER_RC_PARAMS");
  setenv("RC_PARAMS", chosen != nullptr ? chosen : "seed=7 max_success=200", 1);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
