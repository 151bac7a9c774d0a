// Cases and outputs as JSON, read by events: no tree is built, and a limit stops the reading at once.
#include <clocale>
#include <nlohmann/json.hpp>
#include <set>

#include "reading.hpp"
#include "resampler/case_file.hpp"
#include "resampler/execution.hpp"

namespace resampler {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxNesting = 64;

struct Event {
  enum Kind { kOpenList, kCloseList, kOpenObject, kCloseObject, kKey, kNumber, kNull, kOther } kind;
  std::string_view text;  ///< As JSON, but for a key.
  double number = 0;
};

/// Nested lists of one depth, up to three.
class TensorReader {
 public:
  /// `index` is the place in kTensors; without one, this is an output, which may hold NaN.
  explicit TensorReader(std::optional<size_t> index)
      : index_(index), least_axes_(index && kTensors[*index].is_vector() ? 1 : 2) {}

  /// True once the tensor is complete.
  bool take(const Event& event) {
    if (event.kind == Event::kCloseList) return close_list();
    const bool is_entry_place =
        shape_.empty() ? place_.size() >= least_axes_ : place_.size() == shape_.size();
    if (event.kind == Event::kOpenList && place_.size() < (shape_.empty() ? kMostAxes : shape_.size())) {
      place_.push_back(0);
    } else if (const std::optional<double> entry = entry_of(event); entry && is_entry_place) {
      shape_.resize(place_.size());
      cells_.push_back(*entry);
      if (++place_.back() % kMaxWidth == 1) require_within_limits();
    } else {
      refuse(event, is_entry_place);
    }
    return false;
  }

  std::string position() const {
    std::string text(index_ ? kTensors.at(*index_).name : "output");
    for (const size_t index : place_) text += fmt::format("[{}]", index);
    return text;
  }

  Stack finish() {
    const Layout layout = read_layout(sizes_so_far(), index_);
    return {{layout.all_rows(), layout.cols, cells_}, layout.items};
  }

 private:
  static constexpr size_t kMostAxes = 3;

  bool is_mask() const { return index_ && kTensors[*index_].role == Role::kMask; }

  std::optional<double> entry_of(const Event& event) const {
    if (event.kind == Event::kNumber) return event.number;
    if (event.kind == Event::kNull && !index_) return NAN;
    if (event.kind == Event::kOther && is_mask() && !event.text.starts_with('"'))
      return event.text == "true" ? 1 : 0;
    return std::nullopt;
  }

  [[noreturn]] void refuse(const Event& event, bool is_entry_place) const {
    const std::string found = event.kind == Event::kOpenList     ? "a list, nested too deeply"
                              : event.kind == Event::kOpenObject ? "an object"
                                                                 : excerpt(event.text);
    const bool is_row_place = place_.size() + 1 == std::max(shape_.size(), least_axes_);
    const char* expected = is_entry_place   ? (is_mask() ? "true or false" : "a number")
                           : !is_row_place  ? "a list of rows"
                           : place_.empty() ? "a list"
                                            : "a row (a list of numbers)";
    throw NotAMatrix(fmt::format("{}: expected {}, found {}", position(), expected, found));
  }

  bool close_list() {
    if (shape_.empty()) shape_.resize(place_.size());
    const size_t length = place_.back();
    place_.pop_back();
    std::optional<size_t>& usual = shape_[place_.size()];
    if (usual.value_or(length) != length) {
      throw NotAMatrix(fmt::format(
          fmt::runtime(place_.size() + 1 == shape_.size()
                           ? "{}: row has {} entries, but row 0 has {}"
                           : "{}: item has {} rows, but item 0 has {}; pad the items to one length"),
          position(), length, *usual));
    }
    usual = length;
    if (place_.empty()) return true;
    ++place_.back();
    require_within_limits();
    checkpoint();
    return false;
  }

  std::vector<size_t> sizes_so_far() const {
    return collect(index_range(0, shape_.size()), [&](size_t axis) {
      return std::max(shape_[axis].value_or(1), axis < place_.size() ? place_[axis] : 0);
    });
  }

  void require_within_limits() const {
    if (index_ && std::ranges::max(place_) > kMaxLatents) layout_of(sizes_so_far(), index_);
  }

  std::optional<size_t> index_;
  size_t least_axes_;
  std::vector<double> cells_;
  std::vector<size_t> place_;                 // In each open list.
  std::vector<std::optional<size_t>> shape_;  // Empty until the first entry shows the depth.
};

/// Writes a value back as text. Numbers keep their spelling, so a user's extra keys lose nothing.
class TextReader {
 public:
  bool take(const Event& event) {
    const bool closes = event.kind == Event::kCloseList || event.kind == Event::kCloseObject;
    const bool opens = event.kind == Event::kOpenList || event.kind == Event::kOpenObject;
    if (after_value_ && !closes) text_ += ", ";
    text_ += event.kind == Event::kKey ? json_string(event.text) + ": " : std::string(event.text);
    after_value_ = !opens && event.kind != Event::kKey;
    if (opens && ++depth_ > kMaxNesting) {
      throw InputError(fmt::format("nested more than {} deep", kMaxNesting));
    }
    if (closes) --depth_;
    return depth_ == 0;
  }

  std::string finish() { return std::move(text_); }

 private:
  std::string text_;
  size_t depth_ = 0;
  bool after_value_ = false;
};

class CaseReader {
 public:
  void take(const Event& event) {
    if (matrix_) {
      if (!matrix_->take(event)) return;
      parts_.set_tensor(matrix_index_, matrix_->finish());
      matrix_.reset();
    } else if (text_) {
      if (!naming_file(position(), [&] { return text_->take(event); })) return;
      fields_.back().json = text_->finish();
      text_.reset();
    } else if (event.kind == Event::kKey) {
      start_field(event.text);
    } else if (event.kind != Event::kOpenObject && event.kind != Event::kCloseObject) {
      throw InputError("a case is one JSON object with latents, feats, Wq, Wk, Wv, Wo and num_heads");
    }
  }

  std::string position() const { return matrix_ ? matrix_->position() : text_ ? field_name_ : ""; }

  CaseFile finish(std::optional<size_t> given_heads, bool checks_other_keys) {
    // Options wait as text until now, since "format" may come last, and in format 1 they are the user's keys.
    const bool is_format_1 = has_format_1(fields_);
    std::vector<Field> others;
    for (Field& field : fields_) {
      if (field.key == "num_heads" || (!is_format_1 && is_setting(field.key))) {
        parts_.set_scalar(field.key, field.json);
      } else if (const auto index = is_format_1 ? std::nullopt : parts_.claim_tensor(field.key)) {
        if (!means_absent(field.json)) parts_.set_tensor(*index, parse_json_tensor(field.json, *index));
      } else {
        if (checks_other_keys && !is_format_1)
          parts_.add_other(field.key, field.key == "expected" ? "" : field.json);
        others.push_back(std::move(field));
      }
    }
    CaseFile file{parts_.finish(given_heads), std::move(others)};
    if (!is_format_1) return file;
    if (needs_format_2(file.arguments))
      throw InputError("format: is 1, which has no batches and no grouped heads; set it to 2");
    for (const Field& field : file.other_fields) {
      if (checks_other_keys) require_harmless_in_format_1(field, file.arguments.shape());
    }
    return file;
  }

 private:
  void start_field(std::string_view key) {
    if (tensor_named(key).value_or(kTensorCount) < kRequiredTensors) {
      matrix_.emplace(matrix_index_ = parts_.claim_tensor(key).value());
      return;
    }
    static const std::set<std::string> ours{"num_heads", "format", "why", "expected", "ties"};
    const std::string name = ours.contains(lower_case(key)) ? lower_case(key) : std::string(key);
    field_name_ = excerpt(name);
    if (!keys_.insert(name).second) throw InputError(field_name_ + ": is given twice");
    fields_.push_back({name, ""});
    text_.emplace();
  }

  CaseParts parts_;
  std::vector<Field> fields_;
  std::set<std::string> keys_;
  std::optional<TensorReader> matrix_;
  size_t matrix_index_ = 0;
  std::optional<TextReader> text_;
  std::string field_name_;
};

class KeyWatcher {
 public:
  explicit KeyWatcher(size_t most_depth) : most_depth_(most_depth) {}

  void take(const Event& event) {
    if (event.kind == Event::kOpenList || event.kind == Event::kOpenObject) keys_.emplace_back();
    if (event.kind == Event::kCloseList || event.kind == Event::kCloseObject) keys_.pop_back();
    if (keys_.size() > most_depth_) throw InputError("is nested too deeply");
    if (event.kind == Event::kKey && !keys_.back().emplace(event.text).second) {
      throw InputError(excerpt(event.text) + ": is given twice");
    }
  }
  static std::string position() { return {}; }

 private:
  size_t most_depth_;
  std::vector<std::set<std::string>> keys_;
};

/// nlohmann reads numbers in this thread's locale, and would hand back 1.5 as "1,5".
class PlainLocale {
 public:
  PlainLocale() {
    static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
    callers_ = uselocale(plain);
  }
  ~PlainLocale() { uselocale(callers_); }
  PlainLocale(const PlainLocale&) = delete;
  PlainLocale& operator=(const PlainLocale&) = delete;

 private:
  locale_t callers_;
};

/// The length of the NaN or infinity that `text` starts with, in any language's spelling, or 0.
size_t non_finite_length(std::string_view text) {
  const size_t sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  const std::string word = lower_case(text.substr(sign, 8));
  return word == "infinity" ? sign + 8 : word.starts_with("nan") || word.starts_with("inf") ? sign + 3 : 0;
}

/// Turns nlohmann's callbacks into Events, and its errors into ours.
template <class Reader>
struct Events {
  Reader& reader;
  std::string_view source;

  bool send(const Event& event) {
    reader.take(event);
    return true;
  }
  bool null() { return send({Event::kNull, "null"}); }
  bool boolean(bool value) { return send({Event::kOther, value ? "true" : "false"}); }
  bool number_integer(std::int64_t n) {
    return send({Event::kNumber, std::to_string(n), static_cast<double>(n)});
  }
  bool number_unsigned(std::uint64_t n) {
    return send({Event::kNumber, std::to_string(n), static_cast<double>(n)});
  }
  bool number_float(double value, const std::string& text) { return send({Event::kNumber, text, value}); }
  bool string(const std::string& value) { return send({Event::kOther, json_string(value)}); }
  static bool binary(const Json::binary_t& /*never in JSON*/) { return false; }
  bool key(const std::string& name) { return send({Event::kKey, name}); }
  bool start_object(size_t /*size*/) { return send({Event::kOpenObject, "{"}); }
  bool end_object() { return send({Event::kCloseObject, "}"}); }
  bool start_array(size_t /*size*/) { return send({Event::kOpenList, "["}); }
  bool end_array() { return send({Event::kCloseList, "]"}); }

  bool parse_error(size_t end, const std::string& /*token*/, const Json::exception& error) {
    constexpr int kNumberOverflow = 406;
    const std::string_view before = source.substr(0, end == 0 ? 0 : end - 1);
    const size_t word_start = before.find_last_of("[,: \t\r\n") + 1;
    const std::string_view word =
        source.substr(word_start, source.find_first_of("],} \t\r\n", word_start) - word_start);
    std::string cause = error.what();
    if (error.id == kNumberOverflow || (!word.empty() && non_finite_length(word) == word.size())) {
      cause = excerpt(word) + " is not a finite number";
      if (lower_case(reader.position()) == "mask")
        cause += "; true attends, so convert an additive mask with mask == 0";
    } else if (end > source.size()) {
      cause = "the JSON ends too soon; is the file cut short?";
    } else {
      cause = cause.substr(cause.find(" - ") + 3);
      cause = fmt::format("not valid JSON near '{}': {}", excerpt(word),
                          excerpt(cause.substr(0, cause.find("; last read"))));
    }
    const std::string position = reader.position();
    throw InputError(fmt::format("{}{}{} (line {}, column {})", position, position.empty() ? "" : ": ", cause,
                                 std::ranges::count(before, '\n') + 1,
                                 before.size() - (before.rfind('\n') + 1) + 1));
  }
};

template <class Reader>
void read_events(std::string_view text, Reader& reader) {
  if (const size_t nul = text.find('\0');
      nul != std::string_view::npos) {  // nlohmann would stop there silently.
    throw InputError(
        fmt::format("byte {} is NUL, so this is not UTF-8 JSON; if it is UTF-16, save it as UTF-8", nul));
  }
  if (text.find_first_not_of(" \t\r\n\xef\xbb\xbf") == std::string_view::npos) throw InputError("is empty");
  const DefaultFloatEnvironment nearest_doubles;
  const PlainLocale decimal_point;
  Events<Reader> events{reader, text};
  Json::sax_parse(text, &events);
}

}  // namespace

void require_plain_json(std::string_view text, size_t most_depth) {
  KeyWatcher watcher(most_depth);
  read_events(text, watcher);
}

CaseFile parse_json_case_as_written(std::string_view text, std::optional<size_t> heads) {
  CaseReader reader;
  read_events(text, reader);
  return reader.finish(heads, false);
}

CaseFile parse_json_case(std::string_view text, std::optional<size_t> heads) {
  CaseReader reader;
  read_events(text, reader);
  return reader.finish(heads, true);
}

Stack parse_json_tensor(std::string_view text, size_t index) {
  TensorReader reader(index);
  read_events(text, reader);
  return reader.finish();
}

Stack parse_json_output(std::string_view text) {
  std::string json;
  json.reserve(text.size());
  for (size_t i = 0; i < text.size();) {
    const bool starts_entry = i > 0 && std::string_view("[, \t\n").contains(text[i - 1]);
    const size_t length = starts_entry ? non_finite_length(text.substr(i)) : 0;
    json += length > 0 ? "null" : text.substr(i, 1);
    i += std::max<size_t>(length, 1);
  }
  TensorReader reader(std::nullopt);
  read_events(json, reader);
  return reader.finish();
}

}  // namespace resampler
