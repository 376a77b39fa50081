#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "db/run.h"
#include "reports/dashboard/changes.h"

namespace hone::reports {

struct Alert {
  enum class Severity : std::uint8_t { error, warning, note, good };  // The severity levels, highest first.
  Severity severity = Severity::note;
  std::string title;
  std::string text;
  std::int64_t time_ms = 0;
};

// The current state of a series, as the overview page and summary.md show it.
struct SeriesStatus {
  db::BenchmarkRun latest_run;
  std::optional<db::BenchmarkRun> latest_timed_run;  // The latest run whose status is ok.
  std::vector<Alert> alerts;
};

// `runs` is one series, oldest first and not empty. `newest_ms` is the time of the latest run of any series.
SeriesStatus make_series_status(std::span<const db::BenchmarkRun> runs, std::span<const PerformanceChange> changes,
                                std::int64_t newest_ms);

Alert make_alert(const PerformanceChange& change, std::span<const db::BenchmarkRun> runs);

// Returns the number of runs missed before each run, given the series' typical interval, which is at least a day.
std::vector<int> count_missed_runs(std::span<const db::BenchmarkRun> runs);

// Returns the time of the fastest baseline runtime that is comparable with `run`, or null.
const db::BaselineTime* find_fastest_peer(const db::BenchmarkRun& run);

// Returns the alerts and a table of all series, in GitHub Flavored Markdown.
std::string format_markdown_summary(std::span<const SeriesStatus> statuses);

}  // namespace hone::reports
