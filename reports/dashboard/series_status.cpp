#include "reports/dashboard/series_status.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <string_view>

#include "harness/benchmark/statistics.h"
#include "reports/format.h"
#include "support/text.h"

namespace hone::reports {
namespace {

constexpr double kDayMs = 24 * 3600e3;
constexpr int kMaxMissedRunCount = 14;  // A series that exceeds this count of missed runs raises no alert.

double estimate_interval_ms(std::span<const db::BenchmarkRun> runs) {
  std::vector<double> intervals{kDayMs};
  for (std::size_t i = 1; i < runs.size(); ++i) intervals.push_back(runs[i].time_ms - runs[i - 1].time_ms);
  return std::max(kDayMs, harness::compute_quantile(intervals, 0.25));
}

int count_intervals(std::int64_t span_ms, double interval_ms) {
  return static_cast<int>(std::lround(span_ms / interval_ms));
}

Alert::Severity get_severity(const PerformanceChange& change) {
  if (change.is_machine_change) return Alert::Severity::note;
  if (change.is_slowdown()) return change.is_confirmed ? Alert::Severity::error : Alert::Severity::warning;
  return change.is_confirmed ? Alert::Severity::good : Alert::Severity::note;
}

std::string describe_platform(const db::Series& series) {
  return fmt::format("{}, {}, {}", series.device, series.target, format_count(series.thread_count, "thread"));
}

// Escapes Markdown and HTML syntax in `text`. The result is safe anywhere except at the start of a line.
std::string escape_markdown(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '<') {
      escaped += "&lt;";
    } else if (c == '&') {
      escaped += "&amp;";
    } else if (static_cast<unsigned char>(c) < ' ') {
      escaped += ' ';
    } else {
      if (std::string_view(R"(\`*_[]|~$:)").contains(c)) escaped += '\\';
      escaped += c;
    }
  }
  return escaped;
}

std::string format_date(std::int64_t time_ms) { return fmt::format("{:%Y-%m-%d}", fmt::gmtime(time_ms / 1000)); }

std::string format_alert_list(std::span<const SeriesStatus> statuses) {
  std::multimap<Alert::Severity, std::string> lines;
  for (const SeriesStatus& status : statuses) {
    const db::Series& series = status.latest_run.series;
    for (const Alert& alert : status.alerts) {
      lines.emplace(alert.severity,
                    fmt::format("- **{}** in {} on {} ({}). {}\n", alert.title, escape_markdown(series.model),
                                escape_markdown(describe_platform(series)), format_date(alert.time_ms),
                                escape_markdown(alert.text)));
    }
  }
  return lines.empty() ? "No alerts.\n" : fmt::format("{}", fmt::join(lines | std::views::values, ""));
}

std::string format_table_row(const SeriesStatus& status) {
  const db::BenchmarkRun& run = status.latest_run;
  std::string time;
  std::string peer_ratio;
  if (run.status == db::RunStatus::ok) {
    const double seconds = harness::compute_median(run.samples);
    time = run.is_estimated ? fmt::format("*~{} (estimated)*", format_seconds(seconds)) : format_seconds(seconds);
    if (const db::BaselineTime* peer = find_fastest_peer(run)) {
      peer_ratio = fmt::format("{:.2f}x {}", peer->seconds / seconds, escape_markdown(peer->name));
    }
  }
  return fmt::format("| {} | {} | {} | {} | {} | {} | {} |\n", escape_markdown(run.series.model),
                     escape_markdown(describe_platform(run.series)), time, peer_ratio,
                     run.status == db::RunStatus::ok ? "ok" : fmt::format("**{}**", db::to_string(run.status)),
                     escape_markdown(run.revision), format_date(run.time_ms));
}

}  // namespace

Alert make_alert(const PerformanceChange& change, std::span<const db::BenchmarkRun> runs) {
  return {get_severity(change), get_change_title(change), describe_change(change), runs[change.run_index].time_ms};
}

SeriesStatus make_series_status(std::span<const db::BenchmarkRun> runs, std::span<const PerformanceChange> changes,
                                std::int64_t newest_ms) {
  SeriesStatus status{.latest_run = runs.back()};
  const db::BenchmarkRun& latest = status.latest_run;
  const auto timed = std::ranges::find(runs.rbegin(), runs.rend(), db::RunStatus::ok, &db::BenchmarkRun::status);
  if (timed != runs.rend()) status.latest_timed_run = *timed;

  if (latest.status != db::RunStatus::ok) {
    const db::BenchmarkRun& first_failed = *timed.base();
    const std::string since = first_failed.revision.empty() ? "" : fmt::format("Since {}: ", first_failed.revision);
    status.alerts.push_back({Alert::Severity::error, latest.status == db::RunStatus::wrong ? "Wrong result" : "Failed",
                             since + latest.failure, first_failed.time_ms});
  }
  for (const PerformanceChange& change : changes) {
    if (change.is_active) status.alerts.push_back(make_alert(change, runs));
  }
  const int missed_count = count_intervals(newest_ms - latest.time_ms, estimate_interval_ms(runs));
  if (missed_count > 0 && missed_count <= kMaxMissedRunCount) {
    const std::string text = fmt::format("Missed {} while other series ran.", format_count(missed_count, "run"));
    status.alerts.push_back({Alert::Severity::warning, "No run", text, newest_ms});
  }
  std::ranges::sort(status.alerts, {}, [](const Alert& alert) { return std::pair(alert.severity, -alert.time_ms); });
  return status;
}

std::vector<int> count_missed_runs(std::span<const db::BenchmarkRun> runs) {
  const double interval = estimate_interval_ms(runs);
  std::vector<int> missed_counts(runs.size());
  for (std::size_t i = 1; i < runs.size(); ++i) {
    missed_counts[i] = std::max(count_intervals(runs[i].time_ms - runs[i - 1].time_ms, interval) - 1, 0);
  }
  return missed_counts;
}

const db::BaselineTime* find_fastest_peer(const db::BenchmarkRun& run) {
  const db::BaselineTime* best = nullptr;
  for (const db::BaselineTime& peer : run.baselines) {
    if (peer.is_comparable && peer.seconds > 0 && (best == nullptr || peer.seconds < best->seconds)) best = &peer;
  }
  return best;
}

std::string format_markdown_summary(std::span<const SeriesStatus> statuses) {
  std::string text = "## Hone benchmarks\n\n";
  if (statuses.empty()) return text + "No runs are stored yet.\n";
  text += format_alert_list(statuses);
  text += "\n| Model | Device | Time | Speed against the best peer | Check | Revision | Date |\n";
  text += "|---|---|--:|---|---|---|---|\n";
  for (const SeriesStatus& status : statuses) text += format_table_row(status);
  return text;
}

}  // namespace hone::reports
