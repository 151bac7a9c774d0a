#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

namespace resampler {

/// A child in its own process group that answers each request with one line. Memory stays bounded whatever it
/// does.
class Process {
 public:
  struct Answer {
    enum Kind { kLine, kExited, kTimeout, kTooLong, kExtraOutput } kind;
    std::string text;  ///< The line, how it exited, or the start of what it wrote.
  };

  /// Throws InputError if the program cannot be started.
  explicit Process(const std::vector<std::string>& command);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  /// After any answer but a line, the process is of no more use.
  Answer exchange(std::string_view request, size_t longest_line, double timeout);

  /// It will be killed without a moment to finish.
  void give_up() { in_order_ = false; }

  /// The last few kilobytes of stderr since the request.
  const std::string& errors() const { return errors_; }

 private:
  class Descriptor {
   public:
    Descriptor() = default;
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor() { reset(); }
    void reset(int number = -1);
    int get() const { return number_; }

   private:
    int number_ = -1;
  };

  struct Pipe {
    Pipe();
    Descriptor reader, writer;
  };

  /// Moves what is ready in each direction. False if nothing was.
  bool pump(std::string_view& unsent, int wait_ms);
  /// How it ended, or nothing while it runs.
  std::string exit_status() const;

  // The reader of `input_` stays open here too, so writing never raises SIGPIPE.
  Pipe input_, output_, error_;
  pid_t pid_ = -1;
  bool in_order_ = true;
  std::string received_;
  std::string errors_;
};

}  // namespace resampler
