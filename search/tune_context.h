#pragma once

#include <optional>
#include <string>
#include <vector>

#include "db/database.h"
#include "graph/model.h"
#include "schedules/schedule.h"
#include "schedules/workload.h"
#include "targets/device_info.h"

// This header defines the inputs of a search, and the database keys of its records.
namespace hone::search {

// One variant of a graph, with its predicted and measured times.
struct GraphCandidate {
  std::vector<std::string> rules;  // The applied rewrite rules, which are empty for the original graph.
  std::size_t layer_count = 0;
  double predicted_seconds = 0;  // The sum of the predicted layer times.
  double seconds = 0;            // The whole-model time from interleaved rounds, or 0 if the variant was not timed.
  bool is_pruned = false;        // True if the predicted time was too high for the variant's layers to be tuned.
};

struct GraphSearchResult {
  std::string variant;                     // The serialized selected variant, or empty for the original graph.
  std::vector<GraphCandidate> candidates;  // The candidates, original graph first, or none before a search.
  std::size_t best_index = 0;
  std::string stop_reason;         // The reason that equality saturation stopped.
  std::vector<std::string> notes;  // Descriptions of the rejected rewrites.

  [[nodiscard]] std::vector<std::string> get_applied_rules() const {
    return candidates.empty() ? std::vector<std::string>() : candidates[best_index].rules;
  }
};

// A simplified graph before rewriting, and the variant selected for it.
struct SourceGraph {
  Graph original;
  GraphSearchResult search_result{};
};

// Builds the model of the selected variant. Throws UserError if, with these weights, it differs from the original.
Model make_model(const SourceGraph& source);

// Returns the graph's latest search for each key with this `target`, oldest first.
std::vector<db::GraphSearchRecord> load_graph_searches(const Graph& original, const std::string& target,
                                                       MathMode math_mode, const db::Database& database);
void store_graph_search(const SourceGraph& source, const db::TuningKey& key, MathMode math_mode,
                        db::Database& database);
GraphSearchResult parse_graph_search(const db::GraphSearchRecord& record);

// An accuracy constraint records that a graph exceeded its error tolerance on some input. For every target, device and
// thread count, the graph is then not rewritten, and the layers with the returned indices use direct algorithms.
// MathMode::mixed has other errors and another tolerance, so its constraints are separate.
std::optional<db::LayerIndices> find_accuracy_constraint(const Graph& original, const db::Database& database,
                                                         MathMode math_mode = MathMode::fp32);
// Adds `direct_layers` to the graph's constraint, which is stored as a graph search that selected the original.
void add_accuracy_constraint(const Graph& original, const db::TuningKey& key, const db::LayerIndices& direct_layers,
                             db::Database& database, MathMode math_mode = MathMode::fp32);

// A model, and the target, device and thread count to tune it for.
struct TuneContext {
  const Model& model;
  std::string model_name;
  Target target;
  DeviceInfo device_info;
  int thread_count = 1;
  MathMode math_mode = MathMode::fp32;
  const SourceGraph* source = nullptr;  // The graph that `model` was built from, or null if unknown.

  [[nodiscard]] const Graph& get_original_graph() const { return source != nullptr ? source->original : model.graph; }
  [[nodiscard]] const GraphSearchResult& get_search_result() const;
};

// The layers of a model that have the same workload, and therefore one kernel and one search.
struct TuningTask {
  Workload workload;
  std::string workload_key;
  std::vector<std::size_t> layer_indices;
};

std::vector<TuningTask> extract_tasks(const Model& model);

// These functions return the JSON texts by which the database identifies a workload and a schedule.
std::string format_workload_key(const Workload& workload);
std::string format_schedule_key(const Schedule& schedule);

db::TuningKey make_tuning_key(const TuneContext& context);

// Returns true if the context's device is real hardware that can run the context's target.
bool is_measurable(const TuneContext& context);

// Returns true if the times stored under `key` are estimates.
bool is_estimated(const db::TuningKey& key);

// Hashes the layers' workloads, so that models that differ only in names and constants have the same plans.
std::string compute_structure_hash(const Model& model);

}  // namespace hone::search
