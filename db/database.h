#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "db/run.h"
#include "graph/ir/math_mode.h"
#include "support/stopwatch.h"

namespace hone::db {

// One measurement of one schedule. The times of a failed trial are 0 here and NULL in the database.
struct Trial {
  TuningKey key;
  std::string workload;  // The workload's JSON text.
  std::string schedule;  // The schedule's JSON text.
  std::string phase;     // The phase: "screen" for a first trial, else "duel", "model" or "spot check".
  std::string outcome;   // The outcome: "ok", or the kind of failure.
  std::string message{};
  int sample_count = 0;
  double seconds = 0;             // The median of the samples.
  double normalized_seconds = 0;  // The time corrected for clock drift, by which schedules are ranked.
  double reference_seconds = 0;   // The time of the fixed reference loop in the same batch.
  double predicted_seconds = 0;   // The cost model's prediction.
  std::string kernel_digest{};    // The kernel's hash. Empty if compilation failed, or before schema version 3.
  bool operator==(const Trial&) const = default;
};

struct PlanRecord {
  TuningKey key;
  std::string model_hash;  // A hash of the layers' workloads.
  std::string model_name;
  MathMode math_mode = MathMode::fp32;
  std::string layers;  // JSON text with each layer's schedule, origin and kernel digest.
  double seconds = 0;
  bool operator==(const PlanRecord&) const = default;
};

// The stored result of a search over a graph's variants.
struct GraphSearchRecord {
  TuningKey key;
  std::string graph_hash;  // A hash of the graph's structure before rewriting.
  MathMode math_mode = MathMode::fp32;
  std::string result;  // JSON text with the selected variant and each candidate's rules and time.
  bool operator==(const GraphSearchRecord&) const = default;
};

// Records that a bundle's results file has been imported.
struct ImportRecord {
  TuningKey key;
  std::string hash;   // The hash of the results file.
  std::string probe;  // The output of the bundle's device probe.
  bool operator==(const ImportRecord&) const = default;
};

using LayerIndices = std::set<std::size_t>;

// The tuning database. Trials, plans, graph searches and imports are append-only and timestamped. Every method that
// writes is one transaction, and every query returns its rows oldest first.
class Database {
 public:
  enum class Access : std::uint8_t {
    read,   // A missing file is treated as an empty database, and is not created.
    write,  // A missing file is created.
  };

  // Throws UserError, without modifying the file, if it is not a Hone database or has a newer schema.
  Database(const std::filesystem::path& path, Access access);
  ~Database();
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;

  // Stores a batch of trials. The time since the previous batch, or since opening, is recorded as the batch's cost.
  void add_trials(std::span<const Trial> trials);
  // Returns the trials of `workload` with the target, device and thread count of `key`, from all code versions.
  [[nodiscard]] std::vector<Trial> get_trials(const TuningKey& key, const std::string& workload) const;
  [[nodiscard]] std::vector<Trial> get_all_trials() const;
  // Returns the best trial under `key` of each stored workload that has the kind and channel counts of `workload`.
  // Only each schedule's latest trial is considered, and no trial of an unrelated workload is read.
  [[nodiscard]] std::vector<Trial> get_best_trials(const TuningKey& key, const std::string& workload) const;
  // Returns the best trials, as the previous overload does, for every key with this `target`.
  [[nodiscard]] std::vector<Trial> get_best_trials(const std::string& target, const std::string& workload) const;

  void add_plan(const PlanRecord& plan);
  [[nodiscard]] std::vector<PlanRecord> get_all_plans() const;
  // Returns the model's latest plan for each key with this `target`.
  [[nodiscard]] std::vector<PlanRecord> get_plans(const std::string& model_hash, const std::string& target,
                                                  MathMode math_mode) const;

  void add_graph_search(const GraphSearchRecord& record);
  [[nodiscard]] std::vector<GraphSearchRecord> get_all_graph_searches() const;
  // Returns the graph's latest search for each key with this `target`.
  [[nodiscard]] std::vector<GraphSearchRecord> get_graph_searches(const std::string& graph_hash,
                                                                  const std::string& target, MathMode math_mode) const;
  // Returns the union of "direct_layers" over all the graph's search results, or nullopt if none has that key. The
  // query runs once per graph and is cached, so this object does not see later writes of other connections.
  [[nodiscard]] std::optional<LayerIndices> find_direct_layers(const std::string& graph_hash) const;

  // Stores a bundle's results. Returns false, and stores nothing, if `import.hash` has already been imported.
  bool add_import(const ImportRecord& import, std::span<const Trial> trials, double spent_seconds,
                  const std::optional<PlanRecord>& plan);
  [[nodiscard]] std::vector<ImportRecord> get_imports() const;

  // Stores benchmark runs. Each replaces any stored run with the same series, time and machine.
  void add_runs(std::span<const BenchmarkRun> runs);
  // Returns every series that has a run, in sorted order.
  [[nodiscard]] std::vector<Series> get_series() const;
  [[nodiscard]] std::vector<BenchmarkRun> get_runs(const Series& series, RunDetail detail = RunDetail::full) const;
  // Returns the tuning progress of the layers of `run`, under its key and up to its start time. The curve has a point
  // for the first trial, for each trial that reduced the model's time, and for the last trial.
  [[nodiscard]] std::vector<TuningPoint> compute_tuning_curve(const BenchmarkRun& run) const;

  enum class MergeScope : std::uint8_t { all, without_runs };
  // Adds the rows of `other` that this database lacks. Merging is idempotent and independent of order.
  void merge_from(const Database& other, MergeScope scope = MergeScope::all);

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;
  Stopwatch batch_stopwatch_;
  mutable std::map<std::string, std::optional<LayerIndices>> direct_layers_;  // The cache of find_direct_layers.
};

}  // namespace hone::db
