#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>

#include "db/database.h"

namespace hone::reports {

enum class ExportFormat : std::uint8_t {
  json,        // A JSON document of the runs, graph searches, plans and trials.
  csv,         // A CSV table with one row per run.
  layers_csv,  // A CSV table with one row per layer of each run.
  benchmark,   // Google Benchmark's JSON for each series' latest successful run, with one repetition per sample.
};

// Writes the database to `out`. If `revision` is set, writes only its runs, and throws UserError if it has none.
void export_database(const db::Database& database, ExportFormat format, const std::optional<std::string>& revision,
                     std::ostream& out);

// Formats two tables: the trials and plans of each tuning key, and the runs of each series.
std::string format_database_contents(const db::Database& database);

// Formats Unix time in milliseconds as "2027-01-02T03:04:05.678Z".
std::string format_timestamp(std::int64_t time_ms);

}  // namespace hone::reports
