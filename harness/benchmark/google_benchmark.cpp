#include "harness/benchmark/google_benchmark.h"

#include <benchmark/benchmark.h>
#include <fmt/core.h>
#include <regex.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <sstream>
#include <string_view>
#include <type_traits>

#include "support/arithmetic.h"
#include "support/error.h"
#include "support/text.h"

namespace hone::harness {
namespace {

// Returns whether `text` matches, or nullopt if `pattern` is not a POSIX extended regular expression.
std::optional<bool> search_regex(const std::string& pattern, const std::string& text) {
  regex_t compiled;
  if (regcomp(&compiled, pattern.c_str(), REG_EXTENDED | REG_NOSUB) != 0) return std::nullopt;
  const bool found = regexec(&compiled, text.c_str(), 0, nullptr, 0) == 0;
  regfree(&compiled);
  return found;
}

struct FlagSyntax {
  std::string_view pattern;
  std::string_view expected;
};

constexpr std::string_view kFlagPrefix = "--benchmark_";

const std::map<std::string, FlagSyntax>& get_flag_syntax_table() {
  constexpr FlagSyntax kBoolean{"|true|false|yes|no|1|0", "true or false"};
  constexpr FlagSyntax kSeconds{R"(([0-9]{1,6}(\.[0-9]{0,12})?|\.[0-9]{1,12})([eE]-[0-9])?s?)", "seconds, such as 0.5"};
  constexpr FlagSyntax kFormat{"console|json|csv", "console, json or csv"};
  static const std::map<std::string, FlagSyntax> flags{
      {"color", {"|auto|true|false|yes|no|1|0", "auto, true or false"}},
      {"context", {"[^=,]+=[^=,]*(,[^=,]+=[^=,]*)*", "comma-separated KEY=VALUE pairs"}},
      {"counters_tabular", kBoolean},
      {"display_aggregates_only", kBoolean},
      {"enable_random_interleaving", kBoolean},
      {"filter", {".*", "a regular expression"}},
      {"format", kFormat},
      {"list_tests", kBoolean},
      {"min_time", kSeconds},
      {"min_warmup_time", kSeconds},
      {"out", {".+", "a writable file"}},
      {"out_format", kFormat},
      {"repetitions", {"[1-9][0-9]{0,5}", "a number from 1 to 999999"}},
      {"report_aggregates_only", kBoolean},
      {"time_unit", {"ns|us|ms|s", "ns, us, ms or s"}}};
  return flags;
}

bool is_writable(const fs::path& file) {
  std::error_code ignored;
  if (fs::is_directory(file, ignored)) return false;
  const auto tested_path = fs::exists(file, ignored) ? file : file.parent_path() / ".";
  return access(tested_path.c_str(), W_OK) == 0;
}

// A leading minus sign inverts a filter.
std::optional<bool> match_filter(const std::string& filter, const std::string& benchmark) {
  if (filter == "all") return true;
  const bool is_inverted = filter.starts_with('-');
  const std::optional<bool> found = search_regex(filter.substr(is_inverted ? 1 : 0), benchmark);
  return found ? std::optional(*found != is_inverted) : std::nullopt;
}

bool is_valid_flag(const std::string& name, const std::string& value) {
  if (search_regex(fmt::format("^({})$", get_flag_syntax_table().at(name).pattern), value) != true) return false;
  if (name == "filter") return match_filter(value, "").has_value();
  return name != "out" || is_writable(value);
}

[[noreturn]] void reject_unknown_flag(const std::string& option) {
  std::vector<std::string> choices;
  for (const auto& [name, syntax] : get_flag_syntax_table()) choices.push_back(fmt::format("{}{}", kFlagPrefix, name));
  throw UserError(fmt::format("unknown option '{}'; expected one of Hone's or Google Benchmark's.{}", option,
                              suggest_spelling(option, choices)));
}

// Google Benchmark's flags, validated here because its own parser exits the process on an invalid value.
class BenchmarkFlags {
 public:
  // Throws UserError for an unknown flag or an invalid value. If a flag is repeated, its last value applies.
  explicit BenchmarkFlags(std::span<const std::string> flags) {
    for (const std::string& flag : flags) {
      const std::size_t equals = flag.find('=');
      const std::string option = flag.substr(0, equals);
      const std::string name = option.starts_with(kFlagPrefix) ? option.substr(kFlagPrefix.size()) : "";
      if (!get_flag_syntax_table().contains(name)) reject_unknown_flag(option);
      const std::string value = equals == std::string::npos ? "" : flag.substr(equals + 1);
      if (!is_valid_flag(name, value)) {
        throw UserError(fmt::format("{} cannot be '{}'; expected {}, after an equals sign.", option, value,
                                    get_flag_syntax_table().at(name).expected));
      }
      values_[name] = value;
    }
  }

  // `name` omits the prefix "--benchmark_".
  [[nodiscard]] std::optional<std::string> get_string(const std::string& name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? std::nullopt : std::optional(found->second);
  }

  [[nodiscard]] std::optional<double> get_number(const std::string& name) const {
    return get_string(name).transform([](const std::string& value) { return std::stod(value); });
  }

  [[nodiscard]] std::optional<bool> get_bool(const std::string& name) const {
    const std::optional<std::string> value = get_string(name);
    if (!value || value == "auto") return std::nullopt;
    return value != "false" && value != "no" && value != "0";
  }

  [[nodiscard]] bool is_selected(const std::string& benchmark) const {
    return match_filter(get_string("filter").value_or("all"), benchmark).value_or(false);
  }

 private:
  std::map<std::string, std::string> values_;
};

// As in Google Benchmark, --benchmark_min_time applies to each requested repetition.
RoundLimits get_round_limits(const BenchmarkFlags& flags) {
  const std::optional<double> repetitions = flags.get_number("repetitions");
  const std::optional<double> min_time = flags.get_number("min_time");
  return {.min_seconds = min_time ? *min_time * repetitions.value_or(1) : 1,
          .min_count = static_cast<int>(repetitions.value_or(2))};
}

std::vector<double> sample_library(const ModelRun& run, const aot::EmittedLibrary& library,
                                   const BenchmarkFlags& flags) {
  const RoundLimits rounds = get_round_limits(flags);
  double warmup_seconds = flags.get_number("min_warmup_time").value_or(0);
  std::vector<double> samples =
      run_library(run, library, {rounds.min_seconds + warmup_seconds, rounds.min_count}).seconds;
  auto first = samples.begin();
  while (warmup_seconds > 0 && samples.end() - first > rounds.min_count) warmup_seconds -= *first++;
  samples.erase(samples.begin(), first);
  return samples;
}

// Every result has the same sample count, because Google Benchmark has one repetition count for all benchmarks.
std::vector<BenchmarkResult> collect_samples(const ModelRun& run, const aot::Plan& plan,
                                             const aot::EmittedLibrary& library, std::span<const std::string> names,
                                             const BenchmarkFlags& flags) {
  std::vector<BenchmarkResult> results;
  RoundLimits layer_rounds = get_round_limits(flags);
  if (flags.is_selected(names.front())) {
    results.push_back({names.front(), sample_library(run, library, flags)});
    layer_rounds = {.min_seconds = 0, .min_count = static_cast<int>(results.front().seconds.size())};
  }
  std::vector<PlanTimings> times;
  for (std::size_t layer = 0; layer + 1 < names.size(); ++layer) {
    if (!flags.is_selected(names[layer + 1])) continue;
    if (times.empty()) times = time_plans(run, {&plan, 1}, layer_rounds);
    results.push_back({names[layer + 1], times.front().layer_seconds[layer]});
  }
  return results;
}

// Replays samples that were measured on the device through Google Benchmark's manual timing.
class ReplayedBenchmark final : public benchmark::internal::Benchmark {
 public:
  ReplayedBenchmark(const BenchmarkResult& result, std::int64_t iterations, std::optional<double> inferences_per_second)
      : Benchmark(result.name.c_str()), samples_(result.seconds), inferences_per_second_(inferences_per_second) {
    UseManualTime()->Iterations(iterations);
    ComputeStatistics("min", [](const std::vector<double>& values) { return compute_quantile(values, 0); });
    ComputeStatistics("p90", [](const std::vector<double>& values) { return compute_quantile(values, 0.9); });
    ComputeStatistics("p99", [](const std::vector<double>& values) { return compute_quantile(values, 0.99); });
  }

  void Run(benchmark::State& state) override {
    while (state.KeepRunning()) state.SetIterationTime(samples_[next_index_++ % samples_.size()]);
    if (inferences_per_second_) state.counters["inferences_per_second"] = *inferences_per_second_;
  }

 private:
  std::vector<double> samples_;
  std::optional<double> inferences_per_second_;
  std::size_t next_index_ = 0;
};

// Google Benchmark's flags are process-wide, so every flag is set on every call. The flags that select what to time
// have already been applied.
void initialize_google_benchmark(const BenchmarkFlags& flags, std::size_t repetitions, bool is_console) {
  std::vector<std::string> arguments{"--benchmark_filter=all", "--benchmark_list_tests=false",
                                     "--benchmark_min_warmup_time=0",
                                     fmt::format("--benchmark_repetitions={}", repetitions)};
  const auto add_flag = [&](const std::string& name, const auto& value) {
    arguments.push_back(fmt::format("--benchmark_{}={}", name, value));
  };
  add_flag("display_aggregates_only", flags.get_bool("display_aggregates_only").value_or(is_console));
  add_flag("report_aggregates_only", flags.get_bool("report_aggregates_only").value_or(false));
  add_flag("enable_random_interleaving", false);  // Interleaving would only reorder the recorded samples.
  add_flag("time_unit", flags.get_string("time_unit").value_or("ms"));
  add_flag("out", flags.get_string("out").value_or(""));
  if (const auto context = flags.get_string("context")) add_flag("context", *context);

  static std::string program = "tune bench";  // Google Benchmark keeps a pointer to this string.
  std::vector<char*> pointers{program.data()};
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  int count = static_cast<int>(pointers.size());
  benchmark::Initialize(&count, pointers.data());
}

// Removes the iteration count from benchmark names, because it varies and comparison tools match runs by name. On the
// console, the only aggregate that shows the inference rate is the median, from which the rate is derived, and
// the median is a layer's only aggregate.
template <class Reporter>
class StableNameReporter final : public Reporter {
 public:
  using Reporter::Reporter;

  void ReportRuns(const std::vector<benchmark::BenchmarkReporter::Run>& reports) override {
    std::vector<benchmark::BenchmarkReporter::Run> renamed;
    for (auto run : reports) {
      run.run_name.iterations.clear();
      const bool is_other_aggregate = run.run_type == Reporter::Run::RT_Aggregate && run.aggregate_name != "median";
      if (std::is_same_v<Reporter, benchmark::ConsoleReporter> && is_other_aggregate) {
        const bool is_layer = run.run_name.function_name.contains('/');
        if (is_layer) continue;
        run.counters.clear();
      }
      renamed.push_back(std::move(run));
    }
    Reporter::ReportRuns(renamed);
  }
};

std::unique_ptr<benchmark::BenchmarkReporter> make_reporter(const std::string& format, const BenchmarkFlags& flags,
                                                            bool use_color) {
  if (format == "json") return std::make_unique<StableNameReporter<benchmark::JSONReporter>>();
  BENCHMARK_DISABLE_DEPRECATED_WARNING
  using CsvReporter = StableNameReporter<benchmark::CSVReporter>;
  if (format == "csv") return std::unique_ptr<benchmark::BenchmarkReporter>(new CsvReporter);
  BENCHMARK_RESTORE_DEPRECATED_WARNING
  using ConsoleReporter = StableNameReporter<benchmark::ConsoleReporter>;
  const bool is_tabular = flags.get_bool("counters_tabular").value_or(false);
  if (use_color)
    return std::make_unique<ConsoleReporter>(is_tabular ? ConsoleReporter::OO_ColorTabular : ConsoleReporter::OO_Color);
  return std::make_unique<ConsoleReporter>(is_tabular ? ConsoleReporter::OO_Tabular : ConsoleReporter::OO_None);
}

// Each run is one repetition, unless --benchmark_repetitions is set or the runs exceed kMaxRepetitions.
std::size_t count_repetitions(std::size_t samples, const BenchmarkFlags& flags) {
  constexpr std::size_t kMaxRepetitions = 1000;
  const std::optional<double> requested = flags.get_number("repetitions");
  return requested ? static_cast<std::size_t>(*requested) : samples / ceil_div(samples, kMaxRepetitions);
}

}  // namespace

void validate_benchmark_flags(std::span<const std::string> flags) { static_cast<void>(BenchmarkFlags(flags)); }

std::vector<BenchmarkResult> run_benchmarks(const ModelRun& run, const aot::Plan& plan,
                                            const aot::EmittedLibrary& library, const BenchmarkOptions& options,
                                            std::ostream& out) {
  const BenchmarkFlags flags(options.flags);
  std::vector<std::string> names{library.name};
  if (options.per_layer) {
    for (const Layer& layer : run.model.layers) names.push_back(fmt::format("{}/{}", library.name, layer.name));
  }
  if (flags.get_bool("list_tests").value_or(false)) {
    for (const std::string& name : names) {
      if (flags.is_selected(name)) out << name << '\n';
    }
    return {};
  }
  std::vector<BenchmarkResult> results = collect_samples(run, plan, library, names, flags);
  if (results.empty()) {
    throw UserError(fmt::format("--benchmark_filter={} matches no benchmark. List them with --benchmark_list_tests.",
                                flags.get_string("filter").value_or("")));
  }

  const std::string format = options.json ? "json" : flags.get_string("format").value_or("console");
  const std::size_t samples = results.front().seconds.size();
  const std::size_t repetitions = count_repetitions(samples, flags);
  initialize_google_benchmark(flags, repetitions, format == "console");
  const Shape& shape = run.model.graph.inputs.front().shape;
  const double batch = shape.size() > 1 ? static_cast<double>(shape.front()) : 1;
  for (const BenchmarkResult& result : results) {
    // Every repetition reports the median rate; per-run rates would put the lowest rate next to the lowest time.
    const auto rate =
        result.name == library.name ? std::optional(batch / compute_median(result.seconds)) : std::nullopt;
    const auto iterations = static_cast<std::int64_t>(samples / repetitions);
    benchmark::internal::RegisterBenchmarkInternal(
        std::make_unique<ReplayedBenchmark>(result, iterations, rate).release());
  }
  const bool is_terminal = &out == &std::cout && isatty(STDOUT_FILENO) != 0;
  const auto reporter = make_reporter(format, flags, flags.get_bool("color").value_or(is_terminal));
  reporter->SetOutputStream(&out);
  // The reporter's preamble is discarded: it describes the host, which may not be the device that was timed.
  std::ostringstream preamble;
  reporter->SetErrorStream(&preamble);
  const std::string file_format = flags.get_string("out_format").value_or("json");
  const auto file_reporter = flags.get_string("out") ? make_reporter(file_format, flags, false) : nullptr;
  benchmark::RunSpecifiedBenchmarks(reporter.get(), file_reporter.get());
  benchmark::ClearRegisteredBenchmarks();
  return results;
}

}  // namespace hone::harness
