#include "reports/dashboard/site.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <cmath>
#include <map>
#include <ranges>

#include "db/run_json.h"
#include "harness/benchmark/statistics.h"
#include "reports/dashboard/series_status.h"
#include "support/files.h"
#include "support/hash.h"
#include "support/json.h"

// Each page is assets/page.html with its data embedded as JSON, which the scripts in assets/ render.
namespace hone::reports {

const std::map<std::string, std::string>& get_site_assets();

NLOHMANN_JSON_SERIALIZE_ENUM(Alert::Severity, {{Alert::Severity::error, "error"},
                                               {Alert::Severity::warning, "warning"},
                                               {Alert::Severity::note, "note"},
                                               {Alert::Severity::good, "good"}})
HONE_JSON_OBJECT(Alert, "level", self.severity, "title", self.title, "text", self.text, "time_ms", self.time_ms)

namespace {

using nlohmann::json;

constexpr std::size_t kSparklineRunCount = 30;
constexpr const char* kTemplatePath = "reports/dashboard/assets/page.html";

std::string get_page_name(const db::Series& series) {
  return fmt::format("series-{}.html", compute_hash(fmt::format("{:?}{:?}{:?}{}", series.model, series.target,
                                                                series.device, series.thread_count)));
}

void write_page(const fs::path& path, std::string_view script, const json& data) {
  std::string page = get_site_assets().at(kTemplatePath);
  boost::replace_first(page, "{{script}}", script);
  // Escaping "<" prevents a string in `data` from closing the script element.
  boost::replace_first(page, "{{data}}", boost::replace_all_copy(format_json(data), "<", "\\u003c"));
  write_file(path, page);
}

json serialize_run(const db::BenchmarkRun& run) {
  json data{{"time_ms", run.time_ms}, {"revision", run.revision},
            {"machine", run.machine}, {"status", db::to_string(run.status)},
            {"failure", run.failure}, {"tuning_seconds", run.tuning_seconds}};
  if (run.status != db::RunStatus::ok) return data;
  data.update({{"estimated", run.is_estimated},
               {"seconds", harness::compute_median(run.samples)},
               {"low", harness::compute_quantile(run.samples, 0.1)},
               {"high", harness::compute_quantile(run.samples, 0.9)},
               {"samples", run.samples.size()},
               {"hardware", run.key.device},
               {"reference_seconds", run.reference_seconds},
               {"peak_float32", run.peak_float32},
               {"peak_int8", run.peak_int8},
               {"library_hash", run.library_hash},
               {"library_bytes", run.library_bytes},
               {"memory_bytes", run.memory_bytes},
               {"rewrites", fmt::format("{}", fmt::join(run.rewrites, ", "))},
               {"peers", run.baselines}});
  if (const db::BaselineTime* peer = find_fastest_peer(run)) data["best_peer"] = *peer;
  return data;
}

json serialize_series_status(const SeriesStatus& status) {
  const db::Series& series = status.latest_run.series;
  return {{"series", series},
          {"page", get_page_name(series)},
          {"latest", serialize_run(status.latest_run)},
          {"timed", status.latest_timed_run ? serialize_run(*status.latest_timed_run) : json()},
          {"alerts", status.alerts}};
}

// Layer descriptions rarely differ between runs, so each run stores indices into one deduplicated "layers" table.
json serialize_history(std::span<const db::BenchmarkRun> runs, std::span<const PerformanceChange> changes) {
  json data{{"runs", json::array()}, {"layers", json::array()}, {"changes", json::array()}};
  const std::vector<int> missed_counts = count_missed_runs(runs);
  std::map<std::array<std::string_view, 5>, std::size_t> layer_indices;
  for (const auto& [run, missed_count] : std::views::zip(runs, missed_counts)) {
    json& row = data["runs"].emplace_back(serialize_run(run));
    row.update({{"missed", missed_count}, {"layers", json::array()}, {"layer_ns", json::array()}});
    for (const db::RunLayer& layer : run.layers) {
      const auto [entry, is_new] = layer_indices.try_emplace(
          {layer.name, layer.shape, layer.algorithm, layer.schedule, layer.origin}, layer_indices.size());
      if (is_new) {
        json& description = data["layers"].emplace_back(layer);
        description.erase("workload");
        description.erase("seconds");
      }
      row["layers"].push_back(entry->second);
      row["layer_ns"].push_back(std::lround(layer.seconds * 1e9));
    }
  }
  for (const PerformanceChange& change : changes) {
    json& row = data["changes"].emplace_back(make_alert(change, runs));
    row.update({{"run", change.run_index},
                {"before", change.seconds_before},
                {"after", change.seconds_after},
                {"confirmed", change.is_confirmed}});
  }
  return data;
}

json make_sparkline_points(const json& runs) {
  json points = json::array();
  for (std::size_t i = runs.size() - std::min(runs.size(), kSparklineRunCount); i < runs.size(); ++i) {
    json& point = points.emplace_back();
    for (const char* key : {"time_ms", "status", "seconds", "estimated", "missed"}) {
      if (runs[i].contains(key)) point[key] = runs[i][key];
    }
  }
  return points;
}

}  // namespace

void write_site(const db::Database& database, const fs::path& output_directory) {
  const std::vector<db::Series> all_series = database.get_series();
  std::int64_t newest_ms = 0;
  for (const db::Series& series : all_series) {
    newest_ms = std::max(newest_ms, database.get_runs(series, db::RunDetail::brief).back().time_ms);
  }
  for (const auto& [path, text] : get_site_assets()) {
    if (path != kTemplatePath) write_file(output_directory / "assets" / fs::path(path).filename(), text);
  }

  std::vector<SeriesStatus> statuses;
  json rows = json::array();
  for (const db::Series& series : all_series) {
    const std::vector<db::BenchmarkRun> runs = database.get_runs(series);
    const std::vector<PerformanceChange> changes = find_changes(runs);
    const SeriesStatus& status = statuses.emplace_back(make_series_status(runs, changes, newest_ms));
    json& row = rows.emplace_back(serialize_series_status(status));
    json page = serialize_history(runs, changes);
    page.update(row);
    page["tuning_curve"] = status.latest_timed_run ? database.compute_tuning_curve(*status.latest_timed_run)
                                                   : std::vector<db::TuningPoint>();
    write_page(output_directory / get_page_name(series), "series.js", page);
    row["recent"] = make_sparkline_points(page["runs"]);
  }
  write_page(output_directory / "index.html", "overview.js", {{"rows", rows}});
  write_file(output_directory / "summary.md", format_markdown_summary(statuses));
}

}  // namespace hone::reports
