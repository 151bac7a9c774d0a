#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "resampler/implementation.hpp"

namespace resampler {
namespace {

std::vector<pid_t> children() {
  std::vector<pid_t> found;
  siginfo_t any{};
  if (waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT) != 0) return found;  // There are none.
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    std::string stat;  // "pid (name) state parent ..."
    std::getline(std::ifstream(entry.path() / "stat"), stat, '\0');
    char state = 0;
    pid_t parent = 0;
    std::istringstream(stat.substr(stat.rfind(')') + 1)) >> state >> parent;
    if (parent == getpid()) found.push_back(std::stoi(stat));
  }
  return found;
}

}  // namespace

DescendantReaper::DescendantReaper() : inherited_(children()) { prctl(PR_SET_CHILD_SUBREAPER, 1); }

// Orphans become our children, so killing children until there are none gets them all.
DescendantReaper::~DescendantReaper() {
  for (bool killed = true; killed;) {
    killed = false;
    for (const pid_t child : children()) {
      if (std::ranges::contains(inherited_, child) || kill(child, SIGKILL) != 0) continue;
      waitpid(child, nullptr, 0);
      killed = true;
    }
  }
}

}  // namespace resampler
