#include "resampler/answer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <tuple>

namespace resampler {
namespace {

[[noreturn]] void refuse_as_too_large(Entry entry) {
  throw InputError(fmt::format("output[{}][{}] is 1e11 or more in size, where a double has no four decimals",
                               entry.row, entry.col));
}

}  // namespace

std::vector<size_t> indices_of(Entry entry, const Shape& shape) {
  if (shape.batch == 0) return {entry.row, entry.col};
  return {entry.row / shape.latents, entry.row % shape.latents, entry.col};
}

void refuse_as_undecided(Entry entry) {
  throw Undecided(fmt::format(
      "output[{}][{}] is so near a rounding boundary that neither its side nor a tie could be proved",
      entry.row, entry.col));
}

Interval exact_sum(double a, double b) {
  const double sum = a + b;
  const double from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

std::vector<size_t> PartialAnswer::open_rows() const {
  std::vector<size_t> rows;
  for (size_t row = 0; row < values_.rows(); ++row) {
    if (open_in_row_[row] > 0) rows.push_back(row);
  }
  return rows;
}

std::vector<size_t> PartialAnswer::open_columns() const {
  const std::vector<size_t> rows = open_rows();
  std::vector<size_t> cols = index_range(0, rows.empty() ? 0 : values_.cols());
  std::erase_if(cols, [&](size_t col) {
    return std::ranges::none_of(rows, [&](size_t row) { return is_open({row, col}); });
  });
  return cols;
}

void PartialAnswer::settle(Entry entry, std::int64_t units) {
  if (std::abs(units) >= static_cast<std::int64_t>(kMaxOutput * kUnitsPerOne)) refuse_as_too_large(entry);
  if (is_open(entry)) --open_in_row_[entry.row];
  values_(entry.row, entry.col) = static_cast<double>(units) / kUnitsPerOne;
}

void PartialAnswer::settle_tie(Entry entry, std::int64_t units_below) {
  settle(entry, units_below + (units_below & 1));
  ties_.push_back(entry);
}

void PartialAnswer::narrow(Entry entry, const Interval& interval) {
  const auto [hi, lo, radius] = interval;
  if (!is_open(entry) || !std::isfinite(hi + lo + radius)) return;
  if (std::abs(hi) > 2 * (kMaxOutput + radius)) refuse_as_too_large(entry);

  // Most entries are far from a boundary. Rounding `scaled` and leaving out `lo` each err by 2^-53 of it.
  const double scaled = hi * kUnitsPerOne;
  const double reach = radius * kUnitsPerOne;
  if (reach > 0.05) return;
  const auto nearest = static_cast<std::int64_t>(scaled + std::copysign(0.5, scaled));
  if (std::abs(scaled - static_cast<double>(nearest)) + 0x1p-51 * std::abs(scaled) + reach < 0.4999)
    return settle(entry, nearest);

  // In units, the centre is scaled + tail, with |tail| < 0.4: only the boundary at below + 0.5 can be near.
  const double product_error = std::fma(hi, kUnitsPerOne, -scaled);
  const double tail = product_error + lo * kUnitsPerOne;
  const double below = std::floor(scaled);
  const double past_boundary = (scaled - (below + 0.5)) + tail;
  const double own_rounding = lo == 0 ? 0 : 0x1p-50 * (std::abs(product_error) + std::abs(lo * kUnitsPerOne));
  if (std::abs(past_boundary) > (reach + own_rounding) * (1 + 0x1p-48)) {
    settle(entry, static_cast<std::int64_t>(below) + (past_boundary > 0 ? 1 : 0));
  } else if (radius == 0 && lo == 0) {
    settle_tie(entry, static_cast<std::int64_t>(below));
  }
}

void PartialAnswer::narrow(std::span<const size_t> rows, const Enclosure& enclosure) {
  for (size_t i = 0; i < rows.size(); ++i) {
    for (size_t col = 0; col < enclosure.cols(); ++col) narrow({rows[i], col}, enclosure(i, col));
  }
}

Answer PartialAnswer::finish() const {
  if (!open_rows().empty()) throw std::logic_error("an entry of the answer is still open");
  Answer answer{values_, ties_};
  std::ranges::sort(answer.ties,
                    [](Entry a, Entry b) { return std::tie(a.row, a.col) < std::tie(b.row, b.col); });
  return answer;
}

Answer answer_by_item(const Problem& problem, double work,
                      const std::function<Answer(const Problem&)>& engine) {
  const Shape& shape = problem.shape();
  if (shape.batch == 0) return engine(problem);
  std::vector<Answer> items(shape.batch);
  for_each_item(problem, work, [&](const Problem& item, size_t index) { items[index] = engine(item); });
  Answer whole{Matrix(shape.rows(), shape.width), {}};
  for (size_t index = 0; index < items.size(); ++index) {
    paste(items[index].values, whole.values, index * shape.latents, 0);
    for (const Entry tie : items[index].ties)
      whole.ties.push_back({index * shape.latents + tie.row, tie.col});
  }
  return whole;
}

Enclosure enclose_by_item(const Problem& problem, double work,
                          const std::function<Enclosure(const Problem&, size_t)>& engine) {
  const Shape& shape = problem.shape();
  if (shape.batch == 0) return engine(problem, 0);
  Enclosure whole(shape.rows(), shape.width);
  for_each_item(problem, work, [&](const Problem& item, size_t index) {
    paste(engine(item, index), whole, index * shape.latents, 0);
  });
  return whole;
}

Answer round_exactly(MatrixView values) {
  PartialAnswer answer(values.rows(), values.cols());
  answer.narrow(index_range(0, values.rows()), entrywise([](double x) { return Interval{x}; }, values));
  return answer.finish();
}

}  // namespace resampler
