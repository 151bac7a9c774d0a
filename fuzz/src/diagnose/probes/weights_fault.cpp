// Accounts of wrong attention weights, the most specific first. Each must fit the whole of the worst row.
#include <fmt/ranges.h>

#include <set>

#include "diagnose/probes/weights.hpp"

namespace resampler {
namespace {

using Account = std::optional<WeightsFault>;

class Accounts {
 public:
  Accounts(const Reading& table, std::span<const size_t> cuts, const Shape& shape, bool are_scores_equal)
      : t_(table),
        cuts_(cuts),
        shape_(shape),
        are_scores_equal_(are_scores_equal),
        wrong_(table.wrong_entries()),
        row_(table.worst().row) {
    for (size_t col = 0; col < t_.got.cols(); ++col) all_.push_back({row_, col});
    std::ranges::copy_if(all_, std::back_inserter(single_), [&](Entry e) { return length(e) == 1; });
  }

  Account not_finite() const {
    std::vector<Entry> broken = wrong_;
    std::erase_if(broken, [&](Entry e) { return std::isfinite(got(e)); });
    if (broken.empty()) return {};
    return {{WeightsFault::kSoftmax, "the weights are NaN or infinite" + where(broken)}};
  }

  Account hidden_keys() const {
    return set_of_keys([&](Entry e) { return std::abs(truth(e)) <= slack(e) && t_.is_wrong(e); },
                       "weight where none is due");
  }

  Account lost_keys() const {
    Account account = set_of_keys([&](Entry e) { return is_gone(e); }, "no weight");
    if (account && std::ranges::all_of(all_, [&](Entry e) { return std::abs(got(e)) <= slack(e); }))
      return {{WeightsFault::kNothing, "nothing comes out of the attention" + where(wrong_)}};
    if (const auto gone = keys_in(row_, [&](Entry e) { return is_gone(e); });
        account && !gone.empty() && gone.size() + 2 < shape_.keys())
      account->lost_key = gone[0];
    std::vector<Entry> lost;
    std::vector<Entry> kept;
    for (const Entry e : single_) (std::abs(got(e)) <= 0.01 * truth(e) ? lost : kept).push_back(e);
    if (!account || lost.size() < 2 || kept.empty()) return account;
    const auto weight = [&](Entry e) { return truth(e); };
    const double lightest_kept = truth(std::ranges::min(kept, {}, weight));
    if (truth(std::ranges::max(lost, {}, weight)) > 0.999 * lightest_kept) return account;
    return {
        {WeightsFault::kUnknown,
         fmt::format(
             "only the keys with the highest scores, {} of them, get weight for {}, down to a true weight "
             "of {:.2g}{}{}",
             kept.size(), place(t_.rows, row_), lightest_kept, sum(), also())}};
  }

  Account one_factor() const {
    const auto gain = t_.gain(all_);
    if (!gain) return {};
    // Under equal scores, keys that count only in the denominator.
    const double extra = real(shape_.keys()) * (1 / *gain - 1);
    const bool is_flat =
        t_.all_agree(all_, [&](Entry e) { return *gain * real(length(e)) / real(shape_.keys()); });
    // A half or a third is more likely a factor of its own.
    const bool is_simple = std::abs(1 / *gain - std::round(1 / *gain)) < 0.01 && *gain < 0.6;
    const bool is_whole = !is_simple && std::abs(extra) > 0.5 && std::abs(extra - std::round(extra)) < 0.05;
    const std::string reason =
        !is_flat || !is_whole
            ? ""
            : fmt::format(", as if the softmax's denominator counted {:.0f} keys and not {}",
                          real(shape_.keys()) + extra, shape_.keys());
    return {{reason.empty() ? WeightsFault::kSum : WeightsFault::kSoftmax,
             fmt::format("every weight is {} times the true one{}{}", factor_text(*gain), where(wrong_),
                         reason)}};
  }

  Account other_row() const {
    for (size_t other = 0; other < t_.truth.rows(); ++other) {
      if (other != row_ && t_.all_agree(all_, [&](Entry e) { return t_.truth(other, e.col); }))
        return {
            {other / shape_.latents == row_ / shape_.latents ? WeightsFault::kOtherLatent
                                                             : WeightsFault::kOtherHead,
             fmt::format("{} has the weights of {}{}", place(t_.rows, row_), place(t_.rows, other), also())}};
    }
    return {};
  }

  Account wrong_slope() const {
    const auto slope = log_slope([&](Entry e) { return std::log(truth(e)); }, true);
    if (!slope) return {};
    return {{WeightsFault::kScores,
             (std::abs(*slope) < 0.01
                  ? std::string("the scores make no difference")
                  : fmt::format("differences between scores count {} times", factor_text(*slope))) +
                 where(wrong_) + sum()}};
  }

  Account by_position() const {
    const auto slope = log_slope([&](Entry e) { return real(cuts_[e.col]); }, false);
    if (!slope) return {};
    return {{WeightsFault::kScores,
             fmt::format("a term of {:+.3g} for each step along the keys is added to the scores of {}{}",
                         *slope, place(t_.rows, row_), also())}};
  }

  Account moved_keys() const {
    constexpr size_t kShown = 3;
    std::vector<std::string> moves;
    std::vector<Entry> wrong = single_;
    std::erase_if(wrong, [&](Entry e) { return !t_.is_wrong(e); });
    for (const Entry e : wrong) {
      const Entry source =
          std::ranges::min(single_, {}, [&](Entry other) { return std::abs(got(e) - truth(other)); });
      // Only a near match is no coincidence.
      if (std::abs(got(e) - truth(source)) > std::min(slack(source), std::abs(t_.error(e)) / 20)) return {};
      moves.push_back(fmt::format("key {} has that of key {}", cuts_[e.col] + 1, cuts_[source.col] + 1));
    }
    if (moves.size() < 2 ||
        !std::ranges::all_of(wrong, [&](Entry e) { return truth(e) > slack(e) / 100 && got(e) > 0; }))
      return {};
    moves.resize(std::min(moves.size(), kShown));
    return {{WeightsFault::kPairing, fmt::format("weights are paired with the wrong values{}: {}",
                                                 where(wrong_), fmt::join(moves, ", "))}};
  }

  Account steps() const {
    constexpr size_t kShown = 4;
    std::vector<std::vector<Entry>> runs;
    size_t clear = 0;
    for (const Entry e : all_) {
      if (!is_clear(e)) continue;
      ++clear;
      if (runs.empty()) runs.emplace_back();
      runs.back().push_back(e);
      if (t_.gain(runs.back())) continue;
      runs.back().pop_back();
      runs.push_back({e});
    }
    const auto is_long = [](const std::vector<Entry>& run) { return run.size() > 2; };
    if (runs.size() > 1 && std::ranges::count_if(runs, is_long) == 1 && !are_scores_equal_) {
      // The keys of the one long run are right among themselves.
      const auto right = std::ranges::find_if(runs, is_long);
      const auto odd =
          keys_in(row_, [&](Entry e) { return is_clear(e) && !std::ranges::contains(*right, e); });
      if (2 * right->size() > clear && runs.size() > 2)
        return {{WeightsFault::kScores, fmt::format("only the scores of {} are wrong for {}{}",
                                                    keys_text(odd), place(t_.rows, row_), also())}};
    }
    if (runs.size() < 2 || 3 * runs.size() > clear) return {};
    if (const auto repeats = repeated_keys(runs)) return repeats;
    std::vector<std::string> words;
    for (const auto& run : std::span(runs).first(std::min(runs.size(), kShown))) {
      words.push_back(fmt::format(
          "{} times for {}",
          t_.all_agree(run, [&](Entry e) { return truth(e); }) ? "1"
                                                               : factor_text(t_.gain(run).value_or(NAN)),
          numbered({"key", shape_.keys()}, index_range(cuts_[run.front().col], cuts_[run.back().col + 1]))));
    }
    // A key with a score of its own is no tile, and nor are the latents.
    const auto is_a_tile = [&](const auto& run) {
      const size_t end = cuts_[run.back().col + 1];
      return end >= cuts_[run.front().col] + 4 && end != shape_.feats;
    };
    return {
        {std::all_of(runs.begin(), runs.end() - 1, is_a_tile) ? WeightsFault::kTiles : WeightsFault::kSoftmax,
         fmt::format("the weights of {} are the true ones {}{}{}{}", place(t_.rows, row_),
                     fmt::join(words, ", "), runs.size() > kShown ? " and so on" : "", sum(), also())}};
  }

  Account anything() const {
    std::vector<size_t> keys = keys_in(row_, [&](Entry e) { return t_.is_wrong(e); });
    return {
        {WeightsFault::kUnknown,
         fmt::format("the weights{} are off by up to {} of the largest{}{}{}",
                     2 * keys.size() < shape_.keys() ? " of " + numbered({"key", shape_.keys()}, keys) : "",
                     percent_text(t_.loudness()), t_.rounding_text(), where(wrong_), sum())}};
  }

 private:
  using Test = std::function<bool(Entry)>;

  /// Under equal scores, keys with just twice the others' weight.
  Account repeated_keys(const std::vector<std::vector<Entry>>& runs) const {
    const auto gains = collect(runs, [&](const auto& run) { return t_.gain(run).value_or(NAN); });
    const double once = std::ranges::min(gains);
    const auto is_twice = [&](Entry e) { return t_.agrees(e, 2 * once * truth(e)); };
    const auto is_either = [&](Entry e) { return is_twice(e) || t_.agrees(e, once * truth(e)); };
    if (!are_scores_equal_ || !std::ranges::all_of(all_, is_either)) return {};
    return {{WeightsFault::kKeys, fmt::format("{} counted twice{}{}",
                                              keys_text(keys_in(row_, is_twice)) +
                                                  (keys_in(row_, is_twice).size() == 1 ? " is" : " are"),
                                              where(wrong_), sum())}};
  }

  double truth(Entry e) const { return t_.truth(e.row, e.col); }
  double got(Entry e) const { return t_.got(e.row, e.col); }
  double slack(Entry e) const { return t_.slack(e.row, e.col); }
  size_t length(Entry e) const { return cuts_[e.col + 1] - cuts_[e.col]; }
  bool is_clear(Entry e) const { return truth(e) > 3 * slack(e); }
  bool is_gone(Entry e) const {
    return (is_clear(e) || truth(e) > 1e-4) && std::abs(got(e)) < 0.01 * truth(e);
  }

  std::string where(std::span<const Entry> entries) const {
    std::vector<Entry> widened(entries.begin(), entries.end());
    // Under uneven scores, a fault may spare a few latents or heads because of where their top scores lie.
    const auto widen = [&](size_t step, size_t size, size_t few) {
      std::set<size_t> reached;
      for (const Entry e : entries) reached.insert(e.row / step % size);
      if (are_scores_equal_ || (size > few && is_regular(std::vector(reached.begin(), reached.end()))))
        return;
      const size_t start = entries[0].row - entries[0].row / step % size * step;
      for (size_t i = 0; i < size; ++i) widened.push_back({start + i * step, 0});
    };
    widen(1, shape_.latents, kProbeShape.latents);
    widen(shape_.latents, shape_.heads, kProbeShape.heads);
    const std::string rows = t_.rows_of(widened);
    return rows.empty() ? rows : " for " + rows;
  }

  /// After an account of the worst row alone.
  std::string also() const { return where(wrong_).empty() ? "" : "; it is wrong only" + where(wrong_); }

  std::string sum() const {
    double total = 0;
    double error = 0;
    double allowed = 0;
    for (const Entry e : all_) {
      total += got(e);
      error += t_.error(e);
      allowed += slack(e);
    }
    return std::abs(error) <= allowed ? "" : fmt::format(", and the weights sum to {}", factor_text(total));
  }

  std::vector<size_t> keys_in(size_t row, const Test& holds) const {
    std::vector<size_t> keys;
    for (size_t col = 0; col + 1 < cuts_.size(); ++col) {
      if (holds({row, col})) keys.append_range(index_range(cuts_[col], cuts_[col + 1]));
    }
    return keys;
  }

  std::string keys_text(const std::vector<size_t>& keys) const {
    const bool are_latents = keys == index_range(shape_.feats, shape_.keys());
    return numbered({"key", shape_.keys()}, keys) + (are_latents ? " (the latents)" : "");
  }

  /// "keys 513 and up get `what` for latents 65 and up", or two examples if the keys differ from row to row.
  Account set_of_keys(const Test& holds, std::string_view what) const {
    std::vector<Entry> entries = wrong_;
    std::erase_if(entries, std::not_fn(holds));
    if (entries.empty()) return {};
    const auto clause = [&](size_t row) {
      const std::vector<size_t> keys = keys_in(row, holds);
      return fmt::format("{} {} {}", keys_text(keys), keys.size() == 1 ? "gets" : "get", what);
    };
    const size_t first = entries.front().row;
    const auto other =
        std::ranges::find_if(entries, [&, previous = first, own = clause(first)](Entry e) mutable {
          return std::exchange(previous, e.row) != e.row && clause(e.row) != own;
        });
    if (other == entries.end()) return {{WeightsFault::kKeys, clause(first) + where(entries) + sum()}};
    return {{WeightsFault::kKeys,
             fmt::format("{} for {}, and {} for {}{}{}", clause(first), place(t_.rows, first),
                         clause(other->row), place(t_.rows, other->row), sum(), also())}};
  }

  /// The slope of the logarithm of each single key's weight along `x`, if that is a straight line. With
  /// `is_the_score` unset, that of its ratio to the true weight.
  std::optional<double> log_slope(const std::function<double(Entry)>& x, bool is_the_score) const {
    std::vector<Entry> clear = single_;
    std::erase_if(clear, [&](Entry e) { return !is_clear(e) || got(e) < 3 * slack(e); });
    // A line goes through any two points.
    const auto places = collect(clear, [&](Entry e) { return std::round(x(e) * 100); });
    if (std::set(places.begin(), places.end()).size() < 4) return {};
    const auto base = [&](Entry e) { return is_the_score ? 1 : truth(e); };
    const auto y = [&](Entry e) { return std::log(got(e) / base(e)); };
    const auto mean = [&](const std::function<double(Entry)>& f) {
      double total = 0;
      for (const Entry e : clear) total += f(e);
      return total / real(clear.size());
    };
    const double centre = mean(x);
    const double variance = mean([&](Entry e) { return std::pow(x(e) - centre, 2); });
    const double slope = mean([&](Entry e) { return (x(e) - centre) * y(e); }) / variance;
    const double level = mean(y);
    const auto line = [&](Entry e) { return base(e) * std::exp(level + slope * (x(e) - centre)); };
    // It must be most of what is wrong.
    const double explained = std::abs(slope - (is_the_score ? 1 : 0)) * std::sqrt(variance);
    const double scatter = std::sqrt(mean([&](Entry e) { return std::pow(std::log(got(e) / line(e)), 2); }));
    return variance > 1e-3 && scatter < explained / 8 ? std::optional(slope) : std::nullopt;
  }

  const Reading& t_;
  std::span<const size_t> cuts_;
  const Shape& shape_;
  bool are_scores_equal_;
  std::vector<Entry> wrong_;
  size_t row_;
  std::vector<Entry> all_, single_;  // Of that row; the runs of one key.
};

}  // namespace

WeightsFault describe_weights(const Reading& table, std::span<const size_t> cuts, const Shape& shape,
                              bool are_scores_equal) {
  const Accounts accounts(table, cuts, shape, are_scores_equal);
  Account fault;
  for (const auto account :
       {&Accounts::not_finite, &Accounts::other_row, &Accounts::wrong_slope, &Accounts::moved_keys,
        &Accounts::lost_keys, &Accounts::hidden_keys, &Accounts::one_factor, &Accounts::by_position,
        &Accounts::steps, &Accounts::anything}) {
    if (!fault) fault = (accounts.*account)();
  }
  fault->row = table.worst().row;
  return *fault;
}

}  // namespace resampler
