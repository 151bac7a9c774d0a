#include "resampler/golden.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "resampler/text.hpp"

namespace resampler {
namespace {

constexpr int kFormat = 1;

const std::string* find_field(const CaseFile& file, std::string_view key) {
  const auto field = std::ranges::find(file.other_fields, key, &Field::key);
  return field == file.other_fields.end() ? nullptr : &field->json;
}

void require_known_format(const CaseFile& file) {
  const std::string* format = find_field(file, "format");
  if (format != nullptr && nlohmann::json::parse(*format) != kFormat) {
    throw InputError(
        fmt::format("format: is {}, and this version reads format {}", excerpt(*format), kFormat));
  }
  const std::string* why = find_field(file, "why");
  if (why != nullptr && !why->starts_with('"')) throw InputError("why: must be a string");
}

std::string format_ties(const Answer& answer) {
  std::vector<std::string> pairs;
  pairs.reserve(answer.ties.size());
  for (const Entry tie : answer.ties) pairs.push_back(fmt::format("[{}, {}]", tie.row, tie.col));
  return fmt::format("[{}]", fmt::join(pairs, ", "));
}

std::vector<std::string> value_differences(const std::string& json, const Matrix& truth) {
  Matrix stored;
  try {
    stored = parse_json_output(json);
  } catch (const InputError& error) {
    return {fmt::format("expected: is not a matrix ({})", error.what())};
  }
  if (stored.rows() != truth.rows() || stored.cols() != truth.cols()) {
    return {fmt::format("expected: stored shape ({}, {}), true shape ({}, {})", stored.rows(), stored.cols(),
                        truth.rows(), truth.cols())};
  }
  std::vector<std::string> differences;
  for (size_t row = 0; row < truth.rows(); ++row) {
    for (size_t col = 0; col < truth.cols(); ++col) {
      if (stored(row, col) == truth(row, col)) continue;
      differences.push_back(fmt::format("expected[{}][{}]: stored {}, true {}", row, col,
                                        format_number(stored(row, col)), format_number(truth(row, col))));
    }
  }
  return differences;
}

bool same_ties(const std::string& stored, const std::string& truth) {
  const auto sorted = [](const std::string& text) {
    auto ties = nlohmann::json::parse(text);
    if (ties.is_array()) std::sort(ties.begin(), ties.end());
    return ties;
  };
  return sorted(stored) == sorted(truth);
}

std::vector<std::string> differences_from(const CaseFile& file, const Answer& truth) {
  const std::string* expected = find_field(file, "expected");
  auto differences =
      expected != nullptr ? value_differences(*expected, truth.values) : std::vector<std::string>{};
  if (const std::string* ties = find_field(file, "ties");
      ties != nullptr && !same_ties(*ties, format_ties(truth))) {
    differences.push_back(
        fmt::format("ties: stored {}, true {}", excerpt(*ties), excerpt(format_ties(truth))));
  }
  for (const char* key : {"format", "why", "expected", "ties"}) {
    if (find_field(file, key) == nullptr) differences.push_back(fmt::format("{}: is missing", key));
  }
  return differences;
}

std::string format_golden(const CaseFile& file, const Answer& truth) {
  const std::string* why = find_field(file, "why");
  std::vector<Field> before{{"format", std::to_string(kFormat)},
                            {"why", why != nullptr ? *why : "\"No reason was given.\""}};
  for (const Field& field : file.other_fields) {
    if (field.key != "format" && field.key != "why" && field.key != "expected" && field.key != "ties") {
      before.push_back(field);
    }
  }
  return format_case(file.arguments, before,
                     {{"expected", format_rows(truth.values)}, {"ties", format_ties(truth)}});
}

template <class F>
void answer_each(const Path& folder, const Engine& engine, F f) {
  const std::vector<Path> paths = list_files(folder, {".json"});
  if (paths.empty()) throw InputError(folder.string() + ": holds no golden files (*.json)");
  for (const Path& path : paths) {
    const CaseFile file = read_case(path);
    const Answer truth = naming_file(path, [&] {
      require_known_format(file);
      return engine(file.arguments);
    });
    f(GoldenResult{path, differences_from(file, truth)}, file, truth);
  }
}

}  // namespace

void verify_goldens(const Path& folder, const Engine& engine, const GoldenListener& report) {
  answer_each(folder, engine,
              [&](const GoldenResult& result, const CaseFile&, const Answer&) { report(result); });
}

void regenerate_goldens(const Path& folder, const Engine& engine, const GoldenListener& report) {
  std::vector<std::pair<GoldenResult, std::string>> results;
  answer_each(folder, engine, [&](const GoldenResult& result, const CaseFile& file, const Answer& truth) {
    results.emplace_back(result, result.differences.empty() ? "" : format_golden(file, truth));
  });
  for (const auto& [result, text] : results) {
    if (!text.empty()) write_atomically(result.file, text);
    report(result);
  }
}

GoldenResult add_golden(CaseFile source, const Path& file, std::optional<std::string> why,
                        const Engine& engine) {
  require_known_format(source);
  if (why) source.other_fields.insert(source.other_fields.begin(), {"why", json_string(*why)});
  const Answer truth = engine(source.arguments);
  const std::string text = format_golden(source, truth);
  if (std::filesystem::exists(file) && read_file(file) != text) {
    throw InputError(file.string() + " already exists; choose another name with --name");
  }
  write_atomically(file, text);
  const std::string* expected = find_field(source, "expected");
  return {file,
          expected != nullptr ? value_differences(*expected, truth.values) : std::vector<std::string>{}};
}

}  // namespace resampler
