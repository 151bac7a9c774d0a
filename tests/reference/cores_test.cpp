#include "reference/src/cores.hpp"

#include <gtest/gtest.h>

#include "resampler/execution.hpp"
#include "resampler/files.hpp"

namespace resampler {
namespace {

std::optional<size_t> quota_with(const std::vector<std::pair<Path, std::string>>& files) {
  const Path root = Path(testing::TempDir()) / ("cores-" + std::to_string(getpid()));
  for (const auto& [name, text] : files) write_atomically(root / name, text);
  const auto quota = cpu_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(Cores, TheTightestQuotaOnTheWayUpCounts) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/a/b\n"},
                        {"sys/fs/cgroup/a/b/cpu.max", "800000 100000\n"},
                        {"sys/fs/cgroup/a/cpu.max", "250000 100000\n"},
                        {"sys/fs/cgroup/cpu.max", "max 100000\n"}}),
            3U);
}

TEST(Cores, AContainerUnderVersion1SeesItsGroupAtTheTop) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            1U);
}

TEST(Cores, NoQuotaIsNoLimit) {
  EXPECT_EQ(quota_with({}), std::nullopt);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}),
            std::nullopt);
}

TEST(Cores, ALimitReplacesThem) {
  limit_threads(7);
  EXPECT_EQ(threads_for(1e12), 7U);
  limit_threads(0);
}

}  // namespace
}  // namespace resampler
