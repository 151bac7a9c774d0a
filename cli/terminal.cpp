#include "terminal.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "resampler/error.hpp"

namespace resampler::cli {
namespace {

using namespace std::chrono_literals;

volatile std::sig_atomic_t deferred_signal = 0;
bool bar_is_showing = false;

void erase_bar() {
  if (std::exchange(bar_is_showing, false)) std::fputs("\r\033[K", stderr);
}

}  // namespace

void print(std::string_view text) {
  erase_bar();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw InputError(fmt::format("cannot write to stdout: {}", std::strerror(errno)));
  }
}

TextStyle stdout_style() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return {};
  const char* no_colour = std::getenv("NO_COLOR");
  return {std::max<size_t>(size.ws_col, 60), no_colour == nullptr || *no_colour == '\0'};
}

void defer_signals() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { deferred_signal = signal; };
  for (const int signal : {SIGINT, SIGTERM, SIGQUIT, SIGHUP}) {
    struct sigaction before{};
    sigaction(signal, &action, &before);
    const bool under_nohup = signal == SIGHUP && before.sa_handler == SIG_IGN;
    if (under_nohup) sigaction(signal, &before, nullptr);
  }
}

void raise_deferred_signal() {
  if (deferred_signal == 0) return;
  std::signal(deferred_signal, SIG_DFL);
  std::raise(deferred_signal);
}

ProgressDisplay::ProgressDisplay()
    : on_terminal_(isatty(STDERR_FILENO) != 0),
      next_update_(std::chrono::steady_clock::now() + (on_terminal_ ? 300ms : 5s)),
      observer_([this](const Progress& progress) { update(progress); }) {}

ProgressDisplay::~ProgressDisplay() { erase_bar(); }

void ProgressDisplay::update(const Progress& progress) {
  if (deferred_signal != 0) throw Interrupted{};
  if (progress.stage.empty()) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_update_) return;
  next_update_ = now + (on_terminal_ ? 100ms : 5s);
  constexpr std::size_t kBarWidth = 30;
  const std::string status = fmt::format("{} {}/{}", progress.stage, progress.done, progress.total);
  if (on_terminal_) {
    fmt::print(stderr, "\r[{:<{}}] {}\033[K", std::string(kBarWidth * progress.done / progress.total, '#'),
               kBarWidth, status);
    bar_is_showing = true;
  } else {
    fmt::print(stderr, "{}\n", status);
  }
}

}  // namespace resampler::cli
