#include <fmt/format.h>

#include <atomic>

#include "cases/suite.hpp"
#include "judge/model.hpp"
#include "resampler/check.hpp"
#include "resampler/execution.hpp"

namespace resampler {

size_t generate(const Path& folder, CaseFormat format, const SuiteOptions& options) {
  const Suite suite(options, is_fair_case);
  const auto for_each_file = [&](auto use) {
    const auto make_file = [&](size_t index, size_t /*worker*/) {
      const auto [name, family, arguments] = suite.at(index);
      const bool json = format == CaseFormat::kJson;
      use(folder / (name + (json ? ".json" : ".safetensors")),
          json ? format_case(arguments) : format_safetensors_case(arguments, options.contract.storage()));
    };
    constexpr double kCostOfANumber = 200;
    const size_t numbers = suite.size() * options.limits.smallest().numbers();
    parallel_for(suite.size(),
                 std::min<size_t>(4, threads_for(kCostOfANumber * static_cast<double>(numbers))), make_file,
                 "cases");
  };

  // Files from another run would be overwritten, or judged along with these.
  const auto existing =
      std::filesystem::exists(folder) ? list_files(folder, {".json", ".safetensors"}) : std::vector<Path>{};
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
  return suite.size();
}

}  // namespace resampler
