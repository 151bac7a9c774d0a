// Whether the wrong entries of the failing cases lie in some rows or columns only.
#include <fmt/ranges.h>

#include <set>

#include "diagnose/diagnose.hpp"
#include "diagnose/places.hpp"

namespace resampler {
namespace {

/// "latents 65 and up", if the wrong entries mostly fill a regular set of rows and columns that is not all.
std::string pattern_in(const Trial& trial) {
  const Matrix& used = trial.judgement.used;
  std::set<size_t> in_rows;
  std::set<size_t> in_cols;
  for (size_t cell = 0; cell < used.cells().size(); ++cell) {
    if (used.cells()[cell] <= 1) continue;
    in_rows.insert(cell / used.cols());
    in_cols.insert(cell % used.cols());
  }
  const std::vector<size_t> rows(in_rows.begin(), in_rows.end());
  const std::vector<size_t> cols(in_cols.begin(), in_cols.end());
  if (2 * trial.judgement.wrong < rows.size() * cols.size()) return {};
  // An entry here and there is right by chance, and so is a short line of them. Arbitrary.
  constexpr size_t kFewestRight = 8;
  std::vector<std::string> words;
  if (is_regular(cols) && (used.cols() - cols.size()) * rows.size() >= kFewestRight)
    words = places(std::array{Counted{"column", used.cols()}}, cols);
  if (is_regular(rows) && (used.rows() - rows.size()) * cols.size() >= kFewestRight) {
    const std::array axes{Counted{"item", trial.shape.items()}, Counted{"latent", trial.shape.latents}};
    words.append_range(places(axes, rows));
  }
  return fmt::format("{}", fmt::join(words, " of "));
}

}  // namespace

ErrorPattern find_pattern(const Trials& failing) {
  constexpr size_t kEnoughEntries = 2000;
  ErrorPattern best;
  std::pair<bool, size_t> best_rank;
  std::ptrdiff_t votes = 0;
  for (const auto& trial : failing) {
    const size_t entries = trial->judgement.used.cells().size();
    if (entries == 0 || trial->judgement.passed()) continue;
    std::string text = pattern_in(*trial);
    if (entries >= 16) votes += text.empty() ? -1 : 1;
    const std::pair rank(!text.empty(), std::min(entries, kEnoughEntries));
    if (rank <= best_rank) continue;
    best_rank = rank;
    best = {trial, std::move(text)};
  }
  // Some inputs make a fault loud only in some heads or rows. A pattern of the code shows in most cases.
  if (votes <= 0) best.text.clear();
  return best;
}

}  // namespace resampler
