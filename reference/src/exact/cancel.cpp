#include "exact/cancel.hpp"

#include <climits>
#include <cmath>
#include <map>
#include <set>

#include "exact/exact_matrix.hpp"

namespace resampler::exact {
namespace {

/// u v^T, in a form that is the same however signs and powers of two are shared between u and v.
struct OuterProduct {
  OuterProduct(const Matrix& u, const Matrix& v) {
    take(u.cells());
    take(v.cells());
  }

  bool operator<(const OuterProduct& other) const {
    return std::tie(exponent, is_negative, numbers) <
           std::tie(other.exponent, other.is_negative, other.numbers);
  }

  /// u and then v, as fractions and exponents, with the first that is not zero brought to [1/2, 1).
  std::vector<std::pair<double, int>> numbers;
  int exponent = 0;
  bool is_negative = false;
  bool is_zero = false;

 private:
  void take(std::span<const double> factor) {
    const auto first = std::ranges::find_if(factor, [](double x) { return x != 0; });
    is_zero |= first == factor.end();
    if (is_zero) return;
    int first_exponent = 0;
    const double sign = std::frexp(*first, &first_exponent) < 0 ? -1 : 1;
    exponent += first_exponent;
    is_negative ^= sign < 0;
    for (const double x : factor) {
      int own = 0;
      const double fraction = std::frexp(x, &own);
      numbers.emplace_back(sign * fraction, x == 0 ? 0 : own - first_exponent);
    }
  }
};

/// Terms that share one factor, but for signs and powers of two, cancel if their other factors add up to
/// zero. Each factor is a row.
void strike_out_by_shared_factor(std::vector<size_t>& terms, const std::function<Matrix(size_t)>& shared,
                                 const std::function<Matrix(size_t)>& other) {
  struct Multiple {
    size_t term;
    int exponent;
    double sign;
  };
  std::map<std::vector<std::pair<double, int>>, std::vector<Multiple>> groups;
  for (const size_t k : terms) {
    OuterProduct form(shared(k), {{1.0}});
    groups[std::move(form.numbers)].push_back({k, form.exponent, form.is_negative ? -1.0 : 1.0});
  }
  for (const std::vector<Multiple>& group : groups | std::views::values) {
    if (group.size() < 3 || group.size() > ExactMatrix::kMostDepth) continue;
    const Matrix shares = tabulate(1, group.size(), [&](size_t, size_t i) {
      return std::ldexp(group[i].sign, group[i].exponent - group[0].exponent);
    });
    if (!std::ranges::all_of(shares.cells(), [](double x) { return std::isnormal(x); })) continue;
    Matrix rows(group.size(), other(group[0].term).cols());
    for (size_t i = 0; i < group.size(); ++i) paste(other(group[i].term), rows, i, 0);
    if (ExactMatrix(shares).times(ExactMatrix(rows), plain_product).ceiling() > INT_MIN) continue;
    std::erase_if(terms, [&](size_t k) { return std::ranges::contains(group, k, &Multiple::term); });
  }
}

}  // namespace

std::vector<size_t> uncancelled(const Linear& linear, std::span<const size_t> terms,
                                std::span<const size_t> cols) {
  struct BySign {
    std::vector<size_t> plus, minus;
  };
  const auto of_wv = [&](size_t k) { return transposed(column_range(linear.wv, k, 1)); };
  const auto of_wo = [&](size_t k) {
    return tabulate(1, cols.size(), [&](size_t, size_t j) { return linear.wo(k, cols[j]); });
  };
  std::map<OuterProduct, BySign> by_size;
  for (const size_t k : terms) {
    OuterProduct term(of_wv(k), of_wo(k));
    if (term.is_zero) continue;
    const bool is_negative = std::exchange(term.is_negative, false);
    BySign& alike = by_size[std::move(term)];
    (is_negative ? alike.minus : alike.plus).push_back(k);
  }
  std::vector<size_t> left;
  for (const auto& [plus, minus] : by_size | std::views::values) {
    left.append_range(plus | std::views::drop(minus.size()));
    left.append_range(minus | std::views::drop(plus.size()));
  }
  std::ranges::sort(left);
  strike_out_by_shared_factor(left, of_wv, of_wo);
  strike_out_by_shared_factor(left, of_wo, of_wv);
  return left;
}

// A head's scores depend on Wq Wk^T alone, which is the sum of its columns' outer products.
void strike_out_cancelling_terms(Linear& linear, std::span<const size_t> cols) {
  std::map<std::multiset<OuterProduct>, std::vector<size_t>> by_scores;
  for (size_t first = 0; first < linear.inner(); first += linear.head_width) {
    const std::vector<size_t> terms = index_range(first, first + linear.head_width);
    std::multiset<OuterProduct> products;
    for (const size_t k : terms) {
      OuterProduct product(column_range(linear.wq, k, 1), column_range(linear.wk, k, 1));
      if (!product.is_zero) products.insert(std::move(product));
    }
    by_scores[std::move(products)].append_range(terms);
  }
  for (const auto& terms : by_scores | std::views::values) {
    const std::vector<size_t> left = uncancelled(linear, terms, cols);
    for (const size_t k : terms) {
      if (!std::ranges::binary_search(left, k)) std::ranges::fill(linear.wo.row(k), 0.0);
    }
  }
}

}  // namespace resampler::exact
