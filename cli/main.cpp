#include <fmt/ranges.h>
#include <malloc.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>

#include "reports.hpp"
#include "resampler/text.hpp"
#include "terminal.hpp"

namespace resampler::cli {
namespace {

using Run = int (*)(const Settings&);

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "resampler-oracle " RESAMPLER_VERSION);
    app_.footer("Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive.");
    add_forward();
    add_check();
    add_generate();
    add_compare();
    add_golden();
    add_fuzz();
  }

  int run(std::vector<std::string> words) {
    settings_.program = words.at(0);
    remove_old_reports(words);
    const auto dashes = std::ranges::find(words, "--");
    if (dashes != words.end() && words[1] == "check") {
      settings_.command.assign(dashes + 1, words.end());
      words.erase(dashes, words.end());
    }
    try {
      app_.parse(std::vector(words.rbegin(), words.rend() - 1));
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      throw InputError(fmt::format("{}; see --help", error.what()));
    }
    if (chosen_ == nullptr) throw InputError("a command is needed\n\n" + app_.help());
    limit_threads(settings_.threads);
    const ProgressDisplay progress;
    return chosen_(settings_);
  }

 private:
  CLI::App& add_command(CLI::App& parent, const char* name, const char* help, Run run) {
    parent.require_subcommand(0, 1);
    CLI::App& app = *parent.add_subcommand(name, help)->callback([this, run] { chosen_ = run; });
    add_count(app, "--threads", settings_.threads, 1,
              "Default: $RESAMPLER_ORACLE_THREADS, or the cores that may be used");
    return app;
  }

  /// An option whose text `set` converts.
  static void add_value(CLI::App& app, const std::string& name, const char* type, const std::string& help,
                        const std::function<void(const std::string&)>& set) {
    app.add_option_function<std::string>(name, set, help)->type_name(type);
  }

  /// CLI11 itself would read 010 as 8 and wrap -1 round.
  template <class Target>
  static void add_count(CLI::App& app, const std::string& name, Target& target, std::uint64_t least,
                        const char* help) {
    add_value(app, name, "N", help, [&target, name, least](const std::string& text) {
      std::uint64_t value = 0;
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
      if (error != std::errc{} || *end != '\0' || value < least) {
        throw InputError(fmt::format("{}: '{}' is not a whole number of {} or more", name, text, least));
      }
      target = value;
    });
  }

  void add_case(CLI::App& app, const char* help) {
    app.add_option("CASE", settings_.input, help)->required();
    add_count(app, "--heads", settings_.heads, 1, "num_heads, for a case that does not store it");
  }

  void add_contract(CLI::App& app) {
    Contract& contract = settings_.check.suite.contract;
    add_value(app, "--dtype", "TYPE",
              "Unrounded outputs in float64, float32, float16 or bfloat16; without it, 4 exact decimals",
              [&](const std::string& name) { contract.dtype = parse_dtype(name); });
    add_value(app, "--compute", "TYPE",
              "With a wider --dtype: operands of products are rounded to tf32, float16 or bfloat16",
              [&](const std::string& name) { contract.compute = parse_compute(name); });
    app.add_flag("--rounded", contract.rounded, "With --dtype: outputs are rounded to 4 decimals");
  }

  void add_seed(CLI::App& app) {
    add_count(app, "--seed", settings_.check.suite.seed, 0, "Seed of the generated cases (default 1)");
  }

  void add_suite(CLI::App& app) {
    SuiteOptions& suite = settings_.check.suite;
    add_contract(app);
    add_seed(app);
    add_count(app, "--cases", suite.cases, 1, "Cases in all (default: all that the plan has)");
    const auto add_limit = [&](const std::string& name, const std::string& what, const char* type = "SIZES") {
      add_value(app, name, type, what,
                [&suite, name](const std::string& text) { suite.limits.set(name, text); });
    };
    std::vector<std::string_view> models = collect(kNamedBlocks, &NamedBlock::name);
    // CLI11 applies options in this order, and --preset needs the block.
    add_limit("--block",
              fmt::format("What the code computes: any of {}; or a model's block: {}",
                          fmt::join(kFeatureNames, ", "), fmt::join(models, ", ")),
              "LIST");
    add_limit("--eps", "Of the norms (default: the model's, or 1e-5)", "NUMBER");
    add_limit("--scale", "The only scale to send, with scale in the block", "NUMBER");
    add_limit("--n-latents", "Supported numbers of latents: a value (64), list (32,64) or range (1-8)");
    add_limit("--n-feats", "Supported numbers of feats; 0 is sent only if listed");
    add_limit("--heads", "Supported numbers of heads");
    add_limit("--head-width", "Supported head widths");
    add_limit("--width", "Supported model widths d, if not heads x head width");
    add_limit("--batch", "Supported numbers of items");
    add_limit("--key-heads", "Supported numbers of key heads");
    add_limit("--feats-width", "Supported widths of the feats");
    std::vector<std::string_view> presets = collect(kPresets, &Preset::name);
    add_limit("--preset", fmt::format("A real model's shape: {}", fmt::join(presets, ", ")), "NAME");
  }

  void add_reports(CLI::App& app) {
    app.add_option("--json", settings_.json_report, "Write a JSON report; - is stdout")->type_name("FILE");
    app.add_option("--html", settings_.html_report, "Write the report as one web page; - is stdout")
        ->type_name("FILE");
    add_junit(app);
  }

  void add_junit(CLI::App& app) {
    app.add_option("--junit", settings_.junit_report, "Write a JUnit XML report; - is stdout")
        ->type_name("FILE");
  }

  void add_forward() {
    CLI::App& app = add_command(app_, "forward", "Print the answer to a case", run_forward);
    add_case(app, "A JSON, safetensors or .npz case; - is stdin");
    app.add_option("--engine", settings_.engine, "Default proven; the digits of fast are not guaranteed")
        ->check(CLI::IsMember({"proven", "reference", "fast"}));
  }

  void add_check() {
    CLI::App& app = add_command(app_, "check", "Test a Python solution, or after -- any command", run_check);
    app.add_option("SOLUTION", settings_.input, "A .py file that defines resampler_forward");
    app.footer(
        "After --, a COMMAND reads one JSON case per line on stdin and writes one nested list per line.");
    add_suite(app);
    add_reports(app);
    add_value(app, "--case", "FILE", "Run only this case",
              [this](const std::string& file) { settings_.check.only_case = file; });
    add_value(app, "--golden", "DIR", "Run these golden files in place of the suite",
              [this](const std::string& folder) { settings_.check.goldens = folder; });
    add_value(app, "--save-dir", "DIR", "Where a failing case is saved (default counterexamples)",
              [this](const std::string& folder) { settings_.check.save_dir = folder; });
    app.add_option("--timeout", settings_.timeout, "Seconds for each case (default 20)")
        ->type_name("SECONDS")
        ->each([](const std::string& text) {
          if (!(std::strtod(text.c_str(), nullptr) > 0)) {
            throw CLI::ValidationError("must be a number above 0");
          }
        });
    app.add_option("--python", settings_.python, "The interpreter for SOLUTION (default python3)")
        ->envname("RESAMPLER_ORACLE_PYTHON");
  }

  void add_generate() {
    CLI::App& app = add_command(app_, "generate", "Write check's cases, to run somewhere else", run_generate);
    app.add_option("DIR", settings_.folder, "A new or empty folder")->required();
    add_suite(app);
    app.add_option("--format", settings_.format, "Default json")
        ->check(CLI::IsMember({"json", "safetensors"}));
  }

  void add_compare() {
    CLI::App& app = add_command(app_, "compare", "Judge saved outputs", run_compare);
    add_case(app, "A case, or a folder of cases");
    app.add_option("OUTPUT", settings_.output, "Its output, or a folder of outputs named like their cases")
        ->required();
    add_contract(app);
    add_reports(app);
  }

  void add_golden() {
    CLI::App& golden = *app_.add_subcommand("golden", "Verify, regenerate or add golden files");
    CLI::App& verify = add_command(golden, "verify", "Compare stored answers with true ones; never writes",
                                   run_golden_verify);
    CLI::App& regenerate =
        add_command(golden, "regenerate", "Rewrite the files whose answers differ", run_golden_regenerate);
    CLI::App& add = add_command(golden, "add", "Store cases with their answers", run_golden_add);
    add_junit(verify);
    add_case(add, "A case or a folder of cases; - is stdin");
    add_value(add, "--why", "TEXT", "Why the case exists",
              [this](const std::string& text) { settings_.why = text; });
    add_value(add, "--name", "NAME", "The new file's name, without .json (default: the case's)",
              [this](const std::string& text) { settings_.name = text; });
    for (CLI::App* app : {&verify, &regenerate, &add}) {
      app->add_option("DIR", settings_.folder, "Default golden/cases");
      app->add_option("--engine", settings_.engine,
                      "Default: reference for small cases, proven for large ones")
          ->check(CLI::IsMember({"reference", "proven"}));
    }
  }

  void add_fuzz() {
    CLI::App& app =
        add_command(app_, "fuzz", "Test our fast and proven engines against our reference", run_fuzz);
    add_seed(app);
    add_count(app, "--cases", settings_.fuzz_cases, 1, "Default 1000");
  }

  CLI::App app_{"Exact answers for one Perceiver Resampler block, and a judge for implementations of it.",
                "resampler-oracle"};
  Settings settings_;
  Run chosen_ = nullptr;
};

/// By default glibc maps each large matrix afresh, and the page faults take a fifth of a check's time.
void reuse_large_blocks() {
#ifdef __GLIBC__
  mallopt(M_ARENA_MAX, 1);  // Only the first arena holds blocks of over 64 MB.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
#endif
}

int run(int argc, char** argv) {
  std::signal(SIGCHLD, SIG_DFL);  // If our caller ignores it, no child's exit status is kept.
  reuse_large_blocks();
  std::string message;
  int error_code = kExitBadInput;
  try {
    const int code = CommandLine().run({argv, argv + argc});
    raise_deferred_signal();
    return code;
  } catch (const Interrupted&) {
    message = "interrupted";
  } catch (const std::bad_alloc&) {
    message = "out of memory";
  } catch (const Undecided& error) {
    message = error.what();
    error_code = kExitInconclusive;
  } catch (const std::exception& error) {
    message = error.what();
  }
  raise_deferred_signal();
  fmt::print(stderr, "resampler-oracle: error: {}\n", printable(message));
  return error_code;
}

}  // namespace
}  // namespace resampler::cli

int main(int argc, char** argv) { return resampler::cli::run(argc, argv); }
