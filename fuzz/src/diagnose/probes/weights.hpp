#pragma once

#include "diagnose/probes/prober.hpp"

namespace resampler {

/// The attention weights of one probe, read back for runs of keys.
class WeightsReading {
 public:
  /// `make(cuts)` is the probe for some runs. Reads them all once, and then more finely where the weights
  /// change from right to wrong.
  WeightsReading(Prober& prober, std::string_view name,
                 const std::function<Case(std::span<const size_t>)>& make);

  bool is_whole() const { return is_whole_; }
  /// The call that was furthest from right, if one was wrong.
  const Answered& failed() const { return failed_; }
  /// Rows are (item, head, latent), and column i is the keys from cuts()[i] up to cuts()[i + 1].
  Reading table() const;
  std::vector<size_t> cuts() const;
  AttentionWeights for_the_report(std::string setting) const;

 private:
  struct Run {
    size_t first, end;
    std::vector<double> truth, got, slack;
  };

  /// Nothing if a call went unanswered, or has no output.
  std::vector<Run> read(std::span<const size_t> cuts);
  /// The runs after which the worst row's weights change in how wrong they are, the largest step first.
  std::vector<size_t> beside_steps() const;
  void refine();

  Prober& prober_;
  std::string name_;
  const std::function<Case(std::span<const size_t>)>& make_;
  std::vector<Run> runs_;
  bool is_whole_ = false;
  Answered failed_;
};

/// What is wrong with some weights.
struct WeightsFault {
  enum Kind {
    kKeys,
    kPairing,
    kOtherLatent,
    kOtherHead,
    kNothing,
    kSum,
    kScores,
    kSoftmax,
    kTiles,
    kUnknown
  } kind;
  std::string text;                               ///< A clause.
  size_t row = 0;                                 ///< Of the table.
  std::optional<size_t> lost_key = std::nullopt;  ///< In that row, if several others have weight.
};

WeightsFault describe_weights(const Reading& table, std::span<const size_t> cuts, const Shape& shape,
                              bool are_scores_equal);

struct WeightsProbe {
  const char* name;
  std::string setting;
  Scores scores;
  std::function<void(Case&)> change = {};  ///< After the case is made.
};

struct WrongWeights {
  WeightsFault fault;
  Answered trial;
  Reading table;  ///< Empty if there were no weights to read.
  std::vector<size_t> cuts;
  std::optional<AttentionWeights> shown;
};

/// Nothing if they are right, or cannot be asked for.
std::optional<WrongWeights> read_weights(Prober& p, const WeightsProbe& probe);

/// A narrower stage than the weights alone show, and the sentence that says why.
struct FollowUp {
  const char* stage;
  std::string reason;
};

/// If the keys that are left do not make up for the lost ones.
std::optional<FollowUp> follow_lost_values(const WrongWeights& wrong);
/// One factor on equal weights may be a constant, or the share that further keys leave.
std::optional<FollowUp> follow_factor(Prober& p, const WrongWeights& wrong);
/// A key that seems to get no weight may have lost its value instead.
std::optional<FollowUp> follow_lost_key(Prober& p, const WrongWeights& wrong);
/// Weights that seem too large may be those of two rows, added up.
std::optional<FollowUp> follow_leftover(const WrongWeights& uneven);
/// The same, after a probe with equal scores.
std::optional<FollowUp> follow_excess(Prober& p, const WrongWeights& wrong);
/// Wrong weights may come from Q and K, and not from the scores or the softmax.
std::optional<FollowUp> follow_to_q_and_k(Prober& p, const WeightsProbe& probe, const WrongWeights& wrong);

}  // namespace resampler
