#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace resampler {

/// The tightest CPU quota of this process's control group and of those above it, in cores and rounded up.
/// `root` stands for "/".
std::optional<std::size_t> cpu_quota(const std::filesystem::path& root);

/// The limit that the user set, or else the cores that CPU affinity and the quota allow. Throws InputError.
std::size_t usable_cores();

}  // namespace resampler
