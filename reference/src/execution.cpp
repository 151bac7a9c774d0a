#include "resampler/execution.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "cores.hpp"

namespace resampler {
namespace {

thread_local Observer* current_observer = nullptr;
thread_local bool inside_parallel_for = false;

struct Stopped {};

}  // namespace

Observer::Observer(std::function<void(const Progress&)> notify)
    : notify_(std::move(notify)), outer_(std::exchange(current_observer, this)) {}

Observer::~Observer() { current_observer = outer_; }

void checkpoint(const Progress& progress) {
  if (current_observer != nullptr) current_observer->notify_(progress);
}

std::size_t threads_for(double multiply_adds) {
  constexpr double kWorkPerThread = 2e6;  // About twice what starting a thread costs.
  if (multiply_adds < 2 * kWorkPerThread || inside_parallel_for) return 1;
  return static_cast<std::size_t>(
      std::min(static_cast<double>(usable_cores()), multiply_adds / kWorkPerThread));
}

void parallel_for(std::size_t count, std::size_t threads,
                  const std::function<void(std::size_t, std::size_t)>& task, std::string_view stage) {
  if (threads <= 1 || count <= 1) {
    for (std::size_t index = 0; index < count; ++index) {
      checkpoint({stage, index, count});
      task(index, 0);
    }
    return;
  }
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr first_error;
  const auto work = [&](std::size_t worker) {
    const bool was_inside = std::exchange(inside_parallel_for, true);
    try {
      for (std::size_t index = next++; index < count && !failed; index = next++) {
        checkpoint({stage, index, count});
        task(index, worker);
      }
    } catch (...) {
      if (!failed.exchange(true)) first_error = std::current_exception();
    }
    inside_parallel_for = was_inside;
  };
  const auto help = [&](std::size_t worker) {
    const Observer stop_with_the_others([&](const Progress&) {
      if (failed) throw Stopped{};
    });
    work(worker);
  };
  std::vector<std::jthread> helpers;
  for (std::size_t worker = 1; worker < std::min(threads, count); ++worker) {
    try {
      helpers.emplace_back(help, worker);
    } catch (const std::system_error&) {
      break;  // A container may limit threads. Those that did start take all the tasks.
    }
  }
  work(0);
  helpers.clear();
  if (first_error) std::rethrow_exception(first_error);
}

DefaultFloatEnvironment::DefaultFloatEnvironment() {
  std::fegetenv(&callers_);
  std::fesetenv(FE_DFL_ENV);
}

DefaultFloatEnvironment::~DefaultFloatEnvironment() { std::fesetenv(&callers_); }

}  // namespace resampler
