#pragma once

#include <chrono>
#include <string_view>

#include "resampler/execution.hpp"
#include "resampler/report.hpp"

namespace resampler::cli {

/// Writes to stdout. Throws InputError if that fails, as on a full disk.
void print(std::string_view text);

/// Wrapped and coloured only on a terminal.
TextStyle stdout_style();

/// Thrown from the work's checkpoints after a signal that `defer_signals` caught.
struct Interrupted {};

/// Lets SIGINT, SIGTERM and the like unwind the stack, so that child processes are killed.
void defer_signals();
/// Ends the process by the deferred signal, if one came.
void raise_deferred_signal();

/// Shows long work on stderr: a bar on a terminal, and a line now and then elsewhere.
class ProgressDisplay {
 public:
  ProgressDisplay();
  ~ProgressDisplay();
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;

 private:
  void update(const Progress& progress);

  bool on_terminal_;
  std::chrono::steady_clock::time_point next_update_;
  Observer observer_;
};

}  // namespace resampler::cli
