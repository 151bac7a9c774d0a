#include "diagnose/places.hpp"

#include <fmt/ranges.h>

#include <set>

namespace resampler {
namespace {

struct Range {
  size_t first, last;
};

std::vector<Range> ranges_of(std::span<const size_t> indices) {
  std::vector<Range> ranges;
  for (const size_t index : indices) {
    if (ranges.empty() || ranges.back().last + 1 != index) ranges.push_back({index, index});
    ranges.back().last = index;
  }
  return ranges;
}

/// The last range may be cut short.
bool is_periodic(const std::vector<Range>& ranges) {
  if (ranges.size() < 4) return false;
  const size_t period = ranges[1].first - ranges[0].first;
  for (size_t i = 1; i < ranges.size(); ++i) {
    const size_t last = ranges[i - 1].last + period;
    if (ranges[i].first != ranges[i - 1].first + period ||
        (i + 1 < ranges.size() ? ranges[i].last != last : ranges[i].last > last))
      return false;
  }
  return true;
}

}  // namespace

std::string listed(const std::vector<std::string>& words) {
  if (words.size() < 2) return words.empty() ? "" : words[0];
  return fmt::format("{} and {}", fmt::join(words.begin(), words.end() - 1, ", "), words.back());
}

bool is_regular(std::span<const size_t> indices) {
  const std::vector<Range> ranges = ranges_of(indices);
  return ranges.size() <= 2 || is_periodic(ranges);
}

std::string numbered(const Counted& axis, std::span<const size_t> indices) {
  constexpr size_t kMostRanges = 5;
  const std::vector<Range> ranges = ranges_of(indices);
  const size_t shown = is_periodic(ranges) || ranges.size() > kMostRanges ? 3 : ranges.size();
  std::vector<std::string> words;
  size_t left = indices.size();
  for (const auto [first, last] : std::span(ranges).first(shown)) {
    words.push_back(first == last           ? std::to_string(first + 1)
                    : last + 1 == axis.size ? fmt::format("{} and up", first + 1)
                                            : fmt::format("{} to {}", first + 1, last + 1));
    left -= last + 1 - first;
  }
  if (left > 0)
    words.push_back(is_periodic(ranges) ? fmt::format("so on up to {}", indices.back() + 1)
                                        : fmt::format("{} more", left));
  return fmt::format("{}{} {}", axis.noun, indices.size() == 1 ? "" : "s", listed(words));
}

std::vector<std::string> places(std::span<const Counted> axes, std::span<const size_t> flat) {
  std::vector<std::string> words;
  size_t step = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); step *= axis->size, ++axis) {
    std::set<size_t> reached;
    for (const size_t index : flat) reached.insert(index / step % axis->size);
    if (reached.size() < axis->size)
      words.push_back(numbered(*axis, std::vector(reached.begin(), reached.end())));
  }
  return words;
}

std::string place(std::span<const Counted> axes, size_t flat) {
  const std::vector<std::string> words = places(axes, std::array{flat});
  return words.empty() ? "the one " + axes.back().noun : fmt::format("{}", fmt::join(words, " of "));
}

}  // namespace resampler
