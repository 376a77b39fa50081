#include "reports/export/database_export.h"

#include <fmt/format.h>

#include <algorithm>
#include <ostream>
#include <ranges>
#include <utility>

#include "db/run_json.h"
#include "harness/benchmark/statistics.h"
#include "support/error.h"
#include "support/json.h"

namespace hone::reports {
namespace {

using nlohmann::json;
using enum db::RunDetail;
using RunFilter = std::optional<std::string>;
using FieldList = std::vector<std::pair<std::string, json>>;

FieldList make_identity_fields(const db::BenchmarkRun& run) {
  return {{"model", run.series.model},
          {"target", run.series.target},
          {"device", run.series.device},
          {"threads", run.series.thread_count},
          {"time", format_timestamp(run.time_ms)},
          {"revision", run.revision},
          {"machine", run.machine},
          {"estimated", run.is_estimated}};
}

// A value that was not measured is null, so that spreadsheets exclude it from averages.
FieldList make_fields(const db::BenchmarkRun& run) {
  const auto make_optional_json = [](auto value) { return value > 0 ? json(value) : json(); };
  const auto get_quantile = [&](double fraction) {
    return run.samples.empty() ? json() : json(harness::compute_quantile(run.samples, fraction));
  };
  FieldList fields = make_identity_fields(run);
  fields.insert(fields.end(), {{"status", db::to_string(run.status)},
                               {"failure", run.failure},
                               {"median_seconds", get_quantile(0.5)},
                               {"min_seconds", get_quantile(0)},
                               {"p90_seconds", get_quantile(0.9)},
                               {"sample_count", run.samples.size()},
                               {"tuning_seconds", run.tuning_seconds},
                               {"reference_seconds", make_optional_json(run.reference_seconds)},
                               {"peak_float32", make_optional_json(run.peak_float32)},
                               {"peak_int8", make_optional_json(run.peak_int8)},
                               {"library_hash", run.library_hash},
                               {"library_bytes", make_optional_json(run.library_bytes)},
                               {"memory_bytes", make_optional_json(run.memory_bytes)},
                               {"exact_target", run.key.target},
                               {"processor", run.key.device},
                               {"code_version", run.key.code_version}});
  return fields;
}

FieldList make_fields(const db::BenchmarkRun& run, const db::RunLayer& layer) {
  FieldList fields = make_identity_fields(run);
  fields.insert(fields.end(), {{"layer", layer.name},
                               {"shape", layer.shape},
                               {"algorithm", layer.algorithm},
                               {"schedule", layer.schedule},
                               {"origin", layer.origin},
                               {"seconds", layer.seconds},
                               {"macs", layer.mac_count},
                               {"bytes", layer.byte_count}});
  return fields;
}

// Spreadsheets detect a formula by its first character, even in quoted text. A leading apostrophe prevents that.
std::string format_csv_cell(const json& value) {
  if (!value.is_string()) return value.is_null() ? "" : value.dump();
  const auto& text = value.get_ref<const std::string&>();
  const bool is_formula = text.find_first_of("=+-@\t\r\n") == 0;
  std::string cell = is_formula ? "\"'" : "\"";
  for (const char character : text) cell.append(character == '"' ? 2 : 1, character);
  return cell + '"';
}

void write_csv_row(const FieldList& fields, std::ostream& out) {
  std::vector<std::string> cells;
  for (const auto& [name, value] : fields) cells.push_back(format_csv_cell(value));
  out << fmt::format("{}\r\n", fmt::join(cells, ","));
}

// Streams one array element per line, so that the JSON of a long history is never in memory at once.
class JsonArrayWriter {
 public:
  explicit JsonArrayWriter(std::ostream& out) : out_(out) {}
  void write_element(const json& element) {
    out_ << (std::exchange(is_empty_, false) ? "\n" : ",\n") << format_json(element);
  }

 private:
  std::ostream& out_;
  bool is_empty_ = true;
};

void write_csv_header(const FieldList& fields, std::ostream& out) {
  out << fmt::format("{}\r\n", fmt::join(std::views::keys(fields), ","));
}

// Returns a lazy range with one element per series: that series' runs, restricted to `revision` if it is set.
auto load_runs(const db::Database& database, const RunFilter& revision, db::RunDetail detail) {
  return database.get_series() | std::views::transform([&database, &revision, detail](const db::Series& series) {
           std::vector<db::BenchmarkRun> runs = database.get_runs(series, detail);
           std::erase_if(runs, [&](const db::BenchmarkRun& run) { return revision && run.revision != *revision; });
           return runs;
         });
}

void write_next_array(std::string_view name, const auto& rows, std::ostream& out) {
  out << fmt::format("\n],\"{}\":[", name);
  JsonArrayWriter writer(out);
  for (const auto& row : rows) writer.write_element(row);
}

void export_json(const db::Database& database, const RunFilter& revision, std::ostream& out) {
  out << R"({"runs":[)";
  JsonArrayWriter writer(out);
  for (const db::BenchmarkRun& run : load_runs(database, revision, full) | std::views::join) {
    json object{{"samples", run.samples}, {"layers", run.layers}, {"rewrites", run.rewrites}, {"peers", run.baselines}};
    for (const auto& [name, value] : make_fields(run)) object[name] = value;
    writer.write_element(object);
  }
  if (!revision) {
    write_next_array("contests", database.get_all_graph_searches(), out);
    write_next_array("plans", database.get_all_plans(), out);
    write_next_array("trials", database.get_all_trials(), out);
  }
  out << "\n]}\n";
}

void export_csv(const db::Database& database, const RunFilter& revision, std::ostream& out) {
  write_csv_header(make_fields({}), out);
  for (const auto& run : load_runs(database, revision, brief) | std::views::join) write_csv_row(make_fields(run), out);
}

void export_layers_csv(const db::Database& database, const RunFilter& revision, std::ostream& out) {
  write_csv_header(make_fields({}, {}), out);
  for (const db::BenchmarkRun& run : load_runs(database, revision, full) | std::views::join) {
    for (const db::RunLayer& layer : run.layers) write_csv_row(make_fields(run, layer), out);
  }
}

// An estimated run gets a name suffix, so that compare.py never pairs it with a measured run.
void write_benchmark(const db::BenchmarkRun& run, int family_index, JsonArrayWriter& writer) {
  const std::string name = fmt::format("{}/{}/{}/threads:{}{}", run.series.model, run.series.target, run.series.device,
                                       run.series.thread_count, run.is_estimated ? "/estimated" : "");
  const auto write_entry = [&](double seconds, json entry) {
    entry.update(json{{"run_name", name},
                      {"family_index", family_index},
                      {"per_family_instance_index", 0},
                      {"repetitions", run.samples.size()},
                      {"threads", run.series.thread_count},
                      {"real_time", seconds * 1e6},
                      {"cpu_time", seconds * 1e6},
                      {"time_unit", "us"},
                      {"label", run.revision}});
    writer.write_element(entry);
  };
  for (const auto [i, seconds] : std::views::enumerate(run.samples)) {
    write_entry(seconds, {{"name", name}, {"run_type", "iteration"}, {"repetition_index", i}, {"iterations", 1}});
  }
  write_entry(harness::compute_median(run.samples), {{"name", name + "_median"},
                                                     {"run_type", "aggregate"},
                                                     {"aggregate_name", "median"},
                                                     {"aggregate_unit", "time"},
                                                     {"iterations", run.samples.size()}});
}

void export_benchmarks(const db::Database& database, const RunFilter& revision, std::ostream& out) {
  out << R"({"context":{"executable":"tune db export"},"benchmarks":[)";
  JsonArrayWriter writer(out);
  int family_index = 0;
  for (std::vector<db::BenchmarkRun> runs : load_runs(database, revision, brief)) {
    std::erase_if(runs, [](const db::BenchmarkRun& run) { return run.status != db::RunStatus::ok; });
    if (!runs.empty()) write_benchmark(runs.back(), family_index++, writer);
  }
  out << "\n]}\n";
}

}  // namespace

void export_database(const db::Database& database, ExportFormat format, const RunFilter& revision, std::ostream& out) {
  if (revision && std::ranges::all_of(load_runs(database, revision, brief), std::ranges::empty)) {
    throw UserError(
        fmt::format("no run has the revision '{}'. `tune db export --format csv` lists the revisions.", *revision));
  }
  switch (format) {
    case ExportFormat::json:
      return export_json(database, revision, out);
    case ExportFormat::csv:
      return export_csv(database, revision, out);
    case ExportFormat::layers_csv:
      return export_layers_csv(database, revision, out);
    case ExportFormat::benchmark:
      return export_benchmarks(database, revision, out);
  }
}

}  // namespace hone::reports
