#include "subject/process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <system_error>
#include <utility>

#include "resampler/error.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kKeptErrorBytes = 4096;
constexpr const char* kBlank = " \t\r\n";

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

void Process::Descriptor::reset(int number) {
  if (number_ >= 0) close(number_);
  number_ = number;
}

Process::Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  // Clear of 0, 1 and 2, which are free if our caller closed them.
  reader.reset(fcntl(ends[0], F_DUPFD_CLOEXEC, 3));
  writer.reset(fcntl(ends[1], F_DUPFD_CLOEXEC, 3));
  for (const int end : ends) close(end);
}

Process::Process(const std::vector<std::string>& command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  Pipe failure;
  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid_ == 0) {
    setpgid(0, 0);
    signal(SIGCHLD, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(input_.reader.get(), STDIN_FILENO);
    dup2(output_.writer.get(), STDOUT_FILENO);
    dup2(error_.writer.get(), STDERR_FILENO);
    execvp(words[0], words.data());
    const int cause = errno;
    _exit(write(failure.writer.get(), &cause, sizeof cause) < 0 ? 126 : 127);
  }
  for (Pipe* pipe : {&failure, &output_, &error_}) pipe->writer.reset();
  if (int cause = 0; read(failure.reader.get(), &cause, sizeof cause) > 0) {
    waitpid(pid_, nullptr, 0);
    throw InputError(fmt::format("cannot run '{}': {}", command[0], std::strerror(cause)));
  }
  fcntl(input_.writer.get(), F_SETFL, O_NONBLOCK);
  fcntl(input_.writer.get(), F_SETPIPE_SZ,
        1 << 20);  // Fewer wake-ups for a large case; a refusal is harmless.
}

Process::~Process() {
  // A well-behaved program gets a moment to finish its own files, such as coverage data.
  input_.writer.reset();
  std::string_view nothing;
  for (const auto start = Clock::now(); in_order_ && exit_status().empty() && seconds_since(start) < 1;) {
    pump(nothing, 1);
    received_.clear();
  }
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool Process::pump(std::string_view& unsent, int wait_ms) {
  std::array<pollfd, 3> watched{{{unsent.empty() ? -1 : input_.writer.get(), POLLOUT, 0},
                                 {output_.reader.get(), POLLIN, 0},
                                 {error_.reader.get(), POLLIN, 0}}};
  if (poll(watched.data(), watched.size(), wait_ms) <= 0) return false;
  if (watched[0].revents != 0) {
    unsent.remove_prefix(
        static_cast<size_t>(std::max<ssize_t>(0, write(watched[0].fd, unsent.data(), unsent.size()))));
  }
  const auto drain = [](const pollfd& state, Descriptor& from, std::string& into) {
    if (state.revents == 0) return;
    std::array<char, 1 << 16> chunk;
    const ssize_t count = read(from.get(), chunk.data(), chunk.size());
    if (count > 0) into.append(chunk.data(), static_cast<size_t>(count));
    if (count == 0) from.reset();
  };
  drain(watched[1], output_.reader, received_);
  drain(watched[2], error_.reader, errors_);
  if (errors_.size() > kKeptErrorBytes) errors_.erase(0, errors_.size() - kKeptErrorBytes);
  return true;
}

std::string Process::exit_status() const {
  siginfo_t info{};
  // WNOWAIT keeps the group's number ours until the destructor has killed it.
  if (waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOHANG | WNOWAIT) != 0 && errno == ECHILD) {
    return "ended";  // Our process ignores SIGCHLD, so the status is gone.
  }
  if (info.si_pid == 0) return {};
  if (info.si_code == CLD_EXITED) return fmt::format("exited with status {}", info.si_status);
  return fmt::format("was killed by signal {} ({})", info.si_status, strsignal(info.si_status));
}

Process::Answer Process::exchange(std::string_view request, size_t longest_line, double timeout) {
  const auto start = Clock::now();
  in_order_ = false;
  errors_.clear();
  for (size_t searched = 0;;) {
    checkpoint();
    const std::string status = exit_status();  // Before the pump, which then finds its last words.
    const bool moved = pump(request, !status.empty() ? 0 : output_.reader.get() < 0 ? 1 : 50);
    if (searched == 0) received_.erase(0, received_.find_first_not_of(kBlank));
    const size_t end = received_.find('\n', std::exchange(searched, received_.size()));
    if (end != std::string::npos) {
      if (!request.empty() || received_.find_first_not_of(kBlank, end) != std::string::npos) {
        return {Answer::kExtraOutput, received_};
      }
      in_order_ = true;
      return {Answer::kLine, std::exchange(received_, {})};
    }
    if (received_.size() > longest_line) return {Answer::kTooLong, received_};
    if (!status.empty() && !moved) return {Answer::kExited, status};
    if (seconds_since(start) > timeout) return {Answer::kTimeout, received_};
  }
}

}  // namespace resampler
