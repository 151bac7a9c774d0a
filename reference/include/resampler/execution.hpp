#pragma once

#include <cfenv>
#include <cstddef>
#include <functional>
#include <string_view>

namespace resampler {

struct Progress {
  std::string_view stage;  ///< Empty when the work only offers a chance to stop.
  std::size_t done = 0;
  std::size_t total = 0;
};

/// While it lives, long work started on this thread calls `notify` on this thread. Throw from it to cancel.
class Observer {
 public:
  explicit Observer(std::function<void(const Progress&)> notify);
  ~Observer();
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;

 private:
  friend void checkpoint(const Progress& progress);
  std::function<void(const Progress&)> notify_;
  Observer* outer_;
};

/// Tells this thread's Observer, if any, how far the work is.
void checkpoint(const Progress& progress = {});

/// For the whole process. With 0, the limit is RESAMPLER_ORACLE_THREADS, or else the cores that CPU affinity
/// and the control group's quota allow.
void limit_threads(std::size_t threads);

/// How many threads `multiply_adds` double operations are worth, within that limit.
std::size_t threads_for(double multiply_adds);

/// Calls `task(index, worker)` for each index below `count`, with worker < threads. The caller is worker 0.
/// Threads last for one call, so a fork is safe. The first exception stops the rest and is rethrown.
void parallel_for(std::size_t count, std::size_t threads,
                  const std::function<void(std::size_t, std::size_t)>& task, std::string_view stage = {});

/// Rounds to nearest and keeps subnormals while it lives, whatever the caller had set. New threads inherit
/// it.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment();
  ~DefaultFloatEnvironment();
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

 private:
  std::fenv_t callers_{};
};

}  // namespace resampler
