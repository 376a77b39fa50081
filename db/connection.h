#pragma once

#include <cstdint>  // SQLiteCpp's headers use the fixed-width types without including this header.

#include <SQLiteCpp/Database.h>
#include <SQLiteCpp/VariadicBind.h>

#include <functional>
#include <string_view>

#include "db/database.h"

// The SQLite layer under Database. This header is private to the module.
namespace hone::db {

// An empty database is `outdated`, and another program's database is `foreign`.
enum class SchemaState : std::uint8_t { outdated, current, newer, foreign };

SchemaState get_schema_state(SQLite::Database& database);
// Applies the pending migrations. The caller must hold a write transaction.
void migrate_schema(SQLite::Database& database);
// Makes an outdated schema readable by creating empty temporary tables. Does not write to the file.
void add_missing_tables_in_memory(SQLite::Database& database);

void execute_statement(SQLite::Database& database, const char* sql, const auto&... values) {
  SQLite::Statement statement(database, sql);
  SQLite::bind(statement, values...);
  statement.exec();
}

template <class Row>
std::vector<Row> select_rows(SQLite::Database& database, Row (*read_row)(const SQLite::Statement&), const char* sql,
                             const auto&... values) {
  SQLite::Statement statement(database, sql);
  SQLite::bind(statement, values...);
  std::vector<Row> rows;
  while (statement.executeStep()) rows.push_back(read_row(statement));
  return rows;
}

std::int64_t read_id(const SQLite::Statement& row);
TuningKey read_key(const SQLite::Statement& row);
std::int64_t intern_key(SQLite::Database& database, const TuningKey& key);
std::int64_t intern_workload(SQLite::Database& database, const std::string& workload);

// Returns an id greater than every id in `table`, composed of the time and random bits. Rows therefore keep their ids
// when databases are merged, and id order is insertion order even if the clock is set back.
std::int64_t generate_id(SQLite::Database& database, std::string_view table);

// An open database with the current schema. Translates SQLite errors into Hone errors that name the file.
struct Database::Connection {
  using TransactionBody = std::function<void(SQLite::Database&)>;

  Connection(std::filesystem::path path, Access access);

  void run_read_transaction(const TransactionBody& body) { run_transaction("BEGIN", body); }
  // Runs `body` under the write lock, taken first because SQLite does not wait when upgrading a read lock.
  void run_write_transaction(const TransactionBody& body) { run_transaction("BEGIN IMMEDIATE", body); }

  // Runs one query in its own read transaction.
  template <class Row>
  std::vector<Row> query_rows(Row (*read_row)(const SQLite::Statement&), const char* sql, const auto&... values) {
    std::vector<Row> rows;
    run_read_transaction([&](SQLite::Database& database) { rows = select_rows(database, read_row, sql, values...); });
    return rows;
  }

  // Returns the ids of the workloads with the kind and channel counts of `workload`. Requires an open transaction.
  std::vector<std::int64_t> find_similar_workload_ids(const std::string& workload);

 private:
  void open_for_reading();
  void open_for_writing();
  void run_transaction(const char* begin_statement, const TransactionBody& body);

  std::filesystem::path path_;
  SQLite::Database database_{":memory:", SQLite::OPEN_READWRITE};
  std::map<std::string, std::vector<std::int64_t>> workload_index_;  // Workload ids by kind and channel counts.
  std::int64_t last_workload_id_ = 0;
};

}  // namespace hone::db
