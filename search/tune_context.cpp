#include "search/tune_context.h"

#include <fmt/format.h>

#include <map>

#include "aot/kernel.h"
#include "rewrite/equivalence_check.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/json.h"

namespace hone::search {
namespace {

std::string get_constraint_hash(const Graph& original, MathMode math_mode) {
  return rewrite::hash_structure(original) + (math_mode == MathMode::mixed ? "-mixed" : "");
}

}  // namespace

HONE_JSON_OBJECT(GraphCandidate, "rules", self.rules, "layers", self.layer_count, "predicted_seconds",
                 self.predicted_seconds, "seconds", self.seconds, "ruled_out", self.is_pruned)
HONE_JSON_OBJECT(GraphSearchResult, "form", self.variant, "contestants", self.candidates, "winner", self.best_index,
                 "saturation", self.stop_reason, "notes", self.notes)

Model make_model(const SourceGraph& source) {
  const auto& [original, result] = source;
  if (result.variant.empty()) return make_model(original);
  rewrite::RewrittenGraph rewritten = rewrite::apply_variant(rewrite::parse_variant(result.variant), original);
  if (const auto mismatch = rewrite::find_mismatch(original, rewritten)) {
    throw UserError(
        fmt::format("with these weights, the stored rewriting by {} changes '{}'.\n"
                    "Run `tune` again, or pass --no-rewrite.",
                    fmt::join(result.get_applied_rules(), ", "), original.values[*mismatch].name));
  }
  return make_model(std::move(rewritten.graph));
}

std::vector<db::GraphSearchRecord> load_graph_searches(const Graph& original, const std::string& target,
                                                       MathMode math_mode, const db::Database& database) {
  return database.get_graph_searches(rewrite::hash_structure(original), target, math_mode);
}

void store_graph_search(const SourceGraph& source, const db::TuningKey& key, MathMode math_mode,
                        db::Database& database) {
  const std::string text = format_json(source.search_result);
  database.add_graph_search({key, rewrite::hash_structure(source.original), math_mode, text});
}

GraphSearchResult parse_graph_search(const db::GraphSearchRecord& record) {
  return nlohmann::json::parse(record.result).get<GraphSearchResult>();
}

std::optional<db::LayerIndices> find_accuracy_constraint(const Graph& original, const db::Database& database,
                                                         MathMode math_mode) {
  return database.find_direct_layers(get_constraint_hash(original, math_mode));
}

void add_accuracy_constraint(const Graph& original, const db::TuningKey& key, const db::LayerIndices& direct_layers,
                             db::Database& database, MathMode math_mode) {
  nlohmann::json result = GraphSearchResult{};
  result["direct_layers"] = direct_layers;
  database.add_graph_search({key, get_constraint_hash(original, math_mode),
                             math_mode == MathMode::mixed ? math_mode : MathMode::fp32, result.dump()});
}

const GraphSearchResult& TuneContext::get_search_result() const {
  static const GraphSearchResult empty_result;
  return source != nullptr ? source->search_result : empty_result;
}

std::vector<TuningTask> extract_tasks(const Model& model) {
  std::vector<TuningTask> tasks;
  std::map<std::string, std::size_t> task_indices;
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    const Workload workload = make_workload(model.graph, model.layers[i]);
    const auto [entry, is_new] = task_indices.emplace(format_workload_key(workload), tasks.size());
    if (is_new) tasks.push_back({workload, entry->first, {}});
    tasks[entry->second].layer_indices.push_back(i);
  }
  return tasks;
}

std::string format_workload_key(const Workload& workload) { return format_json(workload); }
std::string format_schedule_key(const Schedule& schedule) { return format_json(schedule); }

db::TuningKey make_tuning_key(const TuneContext& context) {
  return {context.target.name, context.device_info.get_key(), context.thread_count, aot::get_code_version()};
}

bool is_measurable(const TuneContext& context) {
  return context.device_info.modelled_core.empty() && context.device_info.find_missing_features(context.target).empty();
}

bool is_estimated(const db::TuningKey& key) { return key.device.starts_with(kEstimatedKeyPrefix); }

std::string compute_structure_hash(const Model& model) {
  nlohmann::json workloads;
  for (const Layer& layer : model.layers) {
    // The hashes of released plans omit alignment and sparsity. Loading a plan checks that its schedules are legal.
    Workload workload = make_workload(model.graph, layer);
    workload.has_sparse_input = false;
    workload.input.is_unaligned = workload.output.is_unaligned = false;
    for (EpilogueStep& step : workload.epilogue) step.operand.is_unaligned = false;
    workloads.push_back(workload);
  }
  return compute_hash(workloads.dump());
}

}  // namespace hone::search
