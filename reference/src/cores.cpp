#include "cores.hpp"

#include <fmt/format.h>
#include <sched.h>

#include <atomic>
#include <charconv>
#include <fstream>

#include "resampler/error.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace {

namespace fs = std::filesystem;

constexpr const char* kVariable = "RESAMPLER_ORACLE_THREADS";
std::atomic<std::size_t> thread_limit = 0;

/// Version 2 has one file, which says "max" for no quota. Version 1 has two, and says -1.
std::optional<std::size_t> quota_in(const fs::path& group) {
  long long quota = 0;
  long long period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional<std::size_t>((quota + period - 1) / period) : std::nullopt;
}

}  // namespace

std::optional<std::size_t> cpu_quota(const fs::path& root) {
  std::optional<std::size_t> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && !("," + controllers + ",").contains(",cpu,")) continue;
    const fs::path mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    // A container may see its own group at the top, under none of the folders that the path names.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const auto quota = quota_in(mount / group)) tightest = std::min(*quota, tightest.value_or(*quota));
      if (group.empty()) break;
    }
  }
  return tightest;
}

void limit_threads(std::size_t threads) {
  thread_limit = threads;
  usable_cores();  // Refuses a bad variable now, whether or not some case is large enough to ask.
}

std::size_t usable_cores() {
  if (thread_limit > 0) return thread_limit;
  if (const char* set = std::getenv(kVariable); set != nullptr && *set != '\0') {
    const std::string_view text = set;
    std::size_t threads = 0;
    if (std::from_chars(text.begin(), text.end(), threads).ptr == text.end() && threads > 0) return threads;
    throw InputError(fmt::format("{}: '{}' is not a whole number of 1 or more", kVariable, text));
  }
  static const std::optional<std::size_t> quota = cpu_quota("/");
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  return std::min(static_cast<std::size_t>(cores), quota.value_or(SIZE_MAX));
}

}  // namespace resampler
