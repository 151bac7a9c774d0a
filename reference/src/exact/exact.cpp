#include "resampler/exact.hpp"

#include <cfloat>
#include <cmath>
#include <mutex>

#include "exact/blocks.hpp"
#include "exact/faint.hpp"
#include "exact/long_pass.hpp"
#include "exact/trim.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace {

/// With exact scores and values rounded once, doubles settle every entry that is not very near a boundary.
/// The block's attention term may be off by `slack`.
void narrow_in_doubles(const exact::Linear& linear, const exact::Block& block, Product product,
                       long double slack, const exact::IsWanted& is_open, PartialAnswer& answer) {
  const size_t heads = block.values.size();
  // Derived: 16 roundoffs in a weight, 4 in a value, one for each term of the sums, and as many again to
  // spare.
  const double relative_error = 0x1p-52 * real(20 + linear.keys() + heads);
  // Derived: a double is on a boundary or 2^-82 away, so of attention under 2^-186 only the sign matters. It
  // is scaled up to that size, lest it underflow.
  constexpr int kNegligible = -200;
  int ceiling = slack > 0 ? std::ilogb(slack) + 1 : 100 * kNegligible;
  for (const exact::ExactMatrix& head : block.values) ceiling = std::max(ceiling, head.ceiling());
  const int shift = std::max(0, kNegligible - ceiling);
  const double scaled_slack = slack > 0 ? static_cast<double>(std::ldexp(slack, shift)) + DBL_MIN : 0;

  std::vector<Matrix> sums(heads);
  std::vector<Matrix> radii(heads);
  parallel_for(heads, block.threads, [&](size_t h, size_t /*worker*/) {
    const Matrix values = transposed(block.values[h].rounded(shift));
    sums[h] = product(block.softmax[h], values);
    radii[h] = product(entrywise([&](double p) { return relative_error * p + 0x1p-99; }, block.softmax[h]),
                       entrywise([](double z) { return std::abs(z) + 0x1p-890; }, values));
  });
  for (size_t i = 0; i < block.rows.size(); ++i) {
    for (size_t j = 0; j < block.cols.size(); ++j) {
      if (!is_open({block.rows[i], block.cols[j]})) continue;
      double sum = 0;
      for (const Matrix& part : sums) sum += part(i, j);
      Interval entry = exact_sum(linear.residual(block.rows[i], block.cols[j]), sum);
      entry.radius = scaled_slack;
      for (const Matrix& part : radii) entry.radius += part(i, j);
      answer.narrow({block.rows[i], block.cols[j]}, entry);
    }
  }
}

}  // namespace

Matrix plain_product(MatrixView a, MatrixView b) {
  Matrix product(a.rows(), b.cols());
  for (size_t i = 0; i < a.rows(); ++i) {
    for (size_t k = 0; k < a.cols(); ++k) {
      const double factor = a(i, k);
      for (size_t j = 0; j < b.cols(); ++j) product(i, j) += factor * b(k, j);
    }
  }
  return product;
}

void settle_exactly(const Problem& problem, PartialAnswer& answer, Product product) {
  if (answer.open_rows().empty()) return;
  const exact::Linearised linearised =
      exact::linearise(problem, [&](Entry entry) { return answer.is_open(entry); }, product);
  const exact::Linear& linear = linearised.block;
  const auto is_open = [&](Entry entry) { return linearised.stands_in[entry.col] && answer.is_open(entry); };
  exact::settle_faint_attention(linear, is_open, answer, product);
  if (answer.open_rows().empty()) return;
  std::mutex one_at_a_time;  // For the list of ties. Each thread reads only its own entries.
  if (const std::optional<exact::Trimmed> simpler = exact::trimmed(linear)) {
    exact::for_each_block(simpler->block, is_open, product, [&](const exact::Block& block) {
      narrow_in_doubles(linear, block, product, simpler->attention_error, is_open, answer);
      block.for_each_entry(is_open, [&](Entry entry, const exact::Terms& terms) {
        Interval near = enclose_entry(terms, std::ilogb(exact::kTrimmingError));
        near.radius += exact::kTrimmingError;
        answer.narrow(entry, near);  // With a radius, it finds no tie.
      });
    });
  }
  exact::settle_by_long_passes(linear, is_open, answer);
  exact::for_each_block(linear, is_open, product, [&](const exact::Block& block) {
    narrow_in_doubles(linear, block, product, 0, is_open, answer);
    block.for_each_entry(is_open, [&](Entry entry, const exact::Terms& terms) {
      const std::optional<exact::Rounded> rounded = round_entry(terms);
      if (!rounded) refuse_as_undecided(entry);
      const std::scoped_lock lock(one_at_a_time);
      if (rounded->is_tie) return answer.settle_tie(entry, rounded->units);
      answer.settle(entry, rounded->units);
    });
  });
}

void enclose_exactly(const Problem& problem, const std::function<bool(Entry)>& is_wanted,
                     Enclosure& enclosure, Product product) {
  const DefaultFloatEnvironment environment;
  const Shape& shape = problem.shape();
  for (size_t item = 0; item < shape.items(); ++item) {
    const size_t first = item * shape.latents;
    const auto is_in_item = [&](Entry entry) { return is_wanted({first + entry.row, entry.col}); };
    const auto is_wanted_cell = [&](size_t cell) {
      return is_in_item({cell / shape.width, cell % shape.width});
    };
    if (std::ranges::none_of(index_range(0, shape.latents * shape.width), is_wanted_cell)) continue;
    const exact::Linearised linearised = exact::linearise(problem.item(item), is_in_item, product);
    const auto is_ours = [&](Entry entry) { return linearised.stands_in[entry.col] && is_in_item(entry); };
    exact::for_each_block(linearised.block, is_ours, product, [&](const exact::Block& block) {
      block.for_each_entry(is_ours, [&](Entry entry, const exact::Terms& terms) {
        enclosure(first + entry.row, entry.col) = enclose_entry(terms, DBL_MIN_EXP);
      });
    });
  }
}

}  // namespace resampler
