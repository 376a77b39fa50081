#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "nightly/nightly_run.h"
#include "session/api.h"
#include "support/error.h"
#include "support/files.h"
#include "support/machine_lock.h"
#include "support/process.h"
#include "support/stopwatch.h"
#include "support/text.h"

namespace hone::nightly {
namespace {

using nlohmann::json;

std::vector<db::BaselineTime> parse_baselines(const json& report) {
  std::vector<db::BaselineTime> baselines;
  for (const json& row : report.at("rows")) {
    db::BaselineTime baseline{row.at("name"), row.at("precision")};
    // A row that has a speedup is a command that was compared with the baselines, not a baseline.
    if (report.at("speedups").contains(baseline.name)) continue;
    baseline.failure = row.value("failure", "");
    if (baseline.failure.empty()) baseline.seconds = row.at("median_ms").get<double>() / 1000;
    baselines.push_back(baseline);
  }
  // The report's fastest baseline has the model's precision, so it identifies the comparable baselines.
  const auto best = std::ranges::find_if(baselines, [&](auto& row) { return report.at("fastest") == json(row.name); });
  for (db::BaselineTime& baseline : baselines) {
    baseline.is_comparable = best != baselines.end() && baseline.precision == best->precision && baseline.seconds > 0;
  }
  return baselines;
}

// Runs the "peers" command. Returns one failed baseline if the command cannot start or its output cannot be parsed.
std::vector<db::BaselineTime> time_baselines(Command command) {
  // The command may also time Hone, which must not wait for the lock that this process holds.
  command.arguments.insert(command.arguments.begin(), {"sh", "-c", R"(export HONE_TURNS=off; exec "$@")", "sh"});
  ProcessResult result;
  try {
    const MachineLock lock(MachineLock::Mode::exclusive);
    result = run_process(command);
    // The exit code is ignored: time_peers.py exits with 1 if one baseline fails, but still reports the others.
    return parse_baselines(json::parse(result.out));
  } catch (const EnvironmentError& error) {
    return {{.name = "peers", .failure = error.what()}};
  } catch (const json::exception&) {
    const std::string cause =
        result.is_success() ? "did not print the JSON of `time_peers.py --json`." : result.describe_failure();
    return {{.name = "peers", .failure = "the command " + cause}};
  }
}

// Runs a cell's commands, which share one deadline.
class CellRunner {
 public:
  CellRunner(const Cell& cell, const RunEnvironment& environment) : cell_(cell), environment_(environment) {}

  db::BenchmarkRun measure_cell() {
    db::BenchmarkRun run = run_steps();
    run.series = cell_.series;
    run.revision = environment_.revision;
    run.tuning_seconds = tuning_seconds_;
    if (run.status == db::RunStatus::ok && !cell_.peers_command.empty()) {
      std::cerr << "  timing the peers\n";
      run.baselines = time_baselines(make_command(cell_.peers_command));
    }
    return run;
  }

 private:
  // Returns the recorded run, or an untimed run that describes the first failure.
  db::BenchmarkRun run_steps() {
    try {
      const TemporaryDirectory scratch;
      const std::string prefix = scratch.path().string() + "/";
      run_step("tuning", {fmt::format("--budget={}s", cell_.budget_seconds), "--out=" + prefix + "out"}, prefix);
      if (cell_.budget_seconds > 0) tuning_seconds_ = stopwatch_.get_elapsed_seconds();
      run_step("verifying", {"verify"}, prefix);
      const std::string min_time = fmt::format("--benchmark_min_time={}", cell_.bench_seconds);
      run_step("timing", {"bench", "--record-in=" + prefix + "run.db", min_time}, prefix);
      const db::Database recorded(prefix + "run.db", db::Database::Access::read);
      return recorded.get_runs(recorded.get_series().at(0)).at(0);
    } catch (const CheckError& error) {
      return session::make_untimed_run(cell_.series, db::RunStatus::wrong, error.what());
    } catch (const EnvironmentError& error) {
      return session::make_untimed_run(cell_.series, db::RunStatus::failed, error.what());
    }
  }

  // Runs `tune` with `arguments`. Its exit code selects the error type, and its --error-file supplies the message.
  void run_step(std::string_view activity, std::vector<std::string> arguments, const std::string& file_prefix) const {
    constexpr int kCheckFailed = 1;
    std::cerr << fmt::format("  {}\n", activity);
    const std::string error_file = file_prefix + "error";
    arguments.insert(arguments.begin(), environment_.program.string());
    arguments.append_range(cell_.options);
    arguments.insert(arguments.end(), {"--db=" + environment_.database.string(), "--error-file=" + error_file});
    const ProcessResult result = run_process(make_command(arguments));
    if (result.is_success()) return;
    std::string cause = result.signal == 0 && fs::exists(error_file) ? read_file(error_file) : "";
    if (cause.ends_with('\n')) cause.pop_back();
    const std::string message = fmt::format("{}: {}", activity, cause.empty() ? result.describe_failure() : cause);
    if (result.exit_code == kCheckFailed) throw CheckError(message);
    throw EnvironmentError(message);
  }

  [[nodiscard]] Command make_command(const std::vector<std::string>& arguments) const {
    const double timeout_seconds = cell_.budget_seconds + cell_.timeout_seconds - stopwatch_.get_elapsed_seconds();
    return {arguments, environment_.working_directory, timeout_seconds};
  }

  const Cell& cell_;
  const RunEnvironment& environment_;
  Stopwatch stopwatch_;
  double tuning_seconds_ = 0;
};

}  // namespace

std::string format_series(const db::Series& series) {
  return fmt::format("{}, {}, {} on {}", series.model, series.target, format_count(series.thread_count, "thread"),
                     series.device);
}

void run_cell(const Cell& cell, const RunEnvironment& environment) {
  db::Database database(environment.database, db::Database::Access::write);
  std::cerr << format_series(cell.series) + "\n";
  const db::BenchmarkRun run = CellRunner(cell, environment).measure_cell();
  if (run.status != db::RunStatus::ok) std::cerr << fmt::format("  {}: {}\n", db::to_string(run.status), run.failure);
  database.add_runs({&run, 1});
}

}  // namespace hone::nightly
