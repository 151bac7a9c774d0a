// Solves for the tile by which keys are cut off or padded. One walk along the keys gives the output for every
// number of keys kept, so all tiles are tried for the price of one. A few of the worst entries are enough,
// since the whole outputs are matched afterwards.
#include <bit>
#include <set>

#include "cases/demand.hpp"
#include "diagnose/diagnose.hpp"
#include "resampler/fast.hpp"

namespace resampler {
namespace {

// All arbitrary: only which tiles are tried rests on them.
constexpr size_t kEntries = 8;
constexpr size_t kMostPadding = 1024;
constexpr size_t kTilesOfEachForm = 6;
constexpr double kMostUnexplained = 0.1;  // Of the squared error, on average; noise is some of it.
constexpr double kMostWork = 3e10;

/// One latent's attention to the keys so far, in the columns that are watched.
struct OnlineSums {
  explicit OnlineSums(size_t heads) : tops(heads, -HUGE_VAL), sums(heads, kEntries + 1) {}

  /// `terms` are the key's values through the head's part of Wo.
  void add(size_t head, double score, std::span<const double> terms) {
    if (score == -HUGE_VAL) return;
    const double top = std::max(tops[head], score);
    const double keep = std::exp(std::exchange(tops[head], top) - top);
    const double weight = std::exp(score - top);
    for (size_t i = 0; i <= kEntries; ++i)
      sums(head, i) = sums(head, i) * keep + weight * (i < kEntries ? terms[i] : 1);
  }

  std::vector<double> tops;
  Matrix sums;  // The last column is the total.
};

/// How far one output is from those with fewer keys or with padding, as a share of how far it is from the
/// truth.
class Misfits {
 public:
  enum Order { kFeatsFirst, kLatentsFirst, kFeatsAlone, kOrders };
  enum Form { kTailDropped, kCapped, kZeros, kLastKeyRepeated, kForms };

  explicit Misfits(const Trial& trial)
      : shape_(trial.shape), scores_(shape_.heads, shape_.keys(), -HUGE_VAL) {
    watch(trial);
    for (const Order order : {kFeatsFirst, kLatentsFirst}) walk(order);
  }

  double operator()(Order order, Form form, size_t tile) const {
    const size_t apart = order == kFeatsAlone ? shape_.keys() - shape_.feats : 0;
    const size_t count = shape_.keys() - apart;
    const auto& table = tables_[order == kFeatsFirst ? 0 : 1];
    if (form == kCapped) return table.kept[apart + std::min(count, tile)];
    if (form == kTailDropped) return table.kept[apart + count / tile * tile];
    const size_t padding = (tile - count % tile) % tile;
    return padding > kMostPadding ? HUGE_VAL : table.padded[form == kZeros ? 0 : 1][padding];
  }

 private:
  void watch(const Trial& trial) {
    const auto used = trial.judgement.used.cells();
    const size_t row = static_cast<size_t>(std::ranges::max_element(used) - used.begin()) / shape_.width;
    std::vector<size_t> cols = index_range(0, shape_.width);
    std::ranges::stable_sort(cols, std::greater(),
                             [&](size_t col) { return trial.judgement.used(row, col); });
    cols.resize(kEntries, cols[0]);
    const Matrix offset = offset_of(trial.arguments);
    for (const size_t col : cols) {
      got_.push_back(trial.reply.output(row, col) - offset(row, col));
      truths_misfit_ += std::pow(trial.reply.output(row, col) - trial.expected.values(row, col), 2);
    }
    terms_ = Matrix(shape_.heads * shape_.keys(), kEntries);
    trial.model.visit_heads([&](const HeadBlock& block) {
      if (row < block.first_row || row >= block.first_row + block.scores.rows()) return;
      const Matrix terms =
          matrix_product(block.values, tabulate(shape_.head_width, kEntries, [&](size_t k, size_t i) {
                           return trial.arguments.wo(block.head * shape_.head_width + k, cols[i]);
                         }));
      for (size_t i = 0; i < block.keys.size(); ++i) {
        scores_(block.head, block.keys[i]) = block.scores(row - block.first_row, i);
        std::ranges::copy(terms.row(i), terms_.row(block.head * shape_.keys() + block.keys[i]).begin());
      }
    });
  }

  double misfit(const OnlineSums& online) const {
    double squares = 0;
    for (size_t i = 0; i < kEntries; ++i) {
      double gap = got_[i];
      for (size_t head = 0; head < shape_.heads; ++head)
        gap -= online.sums(head, kEntries) > 0 ? online.sums(head, i) / online.sums(head, kEntries) : 0;
      squares += gap * gap;
    }
    return squares / truths_misfit_;
  }

  void walk(Order order) {
    auto& table = tables_[order];
    OnlineSums online(shape_.heads);
    const auto add = [&](OnlineSums& to, size_t key) {
      for (size_t head = 0; head < shape_.heads; ++head)
        to.add(head, scores_(head, key), terms_.row(head * shape_.keys() + key));
    };
    size_t key = 0;
    table.kept.push_back(misfit(online));
    for (size_t place = 0; place < shape_.keys(); ++place) {
      add(online, key = (place + (order == kLatentsFirst ? shape_.feats : 0)) % shape_.keys());
      table.kept.push_back(misfit(online));
    }
    std::array padded{online, online};
    for (size_t padding = 0; padding <= kMostPadding; ++padding) {
      for (size_t kind = 0; kind < 2; ++kind) table.padded[kind].push_back(misfit(padded[kind]));
      for (size_t head = 0; head < shape_.heads; ++head)
        padded[0].add(head, 0, std::array<double, kEntries>{});
      add(padded[1], key);
    }
  }

  struct Table {
    std::vector<double> kept;                   // By the number of keys.
    std::array<std::vector<double>, 2> padded;  // By the number of zero keys, or of copies of the last one.
  };

  Shape shape_;
  Matrix scores_, terms_;
  std::vector<double> got_;
  double truths_misfit_ = 0;
  std::array<Table, 2> tables_;
};

}  // namespace

std::vector<size_t> solve_tiles(const Trials& wrong_values) {
  std::vector<Misfits> all;
  std::set<size_t> key_counts;
  double all_work = 0;
  for (const auto& trial : wrong_values) {
    all_work += work(trial->shape);
    if ((all_work > kMostWork && !all.empty()) || !key_counts.insert(trial->shape.keys()).second) continue;
    all.emplace_back(*trial);
  }
  // Some tile explains any keys that one case loses at its end, so an unusual one needs three sizes of case.
  std::vector<size_t> candidates = index_range(2, std::max(*key_counts.rbegin(), kMostPadding) + 1);
  std::erase_if(candidates, [&](size_t tile) {
    return key_counts.size() < 3 && tile % 16 != 0 && !std::has_single_bit(tile);
  });
  std::ranges::stable_sort(candidates, std::greater(), [](size_t tile) { return std::countr_zero(tile); });

  std::vector<size_t> tiles;
  for (int way = 0; way < Misfits::kOrders * int{Misfits::kForms}; ++way) {
    size_t found = 0;
    for (const size_t tile : candidates) {
      double unexplained = 0;
      for (size_t i = 0; i < all.size() && unexplained < kMostUnexplained * real(all.size()); ++i)
        unexplained +=
            all[i](Misfits::Order(way / Misfits::kForms), Misfits::Form(way % Misfits::kForms), tile);
      if (!(unexplained < kMostUnexplained * real(all.size()))) continue;
      if (!std::ranges::contains(tiles, tile)) tiles.push_back(tile);
      if (++found == kTilesOfEachForm) break;
    }
  }
  return tiles;
}

}  // namespace resampler
