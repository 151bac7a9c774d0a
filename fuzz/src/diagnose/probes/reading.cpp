// The thresholds here are arbitrary: only the words of a report rest on them.
#include "diagnose/probes/reading.hpp"

#include <fmt/ranges.h>

#include <map>
#include <set>

namespace resampler {
namespace {

using Entries = std::vector<Entry>;

/// By row or by column.
std::map<size_t, Entries> grouped(const Entries& entries, size_t Entry::* index) {
  std::map<size_t, Entries> groups;
  for (const Entry e : entries) groups[e.*index].push_back(e);
  return groups;
}

/// "column 2 holds what belongs in column 21, ...", if every wrong row or column that is tried is another
/// one.
std::string moves(const Reading& r, const Entries& wrong, size_t Entry::* index) {
  constexpr size_t kTried = 12;
  constexpr size_t kShown = 3;
  const std::vector<Counted>& axes = index == &Entry::row ? r.rows : r.cols;
  std::vector<std::string> words;
  double luck = 1;  // That each finds a match by chance.
  for (const auto& [own, entries] : grouped(wrong, index)) {
    const auto distance = [&, &line = entries](size_t other) {
      double most = 0;
      for (const Entry e : line) {
        Entry moved = e;
        moved.*index = other;
        most = std::max(most, std::abs(r.got(e.row, e.col) - r.truth(moved.row, moved.col)) /
                                  r.slack(moved.row, moved.col));
      }
      return most;
    };
    const std::vector<size_t> others = index_range(0, index == &Entry::row ? r.truth.rows() : r.truth.cols());
    const size_t source = std::ranges::min(others, {}, distance);
    if (!(distance(source) <= 1)) return {};
    const Entry e = entries[0];
    const double nearness = std::max(distance(source), 0.05) * r.slack(e.row, e.col) / std::abs(r.error(e));
    luck *= std::min(1.0, real(others.size()) *
                              (index == &Entry::row ? std::pow(nearness, real(entries.size())) : nearness));
    words.push_back(fmt::format("{} holds what belongs in {}", place(axes, own), place(axes, source)));
    if (words.size() == kTried) break;
  }
  if (luck > 0.01) return {};
  words.resize(std::min(words.size(), kShown));
  return fmt::format("{}", fmt::join(words, "; "));
}

bool is_line(const Reading& r, const Entries& entries) {
  const auto truth = [&](Entry e) { return r.truth(e.row, e.col); };
  const auto [low, high] = std::ranges::minmax(entries, {}, truth);
  const double start = r.got(low.row, low.col);
  const double slope = (r.got(high.row, high.col) - start) / (truth(high) - truth(low));
  return entries.size() > 3 &&
         r.all_agree(entries, [&, from = truth(low)](Entry e) { return start + slope * (truth(e) - from); });
}

std::string what_instead(const Reading& r, const Entries& wrong) {
  const auto truth = [&](Entry e) { return r.truth(e.row, e.col); };
  if (std::isinf(r.loudness())) return "are NaN or infinite";
  const auto [least, most] = std::ranges::minmax(wrong, {}, truth);
  const bool is_varied = wrong.size() > 2 && truth(least) != truth(most);
  const auto [low, high] = std::ranges::minmax(r.got.cells());
  if (is_varied && r.is_clear() && low < high &&
      r.all_agree(wrong, [&](Entry e) { return std::clamp(truth(e), low, high); })) {
    return truth(most) < high   ? fmt::format("are never under {:.4g}", low)
           : truth(least) > low ? fmt::format("are never over {:.4g}", high)
                                : fmt::format("are limited to the range from {:.4g} to {:.4g}", low, high);
  }
  if (r.all_agree(wrong, [](Entry) { return 0; })) return "are zero";
  if (is_varied && low >= 0 && r.all_agree(wrong, [&](Entry e) { return std::abs(truth(e)); }))
    return "have lost their signs";
  if (const auto gain = r.gain(wrong); gain && is_varied)
    return fmt::format("are {} times what they should be", factor_text(*gain));
  const double offset = r.error(r.worst());
  if (is_varied && r.all_agree(wrong, [&](Entry e) { return truth(e) + offset; }))
    return fmt::format("are off by a constant, {:+.4g}", offset);
  for (const auto index : {&Entry::col, &Entry::row}) {
    if (const std::string text = moves(r, wrong, index); !text.empty())
      return fmt::format("are out of place ({})", text);
  }
  const auto by_row = grouped(wrong, &Entry::row);
  const auto in_each_row = [&](auto holds) {
    return std::ranges::all_of(by_row, [&](const auto& row) { return holds(row.second); });
  };
  if (in_each_row([&](const Entries& row) { return row.size() > 2 && r.gain(row); }))
    return "are multiplied by a factor for each row";
  if (in_each_row([&](const Entries& row) { return is_line(r, row); }))
    return "are shifted and scaled row by row";
  return largest_size(r.truth.cells()) == 0 ? "are not zero"
                                            : fmt::format("are off by up to {} of the largest{}",
                                                          percent_text(r.loudness()), r.rounding_text());
}

}  // namespace

std::string percent_text(double share) {
  return share < 0.1 ? fmt::format("{:.2g}%", 100 * share) : fmt::format("{:.0f}%", 100 * share);
}

std::string factor_text(double factor) {
  const double digits = std::clamp(2 - std::floor(std::log10(std::abs(factor - 1))), 3.0, 15.0);
  return fmt::format("{:.{}g}", factor, static_cast<int>(digits));
}

Reading Reading::of(const Trial& trial, const Matrix& baseline, double unit) {
  const double rounding = trial.contract.is_rounded() ? 0.5 / kUnitsPerOne : 0;
  const auto in_units = [=](double x, double base) { return (x - base) / unit; };
  return {
      entrywise(in_units, trial.expected.values, baseline),
      entrywise(in_units, trial.reply.output, baseline),
      entrywise([=](double allowance) { return (allowance + rounding) / unit; }, trial.expected.allowance),
      {{"item", trial.shape.items()}, {"latent", trial.shape.latents}},
      {{"column", trial.shape.width}}};
}

Reading Reading::of_attention(const Trial& trial, double unit) {
  return of(trial, offset_of(trial.arguments), unit);
}

std::vector<Entry> Reading::wrong_entries() const {
  Entries wrong;
  for (size_t cell = 0; cell < got.cells().size(); ++cell) {
    if (const Entry e{cell / got.cols(), cell % got.cols()}; is_wrong(e)) wrong.push_back(e);
  }
  return wrong;
}

Entry Reading::worst() const {
  const Matrix used = entrywise(
      [](double x, double right, double allowed) {
        return x == right ? 0 : std::isfinite(x) ? std::abs(x - right) / allowed : HUGE_VAL;
      },
      got, truth, slack);
  const auto cell = static_cast<size_t>(std::ranges::max_element(used.cells()) - used.cells().begin());
  return {cell / got.cols(), cell % got.cols()};
}

double Reading::loudness() const {
  double most = 0;
  for (const Entry e : wrong_entries())
    most = std::isfinite(error(e)) ? std::max(most, std::abs(error(e))) : HUGE_VAL;
  const double size = largest_size(truth.cells());
  return size > 0 || most == 0 || std::isinf(most) ? most / (size > 0 ? size : 1) : 1;
}

bool Reading::agrees(Entry e, double account) const {
  const double right = truth(e.row, e.col);
  const double growth = right == 0 ? 1 : std::clamp(std::abs(account / right), 1.0, 1e3);
  return std::abs(got(e.row, e.col) - account) <=
         std::min(slack(e.row, e.col) * growth, std::max(slack(e.row, e.col), std::abs(error(e)) / 4)) +
             0.01 * std::abs(error(e));
}

bool Reading::all_agree(std::span<const Entry> entries, const std::function<double(Entry)>& account) const {
  return std::ranges::all_of(entries, [&](Entry e) { return agrees(e, account(e)); });
}

std::optional<double> Reading::gain(std::span<const Entry> entries) const {
  double product = 0;
  double squares = 0;
  for (const auto [row, col] : entries) {
    product += got(row, col) * truth(row, col);
    squares += truth(row, col) * truth(row, col);
  }
  const double factor = product / squares;
  return all_agree(entries, [&](Entry e) { return factor * truth(e.row, e.col); }) ? std::optional(factor)
                                                                                   : std::nullopt;
}

std::optional<Dtype> Reading::rounding_like() const {
  for (const Dtype type : {Dtype::kFloat32, Dtype::kFloat16, Dtype::kBfloat16}) {
    if (const double units = loudness() / traits(type).unit_roundoff(); units > 0.25 && units < 2)
      return type;
  }
  return std::nullopt;
}

std::string Reading::rounding_text() const {
  const auto type = rounding_like();
  return type ? fmt::format(", about as much as a sum or an intermediate that is stored in {}",
                            traits(*type).name)
              : "";
}

bool Reading::is_clear() const {
  const Entry e = worst();
  return !(std::abs(error(e)) < 6 * slack(e.row, e.col)) && !rounding_like();
}

std::string Reading::rows_of(std::span<const Entry> entries) const {
  if (!is_clear()) return {};
  std::vector<size_t> flat = collect(entries, &Entry::row);
  return fmt::format("{}", fmt::join(places(rows, flat), " of "));
}

std::string describe_difference(const Reading& reading) {
  const Entries wrong = reading.wrong_entries();
  std::vector<size_t> cols = collect(wrong, &Entry::col);
  // Scattered columns go by the probe's numbers, and not by the code.
  const bool is_scattered = [&] {
    const std::set<size_t> in_head =
        std::ranges::to<std::set>(collect(cols, [&](size_t col) { return col % reading.cols.back().size; }));
    return !is_regular(std::ranges::to<std::vector>(in_head));
  }();
  const std::vector<std::string> columns =
      reading.is_clear() && !is_scattered ? places(reading.cols, cols) : std::vector<std::string>();
  const std::string rows = reading.rows_of(wrong);
  const Entry worst = reading.worst();
  const double truth = reading.truth(worst.row, worst.col);
  const double got = reading.got(worst.row, worst.col);
  int digits = 3;
  while (digits < 16 && fmt::format("{:.{}g}", truth, digits - 1) == fmt::format("{:.{}g}", got, digits - 1))
    ++digits;
  return fmt::format("{}{}{}{}{}; for example {:.{}g} for {:.{}g}", what_instead(reading, wrong),
                     columns.empty() ? "" : " in ", fmt::join(columns, " of "), rows.empty() ? "" : " for ",
                     rows, got, digits, truth, digits);
}

}  // namespace resampler
