#include "resampler/execution.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <vector>

namespace resampler {
namespace {

TEST(ParallelFor, RunsEachTaskOnce) {
  std::vector<int> runs(1000);
  parallel_for(runs.size(), 4, [&](std::size_t index, std::size_t) { ++runs[index]; });
  EXPECT_EQ(runs, std::vector<int>(1000, 1));
}

TEST(ParallelFor, AnObserverThatThrowsStopsEveryWorker) {
  std::atomic<int> started = 0;
  const Observer cancel([&](const Progress&) {
    if (started > 1) throw std::runtime_error("stop");
  });
  const auto endless = [&](std::size_t, std::size_t) {
    for (++started;;) checkpoint();
  };
  EXPECT_THROW(parallel_for(8, 3, endless), std::runtime_error);
}

TEST(ThreadsFor, TinyWorkStartsNoThread) { EXPECT_EQ(threads_for(1e5), 1U); }

}  // namespace
}  // namespace resampler
