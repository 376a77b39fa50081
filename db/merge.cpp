#include <fmt/format.h>

#include <map>

#include "db/connection.h"

namespace hone::db {
namespace {

void bind_column(SQLite::Statement& statement, int index, const SQLite::Column& column) {
  if (column.isInteger()) {
    statement.bind(index, column.getInt64());
  } else if (column.isFloat()) {
    statement.bind(index, column.getDouble());
  } else if (column.isText()) {
    statement.bind(index, column.getString());
  } else if (column.isBlob()) {
    const std::string bytes = column.getString();
    statement.bind(index, static_cast<const void*>(bytes.data()), static_cast<int>(bytes.size()));
  } else {
    statement.bind(index);
  }
}

// Copies rows between databases, remapping the ids of settings and workloads. All other ids are globally unique.
class DatabaseMerger {
 public:
  DatabaseMerger(SQLite::Database& source, SQLite::Database& destination) : source_(source), destination_(destination) {
    for (SQLite::Statement row(source, "SELECT * FROM settings"); row.executeStep();) {
      new_ids_["setting_id"][read_id(row)] = intern_key(destination, read_key(row));
    }
    for (SQLite::Statement row(source, "SELECT * FROM workloads"); row.executeStep();) {
      new_ids_["workload_id"][read_id(row)] = intern_workload(destination, row.getColumn("workload").getString());
    }
  }

  void copy_tuning_records() {
    for (const char* table : {"trials", "kernel_digests", "plans", "contests", "imports"}) copy_table(table);
  }

  // If two runs have the same series, time and machine, the one that was added later is kept.
  void copy_runs() {
    copy_table("layer_lists");
    const char* query =
        "SELECT id, series_model, series_target, series_device, series_threads, time_ms, machine FROM runs";
    for (SQLite::Statement row(source_, query); row.executeStep();) {
      SQLite::Statement erase(destination_, R"(
          DELETE FROM runs WHERE id < ? AND series_model = ? AND series_target = ? AND series_device = ?
                             AND series_threads = ? AND time_ms = ? AND machine = ?)");
      for (int i = 0; i < row.getColumnCount(); ++i) bind_column(erase, i + 1, row.getColumn(i));
      erase.exec();
    }
    copy_table("runs");
  }

 private:
  void copy_table(std::string_view table) {
    SQLite::Statement row(source_, fmt::format("SELECT * FROM {}", table));
    const std::vector<char> placeholders(row.getColumnCount(), '?');
    SQLite::Statement insert(destination_, fmt::format("INSERT INTO {} VALUES ({}) ON CONFLICT DO NOTHING", table,
                                                       fmt::join(placeholders, ", ")));
    while (row.executeStep()) {
      for (int i = 0; i < row.getColumnCount(); ++i) {
        if (const auto ids = new_ids_.find(row.getColumnName(i)); ids != new_ids_.end()) {
          insert.bind(i + 1, ids->second.at(row.getColumn(i).getInt64()));
        } else {
          bind_column(insert, i + 1, row.getColumn(i));
        }
      }
      insert.exec();
      insert.reset();
    }
  }

  SQLite::Database& source_;
  SQLite::Database& destination_;
  std::map<std::string, std::map<std::int64_t, std::int64_t>> new_ids_;  // Destination ids by column, then source id.
};

}  // namespace

// The read transaction ends before the write transaction commits, so both databases may be the same file.
void Database::merge_from(const Database& other, MergeScope scope) {
  direct_layers_.clear();
  connection_->run_write_transaction([&](SQLite::Database& destination) {
    other.connection_->run_read_transaction([&](SQLite::Database& source) {
      DatabaseMerger merger(source, destination);
      merger.copy_tuning_records();
      if (scope == MergeScope::all) merger.copy_runs();
    });
  });
}

}  // namespace hone::db
