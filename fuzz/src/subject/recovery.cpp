#include "subject/recovery.hpp"

#include <memory>
#include <optional>

namespace resampler {

Implementation recovering(const Implementation& implementation) {
  struct State {
    std::optional<Case> answered;  // The smallest.
    bool is_broken = false;
  };
  Implementation wrapped = implementation;
  wrapped.run = [implementation, state = std::make_shared<State>()](const Case& arguments) -> Reply {
    if (state->is_broken) return {Reply::kTimeout, {}, "was not called again, since its error persists"};
    Reply reply = implementation.run(arguments);
    std::optional<Case>& answered = state->answered;
    if (reply.kind == Reply::kOutput &&
        (!answered || arguments.shape().numbers() < answered->shape().numbers())) {
      answered = arguments;
    }
    if (reply.kind != Reply::kException) return reply;
    const bool persists = answered && implementation.run(*answered).kind == Reply::kException;
    if (persists) reply.fault += ", and after that also on a case that it had answered";
    reply.ends_process = persists || (!answered && implementation.restart);
    if (reply.ends_process && implementation.restart) implementation.restart();
    state->is_broken = persists && !implementation.restart;
    return reply;
  };
  return wrapped;
}

}  // namespace resampler
