#include "run/sending.hpp"

#include <fmt/format.h>

#include <atomic>
#include <chrono>
#include <future>
#include <map>

#include "cases/demand.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kOnAThreadIfOneStarts = std::launch::async | std::launch::deferred;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Tells slow code from code that hangs. It goes by the best speed seen, so that start-up and compiling do
/// not count.
class Pace {
 public:
  explicit Pace(double patience) : patience_(patience) {}

  void record(const Shape& shape, double seconds) {
    best_speed_ = std::max(best_speed_, work(shape) / seconds);
    longest_ = std::max(longest_, seconds);
  }

  bool would_take_too_long(const Shape& shape) const {
    // Short calls are mostly overhead, and say little about long ones.
    return longest_ > patience_ * kTellingShare && work(shape) > best_speed_ * patience_;
  }

  bool explains_a_timeout(const Shape& shape) const {
    constexpr double kLeastSpeed = 1e7;  // Arbitrary: a third of pure Python's multiply-adds in a second.
    constexpr double kLeastWork = 3e7;   // Arbitrary: a second of pure Python. Less is never too much to ask.
    return work(shape) > std::max(kLeastWork, patience_ * std::max(kLeastSpeed, best_speed_ * kTellingShare));
  }

 private:
  static constexpr double kTellingShare = 1.0 / 4;  // Arbitrary.

  double patience_;
  double best_speed_ = 0;
  double longest_ = 0;
};

/// Arbitrary. A run goes on after wrong outputs until their spread can tell the cause, but not after a hang
/// or a few crashes.
class Failures {
 public:
  void add(const Trial& trial) {
    count_ += trial.failed() ? 1 : 0;
    const bool is_crash = trial.symptom() == Trial::kCrash || trial.reply.ends_process;
    crashes_ += trial.symptom() == Trial::kTimeout ? kMostCrashes : is_crash ? 1 : 0;
    work_since_first_ += count_ > 0 ? work(trial.shape) : 0;
  }

  bool are_enough(size_t cases) const {
    return crashes_ >= kMostCrashes || (count_ >= kEnough && cases >= kEnoughCases) ||
           (count_ >= kEnoughIfDear && work_since_first_ > kDearWork);
  }

 private:
  static constexpr size_t kMostCrashes = 4;
  static constexpr size_t kEnough = 50;
  static constexpr size_t kEnoughCases = 200;
  static constexpr size_t kEnoughIfDear = 6;
  static constexpr double kDearWork = 1e9;

  size_t count_ = 0;
  size_t crashes_ = 0;
  double work_since_first_ = 0;
};

/// Makes the suite's trials. While the code runs on a large case, the next few are made on other threads.
class TrialMaker {
 public:
  struct Made {
    std::string_view family;
    std::shared_ptr<Trial> trial;
  };

  TrialMaker(const Suite& suite, const Contract& contract) : suite_(suite), contract_(contract) {}
  TrialMaker(const TrialMaker&) = delete;
  TrialMaker& operator=(const TrialMaker&) = delete;
  ~TrialMaker() { stopping_ = true; }

  Made take(size_t index) {
    using namespace std::chrono_literals;
    ahead_.erase(ahead_.begin(), ahead_.lower_bound(index));
    const auto begun = ahead_.find(index);
    while (begun != ahead_.end() && begun->second.wait_for(50ms) == std::future_status::timeout) checkpoint();
    Made made = begun != ahead_.end() ? begun->second.get() : make(index);
    begin_after(index);
    return made;
  }

 private:
  void begin_after(size_t index) {
    // Arbitrary. Some shapes keep the code longer and others the judge, so a few in hand keep both busy.
    constexpr size_t kMostAhead = 4;
    constexpr size_t kMostNumbers = 25'000'000;
    size_t numbers = 0;
    for (size_t next = index + 1; next < suite_.size() && next <= index + kMostAhead; ++next) {
      const Shape shape = suite_.shape_at(next);
      numbers += shape.numbers();
      if (threads_for(work(shape)) == 1 || numbers > kMostNumbers) return;
      if (ahead_.contains(next)) continue;
      ahead_[next] = std::async(kOnAThreadIfOneStarts, [this, next] {
        const Observer stop([this](const Progress&) {
          if (stopping_) throw std::runtime_error("no longer needed");
        });
        return make(next);
      });
    }
  }

  Made make(size_t index) const {
    auto [name, family, arguments] = suite_.at(index);
    return {family, std::make_shared<Trial>(name, std::move(arguments), contract_)};
  }

  const Suite& suite_;
  const Contract& contract_;
  std::atomic<bool> stopping_ = false;
  std::map<size_t, std::future<Made>> ahead_;  // Last, since its destructor waits for the threads.
};

/// Adds trials to a tally. Faults are planted in a large one on another thread, while the code runs on the
/// next.
class Tallying {
 public:
  explicit Tallying(Tally& tally) : tally_(tally) {}

  /// With every trial so far.
  Tally& finished() {
    if (adding_.valid()) adding_.get();
    return tally_;
  }

  void add(const std::shared_ptr<const Trial>& trial, std::string_view family) {
    Tally& tally = finished();
    if (threads_for(work(trial->shape)) == 1) return tally.add(trial, family);
    adding_ = std::async(kOnAThreadIfOneStarts, [&tally, trial, family] { tally.add(trial, family); });
  }

 private:
  Tally& tally_;
  std::future<void> adding_;
};

}  // namespace

std::shared_ptr<Trial> send(const Implementation& implementation, std::shared_ptr<Trial> trial) {
  trial->receive(implementation.run(trial->arguments));
  return trial;
}

void send_suite(const Implementation& implementation, const Suite& suite, Patience patience, Tally& tally) {
  Pace pace(patience.seconds);
  Failures failures;
  TrialMaker maker(suite, tally.contract());
  Tallying tallying(tally);
  for (size_t index = 0; index < suite.size() && !failures.are_enough(index); ++index) {
    checkpoint({"cases", index, suite.size()});
    if (!(patience.spares_essential && suite.is_essential(index)) &&
        pace.would_take_too_long(suite.shape_at(index))) {
      tallying.finished().skip_for_time();
      continue;
    }
    const auto [family, trial] = maker.take(index);
    if (!trial->expected.is_fair) {  // Unusual limits can push a generated case out of the type's range.
      tallying.finished().skip(1);
      continue;
    }
    const auto start = Clock::now();
    Reply reply = implementation.run(trial->arguments);
    if (reply.kind == Reply::kTimeout && pace.explains_a_timeout(trial->shape))
      return tallying.finished().run_out_of_time(*trial);
    if (reply.kind == Reply::kOutput) pace.record(trial->shape, seconds_since(start));
    trial->receive(std::move(reply));
    tallying.add(trial, family);
    failures.add(*trial);
    if (trial->reply.ends_process && !implementation.restart) break;
  }
  tallying.finished();
}

bool send_repeats(const Implementation& implementation, const Suite& suite, Patience patience, Tally& tally) {
  size_t index = suite.size();
  for (const auto& [recipe, times] : suite.repeats()) {
    const auto trial = std::make_shared<Trial>(fmt::format("{:04}-repeated", index++),
                                               recipe.make(tally.contract().arithmetic()), tally.contract());
    const auto start = Clock::now();
    for (size_t turn = 0; turn < times && trial->expected.is_fair && seconds_since(start) < patience.seconds;
         ++turn) {
      checkpoint({"repeats", turn, times});
      Reply reply = implementation.run(trial->arguments);
      tally.count_repeat();
      if (turn > 0 && reply.kind == Reply::kOutput && reply.output == trial->reply.output) continue;
      trial->receive(std::move(reply));
      if (!trial->failed()) continue;
      tally.add(trial, recipe.family->name);
      return turn > 0;
    }
  }
  return false;
}

}  // namespace resampler
