#include "resampler/implementation.hpp"

#include <fmt/ranges.h>

#include <bit>
#include <boost/algorithm/hex.hpp>
#include <memory>
#include <nlohmann/json.hpp>

#include "resampler/case_file.hpp"
#include "resampler/text.hpp"
#include "subject/process.hpp"

namespace resampler {
namespace {

constexpr const char* kRunner =
#include "runner.inc"
    ;

/// Importing a large library must not count against a short time-out.
constexpr double kLeastImportTime = 10;

size_t longest_reply(const Shape& shape) { return (1 << 20) + 128 * shape.rows() * shape.width; }

Reply parse_reply(std::string_view line, const Shape& shape) {
  try {
    return reply_with(parse_json_output(line), shape);
  } catch (const NotAMatrix& error) {
    return {Reply::kNoOutput, {}, fmt::format("returned something other than a matrix: {}", error.what())};
  } catch (const InputError&) {
    return {Reply::kCrash,
            {},
            fmt::format("wrote '{}', which is not a JSON list; logs belong on stderr",
                        excerpt(line.substr(0, line.find_last_not_of("\r\n") + 1)))};
  }
}

/// A process that is started when needed and dropped when out of step.
struct Connection {
  std::vector<std::string> command;
  std::unique_ptr<Process> process = nullptr;

  template <class Parse>
  Reply ask(std::string_view request, size_t longest, double timeout, Parse parse) {
    if (!process) process = std::make_unique<Process>(command);
    const auto [kind, text] = process->exchange(request, longest, timeout);
    Reply reply = kind == Process::Answer::kLine ? parse(text) : describe_fault(kind, text, timeout);
    if (reply.kind == Reply::kCrash || reply.kind == Reply::kTimeout) {
      reply.detail = process->errors();
      process->give_up();
      process.reset();
    }
    return reply;
  }

  static Reply describe_fault(Process::Answer::Kind kind, const std::string& text, double timeout) {
    const std::string start = excerpt(text.substr(0, text.find('\n')));
    switch (kind) {
      case Process::Answer::kTimeout:
        return {Reply::kTimeout,
                {},
                fmt::format("timed out: no answer within {} s (--timeout). It hangs, is slow, or "
                            "does not end its line and flush it",
                            timeout)};
      case Process::Answer::kTooLong:
        return {Reply::kCrash, {}, fmt::format("wrote endless output, starting '{}'", start)};
      case Process::Answer::kExtraOutput:
        return {Reply::kCrash,
                {},
                fmt::format("wrote more than one line for a case, or wrote before reading it, "
                            "starting '{}'; logs belong on stderr",
                            start)};
      default:
        return {Reply::kCrash, {}, text + " before it answered"};
    }
  }
};

/// See runner.py.
std::string runner_request(const Case& arguments) {
  nlohmann::ordered_json header{{"num_heads", arguments.num_heads}};
  for (const size_t index : arguments.given())
    header["shapes"][std::string(kTensors[index].name)] = array_shape(arguments, index);
  for (const auto& [key, json] : settings_of(arguments)) header[key] = nlohmann::ordered_json::parse(json);
  std::string request = header.dump() + "\n";
  const auto append = [&](const auto& items) {
    request.append(reinterpret_cast<const char*>(items.data()), std::span(items).size_bytes());
  };
  const auto is_set = [](double x) { return std::bit_cast<std::uint64_t>(x) != 0; };
  for (const size_t index : arguments.given()) {
    constexpr size_t kSparse = 8;  // Arbitrary: Python is far slower to set an entry than to convert one.
    const auto cells = arguments.tensor(index).cells();
    const auto count = static_cast<size_t>(std::ranges::count_if(cells, is_set));
    if (count * kSparse >= cells.size()) {
      request += "dense\n";
      append(cells);
      continue;
    }
    std::vector<std::uint64_t> places;
    std::vector<double> values;
    for (size_t i = 0; i < cells.size(); ++i) {
      if (!is_set(cells[i])) continue;
      places.push_back(i);
      values.push_back(cells[i]);
    }
    request += fmt::format("{}\n", count);
    append(places);
    append(values);
  }
  return request;
}

/// Cuts the first word off.
std::string_view take_word(std::string_view& line) {
  const std::string_view word = line.substr(0, line.find_first_of(" \n"));
  line.remove_prefix(std::min(line.size(), word.size() + 1));
  return word;
}

/// See runner.py.
Reply parse_array(std::string_view line, const Shape& shape) {
  const auto take_size = [&] { return std::stoul(std::string(take_word(line))); };
  const size_t items = take_size();
  const size_t rows = std::max<size_t>(items, 1) * take_size();
  Matrix values(rows, take_size());
  const std::string_view hex = line.substr(0, 2 * values.cells().size_bytes());
  boost::algorithm::unhex(hex.begin(), hex.end(), reinterpret_cast<char*>(values.cells().data()));
  return reply_with({std::move(values), items}, shape);
}

/// See runner.py.
Reply parse_runner_reply(std::string_view line, const Shape& shape, const Path& file) {
  const std::string_view whole = line;
  const std::string_view word = take_word(line);
  if (word == "ready") return {};
  if (word == "output" || word == "array") {
    const std::string_view changed = take_word(line);
    Reply reply = word == "array" ? parse_array(line, shape) : parse_reply(line, shape);
    if (changed != "-") reply.changed_arguments = changed;
    return reply;
  }
  if (word != "usage" && word != "raised") return parse_reply(whole, shape);
  const auto parsed = nlohmann::json::parse(line, nullptr, false);
  const std::string text = parsed.is_string() ? parsed.get<std::string>() : std::string(line);
  if (word == "usage") throw InputError(fmt::format("{}: {}", file.string(), text));
  return {Reply::kException, {}, "raised an exception", text};
}

}  // namespace

std::string wrong_shape(MatrixView output, size_t items, const Shape& shape) {
  return fmt::format("returned the wrong shape: {} instead of {}", shape_text(output, items),
                     shape_text(MatrixView(nullptr, shape.rows(), shape.width), shape.batch));
}

Reply reply_with(Stack output, const Shape& shape, bool is_lenient) {
  const bool is_one_item = output.items <= 1 && shape.batch <= 1;
  if (output.items == shape.batch || (is_lenient && is_one_item))
    return {Reply::kOutput, std::move(output.values)};
  return {Reply::kNoOutput, {}, wrong_shape(output.values, output.items, shape)};
}

Implementation command_implementation(const std::vector<std::string>& command, double timeout) {
  if (command.empty()) throw InputError("the command is empty");
  const auto connection = std::make_shared<Connection>(Connection{command});
  const auto run = [=](const Case& arguments) {
    return connection->ask(format_case_line(arguments), longest_reply(arguments.shape()), timeout,
                           [&](std::string_view line) { return parse_reply(line, arguments.shape()); });
  };
  std::vector<std::string> words{"--"};
  words.append_range(command);
  return {fmt::format("{}", fmt::join(command, " ")), run, [=] { connection->process.reset(); }, words};
}

Implementation python_implementation(const Path& file, const std::string& interpreter, double timeout) {
  if (!std::filesystem::is_regular_file(file)) throw InputError(file.string() + ": no such file");
  const auto connection =
      std::make_shared<Connection>(Connection{{interpreter, "-c", kRunner, file.string()}});
  const auto run = [=](const Case& arguments) {
    const auto parse = [&](std::string_view line) {
      return parse_runner_reply(line, arguments.shape(), file);
    };
    const size_t longest = longest_reply(arguments.shape());
    if (!connection->process) {
      Reply loaded = connection->ask({}, longest, std::max(timeout, kLeastImportTime), parse);
      if (loaded.kind == Reply::kException) {
        connection->process.reset();
        loaded.kind = Reply::kCrash;
        loaded.fault = fmt::format("raised an exception while {} (--python) was loading it", interpreter);
      }
      if (loaded.kind != Reply::kOutput) return loaded;
    }
    return connection->ask(runner_request(arguments), longest, timeout, parse);
  };
  return {file.string(), run, [=] { connection->process.reset(); }, {file.string()}};
}

}  // namespace resampler
