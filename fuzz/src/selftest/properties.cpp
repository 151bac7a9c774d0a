#include "resampler/properties.hpp"

#include <fmt/format.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cmath>

#include "resampler/exact.hpp"
#include "resampler/proven.hpp"
#include "resampler/reference.hpp"
#include "resampler/simd.hpp"
#include "selftest/intervals.hpp"

namespace resampler {
namespace {

constexpr std::array kOrders{Order::kDirect, Order::kReordered};

bool is_known(const Interval& x) { return std::isfinite(x.hi + x.lo + x.radius); }

/// The radius of plain double arithmetic in the less accurate order; infinite on overflow.
Enclosure plain_radii(const Case& arguments) {
  return entrywise(
      [](const Interval& a, const Interval& b) {
        return Interval{
            0, 0,
            is_known(a) && is_known(b) ? std::max(a.radius, b.radius) + 0x1p-52 * std::abs(a.hi) : HUGE_VAL};
      },
      enclose_fast_forward(arguments, {Order::kDirect}),
      enclose_fast_forward(arguments, {Order::kReordered}));
}

/// Nothing for a refusal, which the engines must share too.
template <class F>
std::optional<Answer> attempt(F engine) {
  try {
    return engine();
  } catch (const InputError&) {
    return std::nullopt;
  } catch (const Undecided&) {
    return std::nullopt;
  }
}

std::string check_intervals(const Case& arguments, FastOptions options, const Enclosure& truth) {
  const Enclosure plain = enclose_fast_forward(arguments, options);
  const auto unknown_if_overflowed = [](const Interval& x) {
    return is_known(x) ? x : Interval{0, 0, HUGE_VAL};
  };
  for (const auto& [name, enclosure] :
       {std::pair("plain", plain),
        {"double", enclose(arguments, Precision::kDouble, options)},
        {"some entries",
         enclose_sharply(arguments, [](Entry e, const Interval&) { return (e.row + e.col) % 3 > 0; })},
        {"entry by entry", enclose(arguments, Precision::kDoubleByEntry, options)},
        {"by stretch", enclose(arguments, Precision::kDoubleByStretch, options)},
        {"kept gains", enclose(arguments, Precision::kKeptGains, options)},
        {"double-double", enclose(arguments, Precision::kDoubleDouble, options)}}) {
    const std::string gap = find_gap(entrywise(unknown_if_overflowed, enclosure), truth);
    if (!gap.empty()) return fmt::format("the {} interval misses the reference: {}", name, gap);
  }
  if (!std::ranges::all_of(plain.cells(), [](const Interval& x) { return std::isfinite(x.hi); })) return {};
  for (const size_t threads : {1, 3}) {
    options.threads = threads;
    if (fast_forward(arguments, options) == entrywise([](const Interval& x) { return x.hi; }, plain)) {
      continue;
    }
    return fmt::format("the fast engine's result on {} threads is not the one that was bounded", threads);
  }
  return {};
}

}  // namespace

std::string find_gap(const Enclosure& got, const Enclosure& truth) {
  if (got.rows() != truth.rows() || got.cols() != truth.cols()) return "the output has the wrong shape";
  for (size_t i = 0; i < got.cells().size(); ++i) {
    const Interval a = got.cells()[i];
    const Interval b = truth.cells()[i];
    if (!is_known(b) || !std::isfinite(a.radius)) continue;
    const double gap = std::abs((a.hi - b.hi) + (a.lo - b.lo));
    if (gap <= a.radius + b.radius) continue;
    return fmt::format("output[{}][{}] is {}, not {}: off by {:.3g}, where the bound is {:.3g}",
                       i / got.cols(), i % got.cols(), a.hi, b.hi, gap, a.radius + b.radius);
  }
  return {};
}

Enclosure bounded(const Forward& forward, const Case& arguments) {
  const Enclosure radii = plain_radii(arguments);
  if (!std::ranges::all_of(radii.cells(), is_known)) {
    return entrywise([](const Interval&) { return Interval{0, 0, HUGE_VAL}; }, radii);
  }
  const Matrix output = forward(arguments);
  if (output.rows() != radii.rows() || output.cols() != radii.cols()) return {};
  return entrywise([](double x, const Interval& r) { return Interval{x, 0, r.radius}; }, output, radii);
}

std::map<std::string, std::string> labels_of(const LabelledCase& labelled) {
  const Shape shape = labelled.arguments.shape();
  const auto band = [](size_t size) {
    return size <= 1 ? std::to_string(size) : size <= 9 ? "2-9" : "over 9";
  };
  const bool is_bounded = std::ranges::all_of(plain_radii(labelled.arguments).cells(), is_known);
  return {{"latents", band(shape.latents)},
          {"feats", band(shape.feats)},
          {"heads", std::to_string(shape.heads)},
          {"head width", band(shape.head_width)},
          {"weights", shape.width == shape.inner() ? "square" : "not square"},
          {"options", band(Problem(labelled.arguments).features().names().size())},
          {"family", std::string(labelled.family)},
          {"twist", std::string(labelled.twist)},
          {"bound", is_bounded ? "finite" : "infinite"}};
}

std::string agrees_with_reference(const Forward& forward, const Case& arguments) {
  return find_gap(bounded(forward, arguments), reference_enclosure(arguments));
}

std::string engines_agree(const Case& arguments, size_t key_block) {
  const Enclosure truth = reference_enclosure(arguments);
  const auto answer = attempt([&] { return reference_answer(arguments); });
  Enclosure exact(truth.rows(), truth.cols(), {0, 0, HUGE_VAL});
  enclose_exactly(arguments, [](Entry) { return true; }, exact, matrix_product);
  if (const std::string gap = find_gap(exact, truth); !gap.empty())
    return "exact arithmetic misses the reference: " + gap;
  for (const std::string& target : simd_targets()) {
    const ForcedSimdTarget forced(target);
    for (const Order order : kOrders) {
      const FastOptions options{order, 1, key_block};
      std::string failure = check_intervals(arguments, options, truth);
      // What the intervals leave open goes to exact arithmetic, and once through it is enough.
      const bool full_check = target == simd_targets().front() && order == kOrders[key_block % 2];
      if (failure.empty() && full_check &&
          attempt([&] { return proven_answer(arguments, options); }) != answer) {
        failure = "the proven digits are not the reference's";
      }
      if (failure.empty()) continue;
      return fmt::format("{}, {} order, key block {}: {}", target,
                         order == Order::kDirect ? "direct" : "reordered", key_block, failure);
    }
  }
  return {};
}

std::optional<FuzzFailure> fuzz_engines(std::uint64_t seed, size_t cases, Distribution* distribution) {
  return find_failure(
      seed, cases,
      [](const Case& arguments, size_t index) {
        constexpr std::array<size_t, 5> kKeyBlocks{kMaxKeyBlock, 1, 3, 8, 17};
        const std::string failure = engines_agree(arguments, kKeyBlocks[index % kKeyBlocks.size()]);
        return failure.empty() ? obeys_laws([](const Case& c) { return fast_forward(c); }, arguments)
                               : failure;
      },
      distribution, rc::gen::oneOf(arbitrary_labelled_case(), arbitrary_case_with_options()));
}

}  // namespace resampler
