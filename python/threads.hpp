// Running without the GIL, and stopping for Ctrl-C and for the interpreter's exit.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "resampler/execution.hpp"

namespace resampler::python {

namespace nb = nanobind;

/// Lives as long as a call into the extension. Python kills a daemon thread that asks for the GIL during its
/// exit, which C++ frames do not survive. So such calls are ended first, with a silent SystemExit.
class Call {
 public:
  Call() {
    leave_if_exiting();
    ++running;
  }
  ~Call() { --running; }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// Needs the GIL.
  static void leave_if_exiting() {
    if (exiting_thread == std::thread::id() || exiting_thread == std::this_thread::get_id()) return;
    PyErr_SetNone(PyExc_SystemExit);
    throw nb::python_error();
  }

  /// For atexit. It does not wait long, since a call may be stuck in the user's function.
  static void end_all() {
    using namespace std::chrono_literals;
    exiting_thread = std::this_thread::get_id();
    const nb::gil_scoped_release no_gil;
    const auto deadline = std::chrono::steady_clock::now() + 3s;
    while (running > 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
  }

 private:
  static inline std::atomic<int> running = 0;
  static inline std::thread::id exiting_thread;  // Guarded by the GIL.
};

/// Runs `f`. If Python kills the thread meanwhile, it sleeps until the process ends, as in Python 3.14.
template <class F>
auto outliving_python(F f) {
  try {
    return f();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

/// Runs `work` without the GIL, taking it now and then to let Ctrl-C raise KeyboardInterrupt.
template <class F>
auto interruptibly(F work) {
  using namespace std::chrono_literals;
  auto next_look = std::chrono::steady_clock::now() + 50ms;
  const Observer look_for_signals([&next_look](const Progress&) {
    if (std::chrono::steady_clock::now() < next_look) return;
    const nb::gil_scoped_acquire gil;
    Call::leave_if_exiting();
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    next_look = std::chrono::steady_clock::now() + 50ms;
  });
  const nb::gil_scoped_release no_gil;
  return work();
}

}  // namespace resampler::python
