// The code under test, as a function from a case to a reply. fuzz/src/subject/ gets that reply from another
// process, whatever the process does.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "resampler/files.hpp"
#include "resampler/problem.hpp"

namespace resampler {

/// What an implementation did with one case.
struct Reply {
  enum Kind { kOutput, kNoOutput, kException, kCrash, kTimeout } kind = kOutput;
  Matrix output = {};                  ///< A batch's items one under the other.
  std::string fault = {};              ///< Unless kOutput: what happened, to follow "it".
  std::string detail = {};             ///< A traceback, or the end of stderr.
  std::string changed_arguments = {};  ///< Their names, if it changed any.
  bool ends_process = false;           ///< After this exception, the process is of no more use.
};

/// The reply for an output to a case of this shape. It is a fault unless it has the case's leading axis, or
/// none if the case has none; with `is_lenient`, one item may come either way.
Reply reply_with(Stack output, const Shape& shape, bool is_lenient = false);

/// To follow "it".
std::string wrong_shape(MatrixView output, size_t items, const Shape& shape);

/// The code under test.
struct Implementation {
  std::string name;
  std::function<Reply(const Case&)> run;
  /// Forgets earlier calls. Empty if that is impossible, as in this process.
  std::function<void()> restart = {};
  /// What follows the options of `check` on a command line that runs it; empty if none does.
  std::vector<std::string> command_words = {};
};

// These two start a process at the first case and after each fault, and kill its group when done.
// `timeout` is in seconds for each case. They throw InputError if the program or the file cannot be opened.

/// A program that speaks the line protocol.
Implementation command_implementation(const std::vector<std::string>& command, double timeout);

/// A Python file that defines resampler_forward.
Implementation python_implementation(const Path& file, const std::string& interpreter, double timeout);

/// When it goes, it kills every descendant that this process has gained, also those that left their group.
class DescendantReaper {
 public:
  DescendantReaper();
  ~DescendantReaper();
  DescendantReaper(const DescendantReaper&) = delete;
  DescendantReaper& operator=(const DescendantReaper&) = delete;

 private:
  std::vector<int> inherited_;  // Such as the reader of a shell's >(tee log).
};

}  // namespace resampler
