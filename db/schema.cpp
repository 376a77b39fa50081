#include <fmt/core.h>
#include <boost/algorithm/string/replace.hpp>

#include <array>
#include <string>
#include <utility>

#include "db/connection.h"

namespace hone::db {
namespace {

constexpr int kApplicationId = 0x486f6e65;  // The ASCII bytes of "Hone".

// Entry n migrates a database from version n to n + 1. To change the schema, append an entry; never edit one.
// The ids of trials, plans, contests, imports and runs come from generate_id, and merging preserves them.
constexpr std::array kMigrations = {
    R"(
      CREATE TABLE settings (
        id INTEGER PRIMARY KEY,
        target TEXT NOT NULL,
        device TEXT NOT NULL,
        threads INTEGER NOT NULL CHECK (threads > 0),
        code_version TEXT NOT NULL,
        UNIQUE (target, device, threads, code_version)
      ) STRICT;

      CREATE TABLE workloads (
        id INTEGER PRIMARY KEY,
        workload TEXT NOT NULL UNIQUE
      ) STRICT;

      CREATE TABLE trials (
        id INTEGER PRIMARY KEY,
        added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
        setting_id INTEGER NOT NULL REFERENCES settings,
        workload_id INTEGER NOT NULL REFERENCES workloads,
        schedule TEXT NOT NULL,
        phase TEXT NOT NULL,
        outcome TEXT NOT NULL,
        message TEXT NOT NULL,
        samples INTEGER NOT NULL,
        seconds REAL,
        steady_seconds REAL,
        reference_seconds REAL,
        predicted_seconds REAL,
        spent_seconds REAL NOT NULL  -- The batch's wall time, including compilation, divided by its trial count.
      ) STRICT;
      CREATE INDEX trials_by_workload ON trials (setting_id, workload_id);

      CREATE TABLE plans (
        id INTEGER PRIMARY KEY,
        added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
        setting_id INTEGER NOT NULL REFERENCES settings,
        model TEXT NOT NULL,
        model_name TEXT NOT NULL,
        plain_float INTEGER NOT NULL,
        layers TEXT NOT NULL,
        seconds REAL
      ) STRICT;
      CREATE INDEX plans_by_model ON plans (model);

      CREATE TABLE contests (
        id INTEGER PRIMARY KEY,
        added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
        setting_id INTEGER NOT NULL REFERENCES settings,
        graph TEXT NOT NULL,
        plain_float INTEGER NOT NULL,
        outcome TEXT NOT NULL
      ) STRICT;
      CREATE INDEX contests_by_graph ON contests (graph);

      -- The layer descriptions of runs, without their times. Consecutive runs usually share one list.
      CREATE TABLE layer_lists (
        hash TEXT PRIMARY KEY,
        layers TEXT NOT NULL
      ) STRICT;

      -- A BLOB is an array of little-endian doubles. Rewrites and peers are JSON.
      CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        series_model TEXT NOT NULL,
        series_target TEXT NOT NULL,
        series_device TEXT NOT NULL,
        series_threads INTEGER NOT NULL CHECK (series_threads > 0),
        time_ms INTEGER NOT NULL,
        machine TEXT NOT NULL,
        revision TEXT NOT NULL,
        status TEXT NOT NULL CHECK (status IN ('ok', 'wrong', 'failed')),
        failure TEXT NOT NULL,
        tuning_seconds REAL NOT NULL,
        estimated INTEGER NOT NULL,
        reference_seconds REAL NOT NULL,
        peak_float32 REAL NOT NULL,
        peak_int8 REAL NOT NULL,
        library_hash TEXT NOT NULL,
        library_bytes INTEGER NOT NULL,
        memory_bytes INTEGER NOT NULL,
        rewrites TEXT NOT NULL,
        peers TEXT NOT NULL,
        layer_list TEXT NOT NULL REFERENCES layer_lists,
        layer_seconds BLOB NOT NULL,
        samples BLOB NOT NULL CHECK (status != 'ok' OR length(samples) > 0),
        setting_id INTEGER NOT NULL REFERENCES settings,
        UNIQUE (series_model, series_target, series_device, series_threads, time_ms, machine)
      ) STRICT;
    )",
    R"(
      -- Imported bundle results, keyed by the file's hash, with the output of the bundle's device probe.
      CREATE TABLE imports (
        id INTEGER PRIMARY KEY,
        added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
        setting_id INTEGER NOT NULL REFERENCES settings,
        hash TEXT NOT NULL,
        probe TEXT NOT NULL
      ) STRICT;
    )",
    R"(
      -- The digest of each trial's compiled kernel, which identifies the kernel across code versions.
      CREATE TABLE kernel_digests (
        trial_id INTEGER PRIMARY KEY REFERENCES trials,
        kernel_digest TEXT NOT NULL
      ) STRICT;
    )",
};

int get_schema_version(SQLite::Database& database) { return database.execAndGet("PRAGMA user_version").getInt(); }

}  // namespace

SchemaState get_schema_state(SQLite::Database& database) {
  const int application_id = database.execAndGet("PRAGMA application_id").getInt();
  const int version = get_schema_version(database);
  if (application_id == 0 && version == 0 && database.execAndGet("SELECT count(*) FROM sqlite_schema").getInt() == 0) {
    return SchemaState::outdated;
  }
  if (application_id != kApplicationId || version < 1) return SchemaState::foreign;
  if (std::cmp_greater(version, kMigrations.size())) return SchemaState::newer;
  return std::cmp_equal(version, kMigrations.size()) ? SchemaState::current : SchemaState::outdated;
}

void migrate_schema(SQLite::Database& database) {
  for (std::size_t version = get_schema_version(database); version < kMigrations.size(); ++version) {
    database.exec(kMigrations.at(version));
  }
  database.exec(
      fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}", kApplicationId, kMigrations.size()));
}

void add_missing_tables_in_memory(SQLite::Database& database) {
  static_assert(kMigrations.size() == 3, "Check that the new migration only creates tables, or extend this function.");
  for (std::size_t version = get_schema_version(database); version < kMigrations.size(); ++version) {
    database.exec(boost::replace_all_copy(std::string(kMigrations.at(version)), "CREATE TABLE", "CREATE TEMP TABLE"));
  }
}

}  // namespace hone::db
