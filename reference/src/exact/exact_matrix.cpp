#include "exact/exact_matrix.hpp"

#include <climits>
#include <cmath>
#include <set>

#include "resampler/execution.hpp"

namespace resampler::exact {
namespace {

static_assert(ExactMatrix::kMostDepth <= kMostTermsInADouble);

bool is_zero(const Matrix& plane) { return plane.rows() == 0; }

}  // namespace

ExactMatrix::ExactMatrix(MatrixView finite) : rows_(finite.rows()), cols_(finite.cols()) {
  const auto cells = finite.cells();
  int lowest = INT_MAX;
  for (const double x : cells) lowest = x == 0 ? lowest : std::min(lowest, Dyadic(x).exponent);
  if (lowest == INT_MAX) return;
  exponent_ = lowest;
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] == 0) continue;
    const Dyadic x(cells[i]);
    auto rest = x.shifted((x.exponent - lowest) % kDigitBits);
    for (auto place = static_cast<size_t>((x.exponent - lowest) / kDigitBits); rest != 0; ++place) {
      if (place >= planes_.size()) planes_.resize(place + 1);
      if (is_zero(planes_[place])) planes_[place] = Matrix(rows_, cols_);
      planes_[place].cells()[i] = pop_digit(rest);
    }
  }
}

ExactMatrix::ExactMatrix(size_t rows, size_t cols, int exponent, PlaneSums sums)
    : rows_(rows), cols_(cols), exponent_(exponent) {
  std::vector<std::int64_t> carries(rows * cols);
  const auto has_carries = [&] {
    return std::ranges::any_of(carries, [](std::int64_t x) { return x != 0; });
  };
  for (size_t place = 0; !sums.empty() || has_carries(); ++place) {
    if (const auto sum = sums.extract(place))
      std::ranges::transform(carries, sum.mapped(), carries.begin(), std::plus());
    Matrix& plane = planes_.emplace_back();
    if (!has_carries()) continue;
    plane = Matrix(rows, cols);
    std::ranges::transform(carries, plane.cells().begin(), pop_digit<std::int64_t>);
    if (resampler::is_zero(plane)) plane = {};
  }
}

ExactMatrix ExactMatrix::times(const ExactMatrix& right, Product product) const {
  std::vector<size_t> dense;
  std::vector<size_t> scattered;
  for (size_t place = 0; place < planes_.size(); ++place) {
    if (!is_zero(planes_[place])) (is_scattered(planes_[place]) ? scattered : dense).push_back(place);
  }
  // One factor has under 2^8 planes, and each pair of planes adds at most 2^53.
  PlaneSums sums;
  add_scattered_product(planes_, scattered, right.planes_, right.cols_, sums);

  // Dense planes are stacked, so that each of the other's is read once.
  Matrix stack(dense.size() * rows_, cols_);
  for (size_t i = 0; i < dense.size(); ++i) paste(planes_[dense[i]], stack, i * rows_, 0);
  const size_t size = rows_ * right.cols_;
  for (size_t place = 0; place < right.planes_.size() && !dense.empty(); ++place) {
    if (is_zero(right.planes_[place])) continue;
    checkpoint();
    const Matrix parts = product(stack, right.planes_[place]);
    for (size_t i = 0; i < dense.size(); ++i) {
      std::vector<std::int64_t>& sum = sums.try_emplace(place + dense[i], size).first->second;
      for (size_t k = 0; k < size; ++k) sum[k] += static_cast<std::int64_t>(parts.cells()[i * size + k]);
    }
  }
  return {rows_, right.cols_, exponent_ + right.exponent_, std::move(sums)};
}

ExactMatrix ExactMatrix::with_columns_at(std::span<const size_t> places, size_t cols) const {
  PlaneSums sums;
  for (const auto& [place, plane] : std::views::enumerate(planes_)) {
    if (is_zero(plane)) continue;
    std::vector<std::int64_t>& sum = sums.try_emplace(static_cast<size_t>(place), rows_ * cols).first->second;
    for (size_t i = 0; i < rows_; ++i) {
      for (size_t j = 0; j < cols_; ++j) sum[i * cols + places[j]] += static_cast<std::int64_t>(plane(i, j));
    }
  }
  return {rows_, cols, exponent_, std::move(sums)};
}

ExactMatrix ExactMatrix::reshaped(size_t rows, size_t cols) const {
  ExactMatrix result = *this;
  result.rows_ = rows;
  result.cols_ = cols;
  for (Matrix& plane : result.planes_) {
    if (!is_zero(plane)) plane = copy_of({plane.cells().data(), rows, cols});
  }
  return result;
}

ExactMatrix ExactMatrix::times(double factor) const {
  return reshaped(rows_ * cols_, 1)
      .times(ExactMatrix(Matrix(1, 1, factor)), plain_product)
      .reshaped(rows_, cols_);
}

Integer ExactMatrix::at(size_t row, size_t col, int unit) const {
  Integer number = from_digits(
      planes_.size(), [&](size_t place) { return is_zero(planes_[place]) ? 0 : planes_[place](row, col); });
  if (unit < exponent_) number *= power_of_two(exponent_ - unit);
  return number;
}

std::vector<Integer> ExactMatrix::row(size_t index, int unit) const {
  std::vector<Integer> numbers(cols_);
  for (size_t col = 0; col < cols_; ++col) numbers[col] = at(index, col, unit);
  return numbers;
}

// A number has only one set of digits.
bool ExactMatrix::is_constant(size_t row) const {
  return std::ranges::all_of(planes_, [&](const Matrix& plane) {
    return is_zero(plane) ||
           std::ranges::adjacent_find(plane.row(row), std::not_equal_to()) == plane.row(row).end();
  });
}

std::vector<size_t> ExactMatrix::first_equal_columns() const {
  const auto is_before = [&](size_t a, size_t b) {
    for (const Matrix& plane : planes_) {
      for (size_t i = 0; i < plane.rows(); ++i) {
        if (plane(i, a) != plane(i, b)) return plane(i, a) < plane(i, b);
      }
    }
    return false;
  };
  std::set<size_t, decltype(is_before)> seen(is_before);
  return collect(index_range(0, cols_), [&](size_t col) { return *seen.insert(col).first; });
}

int ExactMatrix::ceiling() const {
  const auto top = std::find_if_not(planes_.rbegin(), planes_.rend(), is_zero);
  return top == planes_.rend() ? INT_MIN : exponent_ + kDigitBits * static_cast<int>(planes_.rend() - top);
}

// The digits below the top one come to little more than half of its unit, so nothing cancels. Planes too low
// for a normal double are left out.
Matrix ExactMatrix::rounded(int shift) const {
  constexpr int kLowest = -1022;
  Matrix sum(rows_, cols_);
  for (size_t place = 0; place < planes_.size(); ++place) {
    const int exponent = exponent_ + shift + kDigitBits * static_cast<int>(place);
    if (is_zero(planes_[place]) || exponent < kLowest) continue;
    const double unit = std::ldexp(1.0, exponent);
    for (size_t k = 0; k < sum.cells().size(); ++k) sum.cells()[k] += unit * planes_[place].cells()[k];
  }
  return sum;
}

}  // namespace resampler::exact
