// Solves for the tile by which keys are cut off or padded. One walk along the keys gives the output for every
// number of keys kept, so all tiles are tried for the price of one.
#include <bit>
#include <set>

#include "cases/demand.hpp"
#include "diagnose/diagnose.hpp"
#include "diagnose/worst_row.hpp"

namespace resampler {
namespace {

// All arbitrary: only which tiles are tried rests on them.
constexpr size_t kMostPadding = 1024;
constexpr size_t kTilesOfEachForm = 6;
constexpr double kMostUnexplained = 0.1;  // Of the squared error, on average; noise is some of it.
constexpr double kMostWorkOnTiles = 3e10;

/// An online softmax over the keys so far.
class OnlineRow {
 public:
  explicit OnlineRow(const WorstRow& row) : row_(row), heads_(row.shape().heads) {}

  void add(size_t key) {
    for (size_t index = 0; index < heads_.size(); ++index) {
      Head& head = heads_[index];
      const double score = row_.score(index, key);
      if (score == -HUGE_VAL) continue;
      const double top = std::max(head.top, score);
      const double keep = std::exp(std::exchange(head.top, top) - top);
      for (double& sum : head.sums) sum *= keep;
      head.total = head.total * keep + std::exp(score - top);
      row_.add(index, key, std::exp(score - top), head.sums);
    }
  }

  double misfit() const {
    WorstRow::Entries attention{};
    for (const Head& head : heads_) {
      for (size_t i = 0; i < attention.size() && head.total > 0; ++i)
        attention[i] += head.sums[i] / head.total;
    }
    return row_.misfit(attention);
  }

 private:
  struct Head {
    double top = -HUGE_VAL, total = 0;
    WorstRow::Entries sums{};
  };

  const WorstRow& row_;
  std::vector<Head> heads_;
};

/// WorstRow::misfit for every number of keys that are kept, and of keys of padding.
class Misfits {
 public:
  enum Order { kFeatsFirst, kLatentsFirst, kFeatsAlone, kOrders };
  enum Form { kTailDropped, kCapped, kZeros, kLastKeyRepeated, kForms };

  explicit Misfits(const WorstRow& row)
      : shape_(row.shape()), tables_{walk(row, 0), walk(row, shape_.feats)} {}

  double operator()(Order order, Form form, size_t tile) const {
    const size_t apart = order == kFeatsAlone ? shape_.keys() - shape_.feats : 0;
    const size_t count = shape_.keys() - apart;
    const Table& table = tables_[order == kFeatsFirst ? 0 : 1];
    if (form == kCapped) return table.kept[apart + std::min(count, tile)];
    if (form == kTailDropped) return table.kept[apart + count / tile * tile];
    const size_t padding = (tile - count % tile) % tile;
    return padding > kMostPadding ? HUGE_VAL : (form == kZeros ? table.zeros : table.repeats)[padding];
  }

 private:
  struct Table {
    std::vector<double> kept, zeros, repeats;
  };

  static Table walk(const WorstRow& row, size_t first_key) {
    const size_t keys = row.shape().keys();
    const auto misfits = [](OnlineRow& online, size_t count, const std::function<size_t(size_t)>& key) {
      std::vector<double> all{online.misfit()};
      for (size_t i = 0; i < count; ++i) {
        online.add(key(i));
        all.push_back(online.misfit());
      }
      return all;
    };
    OnlineRow online(row);
    std::vector<double> kept = misfits(online, keys, [&](size_t i) { return (first_key + i) % keys; });
    OnlineRow twin = online;
    return {std::move(kept), misfits(online, kMostPadding, [&](size_t) { return keys; }),
            misfits(twin, kMostPadding, [&](size_t) { return (first_key + keys - 1) % keys; })};
  }

  Shape shape_;
  std::array<Table, 2> tables_;
};

}  // namespace

std::vector<size_t> solve_tiles(const Trials& wrong_values) {
  std::vector<Misfits> all;
  std::set<size_t> key_counts;
  double all_work = 0;
  for (const auto& trial : wrong_values) {
    all_work += work(trial->shape);
    if ((all_work > kMostWorkOnTiles && !all.empty()) || !key_counts.insert(trial->shape.keys()).second)
      continue;
    all.emplace_back(WorstRow(*trial));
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
