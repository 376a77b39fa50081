#include "nightly/nightly_run.h"

#include <fmt/format.h>

#include <ostream>

#include "harness/benchmark/statistics.h"
#include "reports/dashboard/changes.h"
#include "reports/dashboard/site.h"
#include "reports/format.h"
#include "support/error.h"
#include "support/text.h"

namespace hone::nightly {
namespace {

std::string describe_result(const db::BenchmarkRun& run) {
  if (run.status != db::RunStatus::ok) return fmt::format("{}\n  {}\n", db::to_string(run.status), run.failure);
  std::string text =
      reports::format_seconds(harness::compute_median(run.samples)) + (run.is_estimated ? ", estimated\n" : "\n");
  for (const db::BaselineTime& baseline : run.baselines) {
    text += fmt::format("  {}: {}\n", baseline.name,
                        baseline.failure.empty() ? reports::format_seconds(baseline.seconds) : baseline.failure);
  }
  return text;
}

}  // namespace

void run_locally(const NightlyRun& run, std::ostream& out) {
  for (const Cell& cell : run.cells) run_cell(cell, run.environment);
  report_results(run, out);
}

void report_results(const NightlyRun& run, std::ostream& out) {
  const db::Database database(run.environment.database, db::Database::Access::read);
  std::size_t wrong_count = 0;
  std::size_t failed_count = 0;
  std::size_t regression_count = 0;
  for (const Cell& cell : run.cells) {
    const std::vector<db::BenchmarkRun> runs = database.get_runs(cell.series);
    const db::BenchmarkRun& latest = runs.at(runs.size() - 1);
    wrong_count += latest.status == db::RunStatus::wrong ? 1 : 0;
    failed_count += latest.status == db::RunStatus::failed ? 1 : 0;
    out << fmt::format("{}: {}", format_series(cell.series), describe_result(latest));
    for (const reports::PerformanceChange& change : reports::find_changes(runs)) {
      if (change.is_active) {
        out << fmt::format("  {}: {}\n", reports::get_change_title(change), reports::describe_change(change));
      }
      regression_count += change.is_regression() ? 1 : 0;
    }
  }
  if (!run.dashboard_directory.empty()) {
    reports::write_site(database, run.dashboard_directory);
    out << fmt::format("Dashboard: {}\n", (run.dashboard_directory / "index.html").string());
  }

  std::vector<std::string> problems;
  if (wrong_count > 0) problems.push_back(format_count(wrong_count, "wrong result"));
  if (regression_count > 0) problems.push_back(format_count(regression_count, "confirmed regression"));
  if (failed_count > 0) problems.push_back(format_count(failed_count, "failed cell"));
  const std::string message = fmt::format("the nightly run has {}.", fmt::join(problems, ", "));
  if (wrong_count + regression_count > 0) throw CheckError(message);
  if (failed_count > 0) throw EnvironmentError(message);
}

}  // namespace hone::nightly
