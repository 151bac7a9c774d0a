#include "resampler/golden.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "reading.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace {

const std::string* find_field(const CaseFile& file, std::string_view key) {
  const auto field = std::ranges::find(file.other_fields, key, &Field::key);
  return field == file.other_fields.end() ? nullptr : &field->json;
}

void require_known_format(const CaseFile& file) {
  const std::string* format = find_field(file, "format");
  if (format != nullptr && number_in(*format) != 1 && number_in(*format) != kLatestFormat) {
    throw InputError(fmt::format("format: is {}, and this version reads formats 1 to {}", excerpt(*format),
                                 kLatestFormat));
  }
  const std::string* why = find_field(file, "why");
  if (why != nullptr && !why->starts_with('"')) throw InputError("why: must be a string");
}

std::string format_ties(const Answer& answer, const Shape& shape) {
  std::vector<std::string> pairs;
  pairs.reserve(answer.ties.size());
  for (const Entry tie : answer.ties)
    pairs.push_back(fmt::format("[{}]", fmt::join(indices_of(tie, shape), ", ")));
  return fmt::format("[{}]", fmt::join(pairs, ", "));
}

std::vector<std::string> value_differences(const std::string& json, const Matrix& truth, const Shape& shape) {
  Stack stack;
  try {
    stack = parse_json_output(json);
  } catch (const InputError& error) {
    return {fmt::format("expected: is not a matrix ({})", error.what())};
  }
  const Matrix& stored = stack.values;
  if (stack.items != shape.batch || stored.rows() != truth.rows() || stored.cols() != truth.cols()) {
    return {fmt::format("expected: stored shape {}, true shape {}", shape_text(stored, stack.items),
                        shape_text(truth, shape.batch))};
  }
  std::vector<std::string> differences;
  for (size_t row = 0; row < truth.rows(); ++row) {
    for (size_t col = 0; col < truth.cols(); ++col) {
      if (stored(row, col) == truth(row, col)) continue;
      differences.push_back(fmt::format("expected[{}]: stored {}, true {}",
                                        fmt::join(indices_of({row, col}, shape), "]["),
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
  const Shape shape = file.arguments.shape();
  const std::string* expected = find_field(file, "expected");
  auto differences =
      expected != nullptr ? value_differences(*expected, truth.values, shape) : std::vector<std::string>{};
  if (const std::string* ties = find_field(file, "ties");
      ties != nullptr && !same_ties(*ties, format_ties(truth, shape))) {
    differences.push_back(
        fmt::format("ties: stored {}, true {}", excerpt(*ties), excerpt(format_ties(truth, shape))));
  }
  for (const char* key : {"format", "why", "expected", "ties"}) {
    if (find_field(file, key) == nullptr) differences.push_back(fmt::format("{}: is missing", key));
  }
  return differences;
}

std::string format_golden(const CaseFile& file, const Answer& truth) {
  const std::string* why = find_field(file, "why");
  std::vector<Field> before{{"format", needs_format_2(file.arguments) ? "2" : "1"},
                            {"why", why != nullptr ? *why : "\"No reason was given.\""}};
  for (const Field& field : file.other_fields) {
    if (field.key != "format" && field.key != "why" && field.key != "expected" && field.key != "ties") {
      before.push_back(field);
    }
  }
  const Shape shape = file.arguments.shape();
  return format_case(file.arguments, before,
                     {{"expected", format_matrix(truth.values, shape.batch, Lines::kEachRow)},
                      {"ties", format_ties(truth, shape)}});
}

/// Why the other commands refuse the file, or nothing.
std::string objection_to_keys(const CaseFile& file) {
  try {
    for (const Field& field : file.other_fields) require_harmless_in_format_1(field, file.arguments.shape());
  } catch (const InputError& error) {
    return error.what();
  }
  return {};
}

/// A file that says it has format 1 keeps the meaning that it was written with, in which no extra key counts.
CaseFile read_golden(const Path& path) {
  const std::string text = read_file(path);
  return naming_file(path, [&] {
    CaseFile file = parse_json_case_as_written(text);
    require_known_format(file);
    const std::string objection = objection_to_keys(file);
    if (!has_format_1(file.other_fields) && !objection.empty()) throw InputError(objection);
    return file;
  });
}

template <class F>
void answer_each(const Path& folder, const Engine& engine, F f) {
  const std::vector<Path> paths = list_files(folder, std::array<std::string_view, 1>{".json"});
  if (paths.empty()) throw InputError(folder.string() + ": holds no golden files (*.json)");
  for (const Path& path : paths) {
    const auto start = std::chrono::steady_clock::now();
    const CaseFile file = read_golden(path);
    const Answer truth = naming_file(path, [&] { return engine(file.arguments); });
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    f(GoldenResult{path, differences_from(file, truth), taken.count()}, file, truth);
  }
}

}  // namespace

void verify_goldens(const Path& folder, const Engine& engine, const GoldenListener& report) {
  answer_each(folder, engine,
              [&](const GoldenResult& result, const CaseFile&, const Answer&) { report(result); });
}

void regenerate_goldens(const Path& folder, const Engine& engine, const GoldenListener& report) {
  std::vector<std::pair<GoldenResult, std::string>> results;
  answer_each(folder, engine, [&](GoldenResult result, const CaseFile& file, const Answer& truth) {
    const bool differs = !result.differences.empty();
    result.left_alone = differs && is_read_only(result.file) ? "it is read-only" : objection_to_keys(file);
    results.emplace_back(result, differs && result.left_alone.empty() ? format_golden(file, truth) : "");
  });
  for (const auto& [result, text] : results) {
    if (!text.empty()) write_atomically(result.file, text);
    report(result);
  }
}

std::vector<NamedCase> read_goldens(const Path& folder, const Engine& engine) {
  std::vector<NamedCase> goldens;
  for (const auto& named : cases_by_name(folder)) {
    const Path& path = named.second;
    checkpoint();
    CaseFile file = read_case(path);
    naming_file(path, [&] {
      const std::string* expected = find_field(file, "expected");
      if (expected == nullptr) return;
      const auto differences =
          value_differences(*expected, engine(file.arguments).values, file.arguments.shape());
      if (!differences.empty())
        throw InputError(differences[0] + "; correct the file with `golden regenerate`");
    });
    goldens.push_back({path.string(), std::move(file.arguments)});
  }
  return goldens;
}

GoldenResult add_golden(CaseFile source, const Path& file, std::optional<std::string> why,
                        const Engine& engine) {
  require_known_format(source);
  if (why) source.other_fields.insert(source.other_fields.begin(), {"why", json_string(*why)});
  const Answer truth = engine(source.arguments);
  const std::string text = format_golden(source, truth);
  if (!std::filesystem::exists(file)) {
    write_atomically(file, text);
  } else if (read_file(file) != text) {
    throw InputError(file.string() + " already exists; choose another folder, or another name with --name");
  }
  const std::string* expected = find_field(source, "expected");
  return {file, expected != nullptr ? value_differences(*expected, truth.values, source.arguments.shape())
                                    : std::vector<std::string>{}};
}

}  // namespace resampler
