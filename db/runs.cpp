#include <algorithm>
#include <bit>
#include <chrono>
#include <map>
#include <optional>

#include "db/connection.h"
#include "db/run_json.h"
#include "support/hash.h"

namespace hone::db {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "BLOBs store doubles in the host's byte order");

void bind_doubles(SQLite::Statement& statement, const char* name, std::span<const double> values) {
  // An empty span's data() may be null, which SQLite would store as NULL instead of an empty BLOB.
  const void* bytes = values.empty() ? static_cast<const void*>("") : values.data();
  statement.bind(name, bytes, static_cast<int>(values.size_bytes()));
}

std::vector<double> read_doubles(const SQLite::Column& column) {
  std::vector<double> values(column.getBytes() / sizeof(double));
  const auto bytes = std::as_writable_bytes(std::span(values));
  std::copy_n(static_cast<const std::byte*>(column.getBlob()), bytes.size(), bytes.begin());
  return values;
}

// Stores layer lists without their times. Consecutive runs usually share a list, so the last list is cached.
class LayerListWriter {
 public:
  explicit LayerListWriter(SQLite::Database& database) : database_(database) {}

  std::string intern_layers(std::vector<RunLayer> layers) {
    for (RunLayer& layer : layers) layer.seconds = 0;
    if (hash_.empty() || layers != layers_) {
      const std::string text = format_json(layers);
      hash_ = compute_hash(text);
      layers_ = std::move(layers);
      execute_statement(database_, "INSERT OR IGNORE INTO layer_lists VALUES (?, ?)", hash_, text);
    }
    return hash_;
  }

 private:
  SQLite::Database& database_;
  std::vector<RunLayer> layers_;
  std::string hash_;
};

std::vector<RunLayer> read_layer_list(const SQLite::Statement& row) {
  return json::parse(row.getColumn("layers").getString());
}

Series read_series(const SQLite::Statement& row) {
  return {.model = row.getColumn("series_model").getString(),
          .target = row.getColumn("series_target").getString(),
          .device = row.getColumn("series_device").getString(),
          .thread_count = row.getColumn("series_threads").getInt()};
}

RunStatus parse_status(const std::string& text) {
  if (text == to_string(RunStatus::ok)) return RunStatus::ok;
  return text == to_string(RunStatus::wrong) ? RunStatus::wrong : RunStatus::failed;
}

BenchmarkRun read_brief_run(const SQLite::Statement& row) {
  return {.series = read_series(row),
          .time_ms = row.getColumn("time_ms").getInt64(),
          .revision = row.getColumn("revision").getString(),
          .machine = row.getColumn("machine").getString(),
          .status = parse_status(row.getColumn("status").getString()),
          .failure = row.getColumn("failure").getString(),
          .tuning_seconds = row.getColumn("tuning_seconds").getDouble(),
          .key = read_key(row),
          .is_estimated = row.getColumn("estimated").getInt() != 0,
          .samples = read_doubles(row.getColumn("samples")),
          .reference_seconds = row.getColumn("reference_seconds").getDouble(),
          .peak_float32 = row.getColumn("peak_float32").getDouble(),
          .peak_int8 = row.getColumn("peak_int8").getDouble(),
          .library_hash = row.getColumn("library_hash").getString(),
          .library_bytes = row.getColumn("library_bytes").getInt64(),
          .memory_bytes = row.getColumn("memory_bytes").getInt64(),
          .baselines = json::parse(row.getColumn("peers").getString())};
}

struct CurveTrial {
  std::int64_t id = 0;
  std::string workload;
  double spent_seconds = 0;
  std::optional<double> seconds;  // The time of the schedule's latest trial, so that an early outlier is ignored.
};

CurveTrial read_curve_trial(const SQLite::Statement& row) {
  const SQLite::Column seconds = row.getColumn("seconds");
  return {read_id(row), row.getColumn("workload").getString(), row.getColumn("spent_seconds").getDouble(),
          seconds.isNull() ? std::nullopt : std::optional(seconds.getDouble())};
}

constexpr const char* kCurveQuery = R"(
    SELECT trials.id, workload, spent_seconds,
           first_value(steady_seconds) OVER (PARTITION BY schedule ORDER BY trials.id DESC) AS seconds
    FROM trials JOIN settings ON settings.id = setting_id JOIN workloads ON workloads.id = workload_id
    WHERE target = ? AND device = ? AND threads = ? AND code_version = ? AND workload = ?
      AND added <= strftime('%Y-%m-%dT%H:%M:%fZ', ? / 1000.0, 'unixepoch')
    ORDER BY trials.id)";

}  // namespace

std::string to_string(RunStatus status) {
  if (status == RunStatus::ok) return "ok";
  return status == RunStatus::wrong ? "wrong" : "failed";
}

std::int64_t get_unix_time_ms() {
  const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(since_epoch).count();
}

void Database::add_runs(std::span<const BenchmarkRun> runs) {
  connection_->run_write_transaction([&](SQLite::Database& database) {
    LayerListWriter lists(database);
    SQLite::Statement insert(database, R"(
        REPLACE INTO runs (id, series_model, series_target, series_device, series_threads, time_ms, machine, revision,
                           status, failure, tuning_seconds, estimated, reference_seconds, peak_float32, peak_int8,
                           library_hash, library_bytes, memory_bytes, rewrites, peers, layer_list, setting_id,
                           layer_seconds, samples)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, :layer_seconds, :samples))");
    for (const BenchmarkRun& run : runs) {
      SQLite::bind(insert, generate_id(database, "runs"), run.series.model, run.series.target, run.series.device,
                   run.series.thread_count, run.time_ms, run.machine, run.revision, to_string(run.status), run.failure,
                   run.tuning_seconds, static_cast<int>(run.is_estimated), run.reference_seconds, run.peak_float32,
                   run.peak_int8, run.library_hash, run.library_bytes, run.memory_bytes, format_json(run.rewrites),
                   format_json(run.baselines), lists.intern_layers(run.layers), intern_key(database, run.key));
      std::vector<double> layer_seconds(run.layers.size());
      std::ranges::transform(run.layers, layer_seconds.begin(), &RunLayer::seconds);
      bind_doubles(insert, ":layer_seconds", layer_seconds);
      bind_doubles(insert, ":samples", run.samples);
      insert.exec();
      insert.reset();
    }
  });
}

std::vector<Series> Database::get_series() const {
  return connection_->query_rows(read_series, R"(
      SELECT DISTINCT series_model, series_target, series_device, series_threads FROM runs ORDER BY 1, 2, 3, 4)");
}

std::vector<BenchmarkRun> Database::get_runs(const Series& series, RunDetail detail) const {
  std::vector<BenchmarkRun> runs;
  connection_->run_read_transaction([&](SQLite::Database& database) {
    SQLite::Statement row(database, R"(
        SELECT * FROM runs JOIN settings ON settings.id = setting_id
        WHERE series_model = ? AND series_target = ? AND series_device = ? AND series_threads = ?
        ORDER BY time_ms, machine)");
    SQLite::bind(row, series.model, series.target, series.device, series.thread_count);
    std::map<std::string, std::vector<RunLayer>> lists;
    while (row.executeStep()) {
      BenchmarkRun& run = runs.emplace_back(read_brief_run(row));
      if (detail == RunDetail::brief) continue;
      json::parse(row.getColumn("rewrites").getString()).get_to(run.rewrites);
      const std::string hash = row.getColumn("layer_list").getString();
      if (!lists.contains(hash)) {
        lists[hash] =
            select_rows(database, read_layer_list, "SELECT layers FROM layer_lists WHERE hash = ?", hash).at(0);
      }
      run.layers = lists[hash];
      const std::vector<double> seconds = read_doubles(row.getColumn("layer_seconds"));
      for (std::size_t i = 0; i < run.layers.size(); ++i) run.layers[i].seconds = seconds.at(i);
    }
  });
  return runs;
}

// A layer's initial time is that of its first successful trial or, if it has none, its time in `run`.
std::vector<TuningPoint> Database::compute_tuning_curve(const BenchmarkRun& run) const {
  std::map<std::string, std::pair<int, double>> totals;  // Each workload's layer count and summed layer time.
  for (const RunLayer& layer : run.layers) {
    ++totals[layer.workload].first;
    totals[layer.workload].second += layer.seconds;
  }
  std::vector<CurveTrial> trials;
  TuningPoint point;
  connection_->run_read_transaction([&](SQLite::Database& database) {
    const auto& [target, device, threads, version] = run.key;
    for (auto& [workload, total] : totals) {
      const auto rows =
          select_rows(database, read_curve_trial, kCurveQuery, target, device, threads, version, workload, run.time_ms);
      const auto first = std::ranges::find_if(rows, [](const CurveTrial& row) { return row.seconds.has_value(); });
      if (first != rows.end()) total.second = total.first * first->seconds.value_or(0);
      point.model_seconds += total.second;
      trials.append_range(rows);
    }
  });
  std::ranges::sort(trials, {}, &CurveTrial::id);

  std::vector<TuningPoint> curve;
  for (const CurveTrial& trial : trials) {
    auto& [layer_count, best_seconds] = totals[trial.workload];
    const double seconds = trial.seconds ? std::min(best_seconds, layer_count * *trial.seconds) : best_seconds;
    point.tuning_seconds += trial.spent_seconds;
    point.model_seconds -= best_seconds - seconds;
    if (curve.empty() || seconds < best_seconds || &trial == &trials.back()) curve.push_back(point);
    best_seconds = seconds;
  }
  return curve;
}

}  // namespace hone::db
