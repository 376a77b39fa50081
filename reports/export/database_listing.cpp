#include "reports/export/database_export.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <map>
#include <set>

#include "harness/benchmark/statistics.h"
#include "reports/format.h"

namespace hone::reports {
namespace {

using enum TableColumn::Alignment;
using TableRows = std::vector<std::vector<std::string>>;

std::string format_tuning_table(const db::Database& database) {
  struct TuningCounts {
    int trial_count = 0;
    std::set<std::string> workloads;
    std::set<std::string> models;
  };
  std::map<db::TuningKey, TuningCounts> counts_by_key;
  for (const db::Trial& trial : database.get_all_trials()) {
    ++counts_by_key[trial.key].trial_count;
    counts_by_key[trial.key].workloads.insert(trial.workload);
  }
  for (const db::PlanRecord& plan : database.get_all_plans()) counts_by_key[plan.key].models.insert(plan.model_name);
  if (counts_by_key.empty()) return "No trials or plans.\n";
  TableRows rows;
  for (const auto& [key, counts] : counts_by_key) {
    rows.push_back({key.target, std::to_string(key.thread_count), std::to_string(counts.trial_count),
                    std::to_string(counts.workloads.size()),
                    counts.models.empty() ? "-" : fmt::format("{}", fmt::join(counts.models, ", ")), key.code_version,
                    key.device});
  }
  return format_table(
      {{"Target"}, {"Threads", right}, {"Trials", right}, {"Layers", right}, {"Plans"}, {"Version"}, {"Device"}}, rows);
}

std::string format_run_table(const db::Database& database) {
  TableRows rows;
  for (const db::Series& series : database.get_series()) {
    const std::vector<db::BenchmarkRun> runs = database.get_runs(series, db::RunDetail::brief);
    const db::BenchmarkRun& latest = runs.back();
    const std::string result =
        latest.status == db::RunStatus::ok
            ? format_seconds(harness::compute_median(latest.samples)) + (latest.is_estimated ? " estimated" : "")
            : db::to_string(latest.status);
    rows.push_back({series.model, series.target, series.device, std::to_string(series.thread_count),
                    std::to_string(runs.size()), format_timestamp(latest.time_ms), result, latest.revision});
  }
  if (rows.empty()) return "No runs.\n";
  return format_table({{"Model"},
                       {"Target"},
                       {"Device"},
                       {"Threads", right},
                       {"Runs", right},
                       {"Latest"},
                       {"Result", right},
                       {"Revision"}},
                      rows);
}

}  // namespace

std::string format_database_contents(const db::Database& database) {
  return format_tuning_table(database) + "\n" + format_run_table(database);
}

std::string format_timestamp(std::int64_t time_ms) {
  return fmt::format("{:%Y-%m-%dT%H:%M:%S}.{:03}Z", fmt::gmtime(time_ms / 1000), time_ms % 1000);
}

}  // namespace hone::reports
