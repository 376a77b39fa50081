#include "db/connection.h"

#include <fmt/core.h>
#include <sqlite3.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "support/error.h"
#include "support/files.h"
#include "support/interrupt.h"
#include "support/stopwatch.h"

namespace hone::db {
namespace {

constexpr double kBusyTimeoutSeconds = 60;

// SQLite reports ENOLCK, which NFS returns without a lock service, as SQLITE_BUSY. The busy handler detects it.
struct BusyHandlerState {
  Stopwatch stopwatch;
  bool are_locks_unavailable = false;
};

BusyHandlerState& get_busy_state() {
  thread_local BusyHandlerState state;
  return state;
}

bool is_lock_failure(const SQLite::Exception& error) {
  const int code = error.getExtendedErrorCode();
  return code == SQLITE_IOERR_LOCK || code == SQLITE_IOERR_RDLOCK || code == SQLITE_IOERR_UNLOCK ||
         code == SQLITE_IOERR_CHECKRESERVEDLOCK || (code == SQLITE_BUSY && get_busy_state().are_locks_unavailable);
}

UserError make_format_error(const fs::path& path) {
  return UserError{fmt::format("'{}' is not a Hone database. Name another file with --db.", path.string())};
}

// SQLite tries to read a file that it cannot create, and so reports a full disk as a missing file.
bool has_no_free_space(const fs::path& directory) {
  try {
    const TemporaryDirectory probe(directory);
    return false;
  } catch (const EnvironmentError& error) {
    return dynamic_cast<const DiskFullError*>(&error) != nullptr;
  }
}

// Rethrows an SQLite error as a Hone error. `cause` is the errno of the system call that failed, or 0.
[[noreturn]] void throw_translated_error(const SQLite::Exception& error, int cause, const fs::path& path) {
  const auto format_message = [&](std::string_view what, std::string_view advice) {
    return fmt::format("cannot use the database '{}': {}. {}", path.string(), what, advice);
  };
  constexpr std::string_view kUseAnotherFile = "Name another file with --db.";
  if (is_lock_failure(error)) {
    throw EnvironmentError(format_message("its file system does not provide the POSIX locks that SQLite needs",
                                          "Enable locks on that mount, or name a file on a local disk with --db."));
  }
  const int code = error.getErrorCode() & 0xff;  // The low byte is the primary result code.
  if (code == SQLITE_FULL || (code == SQLITE_IOERR && is_disk_full({cause, std::generic_category()})) ||
      (code == SQLITE_CANTOPEN && has_no_free_space(path.parent_path()))) {
    throw EnvironmentError(format_message("the disk is full", "Free some space, and try again."));
  }
  switch (code) {
    case SQLITE_NOTADB:
      throw make_format_error(path);
    case SQLITE_READONLY:
      throw UserError(format_message("the file or its directory is read-only", kUseAnotherFile));
    case SQLITE_CANTOPEN:
      throw UserError(format_message("the file cannot be opened or created", kUseAnotherFile));
    case SQLITE_CORRUPT:
    case SQLITE_PERM:
      throw UserError(format_message(error.what(), kUseAnotherFile));
    case SQLITE_BUSY:
      throw_if_interrupted();
      throw EnvironmentError(format_message(error.what(), "Close the program that holds the lock, and try again."));
    default:
      throw EnvironmentError(format_message(error.what(), "Check its disk, or name another file with --db."));
  }
}

// This busy handler replaces SQLite's timeout, which ignores Ctrl-C and whose backoff starves the oldest waiter.
int wait_while_busy(void* /*unused*/, int retry_count) noexcept {
  auto& [stopwatch, are_locks_unavailable] = get_busy_state();
  are_locks_unavailable = errno == ENOLCK;
  if (are_locks_unavailable) return 0;
  if (retry_count == 0) stopwatch = {};
  try {
    sleep_poll_interval();
  } catch (const Interrupted&) {
    return 0;
  }
  return static_cast<int>(stopwatch.get_elapsed_seconds() < kBusyTimeoutSeconds);
}

// Opens the file by its absolute path, because SQLite interprets names such as ":memory:" and "file:x" specially.
SQLite::Database open_file(const fs::path& path, int flags) {
  std::error_code ignored;
  if (fs::is_other(path, ignored) || fs::is_directory(path, ignored)) throw make_format_error(path);
  SQLite::Database database((fs::current_path() / path).string(), flags);
  sqlite3_busy_handler(database.getHandle(), wait_while_busy, nullptr);
  return database;
}

SchemaState validate_schema(SQLite::Database& database, const fs::path& path) {
  const SchemaState state = get_schema_state(database);
  // SQLite treats a one-byte file as an empty database.
  if (state == SchemaState::foreign || fs::file_size(path) == 1) throw make_format_error(path);
  if (state == SchemaState::newer) {
    throw UserError(fmt::format("the database '{}' is from a newer Hone. Update Hone, or name another file with --db.",
                                path.string()));
  }
  return state;
}

}  // namespace

Database::Connection::Connection(fs::path path, Access access) : path_(std::move(path)) {
  try {
    if (access == Access::write) {
      open_for_writing();
    } else {
      open_for_reading();
    }
  } catch (const SQLite::Exception& error) {
    throw_translated_error(error, 0, path_);
  }
}

// A missing or outdated file is not modified: the missing tables are created in memory.
void Database::Connection::open_for_reading() {
  std::error_code error;
  const bool exists = fs::exists(path_, error) || error;
  // OPEN_READONLY cannot roll back the journal of a killed writer. A write-protected file still opens in this mode.
  if (exists) database_ = open_file(path_, SQLite::OPEN_READWRITE);
  database_.exec("PRAGMA temp_store = MEMORY");
  run_read_transaction([&](SQLite::Database& database) {
    if (!exists || validate_schema(database, path_) == SchemaState::outdated) add_missing_tables_in_memory(database);
  });
  database_.exec("PRAGMA query_only = ON");
}

// Keeps SQLite's default rollback journal, which is crash-safe and, unlike WAL, works on a network file system.
void Database::Connection::open_for_writing() {
  std::error_code reported_by_open;
  fs::create_directories(path_.parent_path(), reported_by_open);
  database_ = open_file(path_, SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE);
  database_.exec("PRAGMA foreign_keys = ON");
  // The migration writes even to a current schema, so an unwritable file is rejected before tuning starts.
  run_write_transaction([&](SQLite::Database& database) {
    validate_schema(database, path_);
    migrate_schema(database);
  });
}

void Database::Connection::run_transaction(const char* begin_statement, const TransactionBody& body) {
  try {
    database_.exec(begin_statement);
    body(database_);
    database_.exec("COMMIT");
  } catch (const SQLite::Exception& error) {
    const int cause = sqlite3_system_errno(database_.getHandle());
    database_.tryExec("ROLLBACK");
    throw_translated_error(error, cause, path_);
  } catch (...) {
    database_.tryExec("ROLLBACK");
    throw;
  }
}

// The index is in memory, so it also works for a read-only file. Workloads are append-only, so each is read once.
std::vector<std::int64_t> Database::Connection::find_similar_workload_ids(const std::string& workload) {
  // This SQL expression computes the index key of the column `workload`. Text that is not JSON is its own key.
  constexpr std::string_view kKey =
      "iif(json_valid(workload), json_extract(workload, '$.kind', '$.input.channels', '$.output.channels'), workload)";
  SQLite::Statement added(database_, fmt::format("SELECT id, {} FROM workloads WHERE id > ? ORDER BY id", kKey));
  for (added.bind(1, last_workload_id_); added.executeStep();) {
    last_workload_id_ = added.getColumn(0).getInt64();
    workload_index_[added.getColumn(1).getString()].push_back(last_workload_id_);
  }
  SQLite::Statement key(database_, fmt::format("SELECT {} FROM (SELECT ? AS workload)", kKey));
  key.bind(1, workload);
  key.executeStep();
  return workload_index_[key.getColumn(0).getString()];
}

std::int64_t read_id(const SQLite::Statement& row) { return row.getColumn("id").getInt64(); }

TuningKey read_key(const SQLite::Statement& row) {
  return {.target = row.getColumn("target").getString(),
          .device = row.getColumn("device").getString(),
          .thread_count = row.getColumn("threads").getInt(),
          .code_version = row.getColumn("code_version").getString()};
}

// The no-op DO UPDATE clauses make RETURNING yield the id of an existing row.
std::int64_t intern_key(SQLite::Database& database, const TuningKey& key) {
  return select_rows(database, read_id, R"(
      INSERT INTO settings (target, device, threads, code_version) VALUES (?, ?, ?, ?)
      ON CONFLICT DO UPDATE SET target = target RETURNING id)",
                     key.target, key.device, key.thread_count, key.code_version)
      .front();
}

std::int64_t intern_workload(SQLite::Database& database, const std::string& workload) {
  const char* sql =
      "INSERT INTO workloads (workload) VALUES (?) ON CONFLICT DO UPDATE SET workload = workload RETURNING id";
  return select_rows(database, read_id, sql, workload).front();
}

std::int64_t generate_id(SQLite::Database& database, std::string_view table) {
  const std::string sql =
      fmt::format("SELECT max(? << 20, ifnull(max(id), 0) + 1) + (random() & 0xfffff) AS id FROM {}", table);
  return select_rows(database, read_id, sql.c_str(), get_unix_time_ms()).front();
}

}  // namespace hone::db
