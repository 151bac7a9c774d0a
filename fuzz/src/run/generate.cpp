#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>

#include "cases/suite.hpp"
#include "judge/model.hpp"
#include "resampler/check.hpp"
#include "resampler/execution.hpp"
#include "run/probing.hpp"

namespace resampler {
namespace {

/// Makes the folder, and keeps other runs out of it.
class FolderLock {
 public:
  explicit FolderLock(const Path& folder) {
    std::error_code error;
    create_directories(folder, error);
    if (error)
      throw InputError(fmt::format("{}: cannot make the folder: {}", folder.string(), error.message()));
    descriptor_ = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
    if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
    close(descriptor_);
    throw InputError(folder.string() + ": another run is writing cases there; choose an empty folder");
  }
  ~FolderLock() { close(descriptor_); }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  int descriptor_;
};

}  // namespace

size_t generate(const Path& folder, CaseFormat format, const SuiteOptions& options) {
  Suite suite(options, is_fair_case);       // It refuses bad options.
  constexpr size_t kCasesForEachProbe = 4;  // Arbitrary.
  const std::vector<NamedCase> probes =
      probe_cases(options, options.cases.value_or(SIZE_MAX) / kCasesForEachProbe);
  if (options.cases)
    suite =
        Suite({options.contract, options.seed, *options.cases - probes.size(), options.limits}, is_fair_case);
  const size_t count = suite.size() + probes.size();
  const auto case_at = [&](size_t index) -> NamedCase {
    if (index >= suite.size()) {
      const NamedCase& probe = probes[index - suite.size()];
      return {fmt::format("{:04}-{}", index, probe.name), probe.arguments};
    }
    SuiteCase made = suite.at(index);
    return {std::move(made.name), std::move(made.arguments)};
  };
  const auto for_each_file = [&](auto use) {
    const auto make_file = [&](size_t index, size_t /*worker*/) {
      const auto [name, arguments] = case_at(index);
      const bool json = format == CaseFormat::kJson;
      use(folder / (name + (json ? ".json" : ".safetensors")),
          json ? format_case(arguments) : format_safetensors_case(arguments, options.contract.storage()));
    };
    constexpr double kCostOfANumber = 200;
    const size_t numbers = count * options.limits.smallest().numbers();
    parallel_for(count, std::min<size_t>(4, threads_for(kCostOfANumber * static_cast<double>(numbers))),
                 make_file, "cases");
  };

  // Files from another run would be overwritten, or judged along with these.
  const FolderLock lock(folder);
  const auto existing = list_files(folder, kCaseExtensions);
  std::atomic<size_t> same = 0;
  if (!existing.empty()) {
    for_each_file([&](const Path& file, const std::string& bytes) {
      same += std::filesystem::exists(file) && read_file(file) == bytes;
    });
  }
  if (same != existing.size()) {
    throw InputError(
        fmt::format("{}: holds files that are not from this run; choose an empty folder", folder.string()));
  }
  for_each_file(write_atomically);
  return count;
}

}  // namespace resampler
