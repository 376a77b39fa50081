#include "nightly/slurm.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <unistd.h>
#include <boost/algorithm/string/replace.hpp>

#include <limits>
#include <map>
#include <ostream>

#include "db/database.h"
#include "db/run_json.h"
#include "support/error.h"
#include "support/files.h"
#include "support/json.h"
#include "support/process.h"

namespace hone::nightly {

HONE_JSON_OBJECT(Cell, "series", self.series, "options", self.options, "remote", self.is_remote, "budget_seconds",
                 self.budget_seconds, "bench_seconds", self.bench_seconds, "timeout_seconds", self.timeout_seconds,
                 "peers_command", self.peers_command, "sbatch_options", self.sbatch_options)
HONE_JSON_OBJECT(RunEnvironment, "program", self.program, "folder", self.working_directory, "database", self.database,
                 "revision", self.revision)
HONE_JSON_OBJECT(NightlyRun, "workplace", self.environment, "cells", self.cells, "site", self.dashboard_directory,
                 "sbatch_options", self.sbatch_options)

namespace {

using ArgumentList = std::vector<std::string>;

// The job scripts contain no user-supplied text. They start in the job directory, which holds the run as kRunFile.
constexpr std::string_view kCellScript = R"(#!/bin/sh
exec "$1" nightly --job . --cell "$SLURM_ARRAY_TASK_ID" >>"cell-$SLURM_ARRAY_TASK_ID.log" 2>&1
)";
constexpr std::string_view kCollectScript = R"(#!/bin/sh
exec "$1" nightly --job . --error-file collect.error >>collect.log 2>&1
)";
constexpr std::string_view kRunFile = "night.json";

fs::path get_cell_database_path(const fs::path& job_directory, std::size_t index) {
  return job_directory / fmt::format("cell-{}.db", index);
}

NightlyRun read_submitted_run(const fs::path& job_directory) {
  const fs::path path = job_directory / kRunFile;
  try {
    return nlohmann::json::parse(read_file(path));
  } catch (const nlohmann::json::exception&) {
    throw UserError(
        fmt::format("'{}' is not from this Hone's `tune nightly --slurm`. Submit the config again.", path.string()));
  }
}

// Makes the option that directs Slurm's own messages, such as why it killed a job, to the log. Slurm expands the whole
// absolute path as a pattern, and a backslash anywhere in that path disables the %a that an array needs.
std::string make_output_option(const fs::path& directory, std::string_view pattern) {
  if (directory.string().contains('\\')) return "--output=/dev/null";
  return fmt::format("--output={}/{}", boost::replace_all_copy(directory.string(), "%", "%%"), pattern);
}

// Makes the scancel command from sbatch's output, which is "ID", or "ID;CLUSTER" for a job on another cluster.
ArgumentList make_cancel_command(const std::string& output) {
  const std::string line = output.substr(0, output.find('\n'));
  const std::size_t end = line.find(';');
  if (end == std::string::npos) return {"scancel", line};
  return {"scancel", "--clusters=" + line.substr(end + 1), line.substr(0, end)};
}

// Creates a run's job directory, and submits the run's jobs.
class SlurmSubmission {
 public:
  explicit SlurmSubmission(const NightlyRun& run)
      : run_(run),
        directory_(fmt::format("{}-jobs/{:%Y%m%d-%H%M%S}-{}", run.environment.database.string(),
                               fmt::gmtime(db::get_unix_time_ms() / 1000), getpid())) {
    for (std::size_t i = 0; i < run.cells.size(); ++i) arrays_[make_sbatch_options(run.cells[i])].push_back(i);
    write_file(directory_ / kRunFile, format_json(run));
    write_file(directory_ / "cell.sh", kCellScript);
    write_file(directory_ / "collect.sh", kCollectScript);
  }

  [[nodiscard]] const fs::path& directory() const { return directory_; }
  [[nodiscard]] const ArgumentList& array_job_ids() const { return array_job_ids_; }

  // Submits one job array per distinct resource request. A task's index in its array is its cell's index.
  void submit_arrays() {
    for (const auto& [resources, cells] : arrays_) {
      ArgumentList options = resources;
      const bool is_serialized = run_.cells[cells.front()].is_remote;
      options.push_back(fmt::format("--array={}{}", fmt::join(cells, ","), is_serialized ? "%1" : ""));
      options.push_back(make_output_option(directory_, "cell-%a.log"));
      const ProcessResult result = run_sbatch(options, "cell.sh");
      array_job_ids_.push_back(get_job_id(result));
      cancel_commands_.push_back(make_cancel_command(result.out));
    }
  }

  [[nodiscard]] ProcessResult submit_collector(bool should_wait) const {
    ArgumentList options{"--job-name=hone-collect"};
    options.append_range(run_.sbatch_options);
    options.push_back(fmt::format("--dependency=afterany:{}", fmt::join(array_job_ids_, ":")));
    options.push_back(make_output_option(directory_, "collect.log"));
    if (should_wait) options.emplace_back("--wait");
    return run_sbatch(options, "collect.sh");
  }

  // Returns the job ID that sbatch printed. If Slurm rejected the job, cancels the earlier jobs and throws.
  [[nodiscard]] std::string get_job_id(const ProcessResult& result) const {
    std::string id = result.out.substr(0, result.out.find_first_not_of("0123456789"));
    if (!id.empty()) return id;
    for (const ArgumentList& command : cancel_commands_) run_process({command});
    fs::remove_all(directory_);
    throw EnvironmentError(
        fmt::format("Slurm rejected a job, so no cell was submitted. Check the \"slurm\" options.\n{}",
                    result.err.substr(0, result.err.find('\n'))));
  }

 private:
  [[nodiscard]] ProcessResult run_sbatch(const ArgumentList& options, const std::string& script) const {
    ArgumentList arguments{"sbatch", "--parsable", "--requeue", "--open-mode=append"};
    arguments.append_range(options);
    arguments.insert(arguments.end(), {"--chdir=" + directory_.string(), script, run_.environment.program.string()});
    try {
      return run_process({arguments, directory_, std::numeric_limits<double>::infinity()});
    } catch (const EnvironmentError&) {
      fs::remove_all(directory_);
      throw EnvironmentError("cannot start 'sbatch'. Submit from a machine that has Slurm, or omit --slurm.");
    }
  }

  const NightlyRun& run_;
  fs::path directory_;
  std::map<ArgumentList, std::vector<std::size_t>> arrays_;  // The cell indices, keyed by sbatch options.
  ArgumentList array_job_ids_;
  std::vector<ArgumentList> cancel_commands_;
};

// Merges the cell's database at `path`, and returns whether that database contained a run.
bool merge_cell_database(db::Database& database, const fs::path& path) {
  try {
    const db::Database cell(path, db::Database::Access::read);
    database.merge_from(cell);
    return !cell.get_series().empty();
  } catch (const UserError&) {
    return false;  // A node that crashed may have left a corrupt file.
  }
}

}  // namespace

void submit_to_slurm(const NightlyRun& run, bool should_wait, std::ostream& out) {
  const db::Database database(run.environment.database, db::Database::Access::write);  // Validate the database first.
  SlurmSubmission submission(run);
  submission.submit_arrays();
  out << fmt::format("Submitted the cells as job {}. Logs: {}\n", fmt::join(submission.array_job_ids(), ", "),
                     submission.directory().string())
      << std::flush;
  const ProcessResult result = submission.submit_collector(should_wait);
  const std::string collector = submission.get_job_id(result);
  if (!should_wait) {
    out << fmt::format("Job {} will merge their results.\n", collector);
    return;
  }
  const fs::path log = submission.directory() / "collect.log";
  if (!fs::exists(log)) throw EnvironmentError(fmt::format("job {} ended before it merged the results.", collector));
  out << read_file(log);
  const std::string message = fmt::format("job {} exited with code {}.", collector, result.exit_code);
  // sbatch also exits with 1 for a job that a signal killed. Only a collector that ran to completion writes its error.
  const bool has_reported_error = fs::exists(submission.directory() / "collect.error");
  if (result.exit_code == 1 && has_reported_error) throw CheckError(message);
  if (!result.is_success()) throw EnvironmentError(message);
}

void run_submitted_cell(const fs::path& job_directory, std::size_t index) {
  const NightlyRun run = read_submitted_run(job_directory);
  if (index >= run.cells.size()) {
    throw UserError(fmt::format("--cell cannot be {}; expected 0 to {}.", index, run.cells.size() - 1));
  }
  RunEnvironment environment = run.environment;
  environment.database = fs::absolute(get_cell_database_path(job_directory, index));
  db::Database(environment.database, db::Database::Access::write)
      .merge_from(db::Database(run.environment.database, db::Database::Access::read),
                  db::Database::MergeScope::without_runs);
  run_cell(run.cells[index], environment);
}

void collect_results(const fs::path& job_directory, std::ostream& out) {
  const NightlyRun run = read_submitted_run(job_directory);
  db::Database database(run.environment.database, db::Database::Access::write);
  std::vector<db::BenchmarkRun> lost_runs;
  for (std::size_t i = 0; i < run.cells.size(); ++i) {
    if (merge_cell_database(database, get_cell_database_path(job_directory, i))) continue;
    const fs::path log = fs::canonical(job_directory) / fmt::format("cell-{}.log", i);
    lost_runs.push_back({.series = run.cells[i].series,
                         .time_ms = db::get_unix_time_ms(),
                         .revision = run.environment.revision,
                         .status = db::RunStatus::failed,
                         .failure = fmt::format("its Slurm job ended without a result. See '{}'.", log.string())});
  }
  database.add_runs(lost_runs);
  // The run file is removed first, so that a second collection fails instead of recording every cell as lost.
  fs::remove(job_directory / kRunFile);
  for (std::size_t i = 0; i < run.cells.size(); ++i) fs::remove(get_cell_database_path(job_directory, i));
  report_results(run, out);
}

}  // namespace hone::nightly
