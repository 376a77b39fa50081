#include "db/database.h"

#include <fmt/format.h>

#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>

#include "db/connection.h"

namespace hone::db {
namespace {

// A thread count that no stored key has. In get_best_trials it matches every key of the target.
constexpr int kAnyThreadCount = 0;

Trial read_trial(const SQLite::Statement& row) {
  return {.key = read_key(row),
          .workload = row.getColumn("workload").getString(),
          .schedule = row.getColumn("schedule").getString(),
          .phase = row.getColumn("phase").getString(),
          .outcome = row.getColumn("outcome").getString(),
          .message = row.getColumn("message").getString(),
          .sample_count = row.getColumn("samples").getInt(),
          .seconds = row.getColumn("seconds").getDouble(),
          .normalized_seconds = row.getColumn("steady_seconds").getDouble(),
          .reference_seconds = row.getColumn("reference_seconds").getDouble(),
          .predicted_seconds = row.getColumn("predicted_seconds").getDouble(),
          .kernel_digest = row.getColumn("kernel_digest").getString()};
}

PlanRecord read_plan(const SQLite::Statement& row) {
  return {.key = read_key(row),
          .model_hash = row.getColumn("model").getString(),
          .model_name = row.getColumn("model_name").getString(),
          .math_mode = static_cast<MathMode>(row.getColumn("plain_float").getInt()),
          .layers = row.getColumn("layers").getString(),
          .seconds = row.getColumn("seconds").getDouble()};
}

GraphSearchRecord read_graph_search(const SQLite::Statement& row) {
  return {.key = read_key(row),
          .graph_hash = row.getColumn("graph").getString(),
          .math_mode = static_cast<MathMode>(row.getColumn("plain_float").getInt()),
          .result = row.getColumn("outcome").getString()};
}

ImportRecord read_import(const SQLite::Statement& row) {
  return {read_key(row), row.getColumn("hash").getString(), row.getColumn("probe").getString()};
}

void insert_trials(SQLite::Database& database, std::span<const Trial> trials, double spent_seconds) {
  for (const Trial& trial : trials) {
    const std::int64_t id = generate_id(database, "trials");
    execute_statement(database, R"(
        INSERT INTO trials (setting_id, workload_id, schedule, phase, outcome, message, samples,
                            seconds, steady_seconds, reference_seconds, predicted_seconds, spent_seconds, id)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7,
                iif(?5 = 'ok', ?8, NULL), iif(?5 = 'ok', ?9, NULL), nullif(?10, 0), nullif(?11, 0), ?12, ?13))",
                      intern_key(database, trial.key), intern_workload(database, trial.workload), trial.schedule,
                      trial.phase, trial.outcome, trial.message, trial.sample_count, trial.seconds,
                      trial.normalized_seconds, trial.reference_seconds, trial.predicted_seconds,
                      spent_seconds / static_cast<double>(trials.size()), id);
    if (trial.kernel_digest.empty()) continue;
    execute_statement(database, "INSERT INTO kernel_digests VALUES (?, ?)", id, trial.kernel_digest);
  }
}

void insert_plan(SQLite::Database& database, const PlanRecord& plan) {
  execute_statement(database, R"(
      INSERT INTO plans (setting_id, model, model_name, plain_float, layers, seconds, id)
      VALUES (?, ?, ?, ?, ?, nullif(?, 0), ?))",
                    intern_key(database, plan.key), plan.model_hash, plan.model_name, static_cast<int>(plan.math_mode),
                    plan.layers, plan.seconds, generate_id(database, "plans"));
}

}  // namespace

Database::Database(const std::filesystem::path& path, Access access)
    : connection_(std::make_unique<Connection>(path, access)) {}

Database::~Database() = default;

void Database::add_trials(std::span<const Trial> trials) {
  const double seconds = std::exchange(batch_stopwatch_, {}).get_elapsed_seconds();
  connection_->run_write_transaction([&](SQLite::Database& database) { insert_trials(database, trials, seconds); });
}

std::vector<Trial> Database::get_trials(const TuningKey& key, const std::string& workload) const {
  return connection_->query_rows(read_trial, R"(
      SELECT * FROM trials JOIN settings ON settings.id = setting_id JOIN workloads ON workloads.id = workload_id
        LEFT JOIN kernel_digests ON trial_id = trials.id
      WHERE target = ? AND device = ? AND threads = ? AND workload = ?
      ORDER BY trials.id)",
                                 key.target, key.device, key.thread_count, workload);
}

std::vector<Trial> Database::get_all_trials() const {
  return connection_->query_rows(read_trial, R"(
      SELECT * FROM trials JOIN settings ON settings.id = setting_id JOIN workloads ON workloads.id = workload_id
        LEFT JOIN kernel_digests ON trial_id = trials.id
      ORDER BY trials.id)");
}

std::vector<Trial> Database::get_best_trials(const std::string& target, const std::string& workload) const {
  return get_best_trials(TuningKey{.target = target, .thread_count = kAnyThreadCount}, workload);
}

// CROSS JOIN fixes the join order, so that trials are searched by both columns of the index trials_by_workload.
std::vector<Trial> Database::get_best_trials(const TuningKey& key, const std::string& workload) const {
  std::vector<Trial> trials;
  connection_->run_read_transaction([&](SQLite::Database& database) {
    const std::string ids = fmt::format("[{}]", fmt::join(connection_->find_similar_workload_ids(workload), ","));
    trials = select_rows(database, read_trial, R"(
        WITH latest AS (
          SELECT max(trials.id) AS id FROM settings CROSS JOIN json_each(?1) AS similar CROSS JOIN trials
          WHERE target = ?2 AND (?4 = ?6 OR (device, threads, code_version) = (?3, ?4, ?5))
            AND setting_id = settings.id AND workload_id = similar.value
          GROUP BY setting_id, workload_id, schedule),
        ranked AS (
          SELECT id, row_number() OVER (PARTITION BY setting_id, workload_id ORDER BY steady_seconds, id) AS rank
          FROM latest CROSS JOIN trials USING (id) WHERE outcome = 'ok')
        SELECT * FROM ranked CROSS JOIN trials USING (id)
          CROSS JOIN settings ON settings.id = setting_id CROSS JOIN workloads ON workloads.id = workload_id
          LEFT JOIN kernel_digests ON trial_id = trials.id
        WHERE rank = 1 ORDER BY trials.id)",
                         ids, key.target, key.device, key.thread_count, key.code_version, kAnyThreadCount);
  });
  return trials;
}

void Database::add_plan(const PlanRecord& plan) {
  connection_->run_write_transaction([&](SQLite::Database& database) { insert_plan(database, plan); });
}

std::vector<PlanRecord> Database::get_all_plans() const {
  return connection_->query_rows(read_plan,
                                 "SELECT * FROM plans JOIN settings ON settings.id = setting_id ORDER BY plans.id");
}

std::vector<PlanRecord> Database::get_plans(const std::string& model_hash, const std::string& target,
                                            MathMode math_mode) const {
  return connection_->query_rows(read_plan, R"(
      SELECT * FROM plans JOIN settings ON settings.id = setting_id
      WHERE target = ? AND plans.id IN (
        SELECT max(id) FROM plans WHERE model = ? AND plain_float = ? GROUP BY setting_id)
      ORDER BY plans.id)",
                                 target, model_hash, static_cast<int>(math_mode));
}

void Database::add_graph_search(const GraphSearchRecord& record) {
  direct_layers_.clear();
  connection_->run_write_transaction([&](SQLite::Database& database) {
    execute_statement(database,
                      "INSERT INTO contests (setting_id, graph, plain_float, outcome, id) VALUES (?, ?, ?, ?, ?)",
                      intern_key(database, record.key), record.graph_hash, static_cast<int>(record.math_mode),
                      record.result, generate_id(database, "contests"));
  });
}

std::vector<GraphSearchRecord> Database::get_all_graph_searches() const {
  return connection_->query_rows(
      read_graph_search, "SELECT * FROM contests JOIN settings ON settings.id = setting_id ORDER BY contests.id");
}

std::vector<GraphSearchRecord> Database::get_graph_searches(const std::string& graph_hash, const std::string& target,
                                                            MathMode math_mode) const {
  return connection_->query_rows(read_graph_search, R"(
      SELECT * FROM contests JOIN settings ON settings.id = setting_id
      WHERE target = ? AND contests.id IN (
        SELECT max(id) FROM contests WHERE graph = ? AND plain_float = ? GROUP BY setting_id)
      ORDER BY contests.id)",
                                 target, graph_hash, static_cast<int>(math_mode));
}

std::optional<LayerIndices> Database::find_direct_layers(const std::string& graph_hash) const {
  if (direct_layers_.contains(graph_hash)) return direct_layers_.at(graph_hash);
  const auto records = connection_->query_rows(read_graph_search, R"(
      SELECT * FROM contests JOIN settings ON settings.id = setting_id
      WHERE graph = ? AND json_type(outcome, '$.direct_layers') IS NOT NULL)",
                                               graph_hash);
  LayerIndices layers;
  for (const GraphSearchRecord& record : records) {
    layers.merge(nlohmann::json::parse(record.result).at("direct_layers").get<LayerIndices>());
  }
  return direct_layers_[graph_hash] = records.empty() ? std::nullopt : std::optional(layers);
}

bool Database::add_import(const ImportRecord& import, std::span<const Trial> trials, double spent_seconds,
                          const std::optional<PlanRecord>& plan) {
  bool is_new = false;
  connection_->run_write_transaction([&](SQLite::Database& database) {
    is_new = select_rows(database, read_id, "SELECT id FROM imports WHERE hash = ?", import.hash).empty();
    if (!is_new) return;
    execute_statement(database, "INSERT INTO imports (setting_id, hash, probe, id) VALUES (?, ?, ?, ?)",
                      intern_key(database, import.key), import.hash, import.probe, generate_id(database, "imports"));
    insert_trials(database, trials, spent_seconds);
    if (plan) insert_plan(database, *plan);
  });
  return is_new;
}

std::vector<ImportRecord> Database::get_imports() const {
  return connection_->query_rows(read_import,
                                 "SELECT * FROM imports JOIN settings ON settings.id = setting_id ORDER BY imports.id");
}

}  // namespace hone::db
