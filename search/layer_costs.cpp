#include "search/layer_costs.h"

#include <nlohmann/json.hpp>

#include "harness/benchmark/statistics.h"
#include "schedules/search_space.h"

namespace hone::search {
namespace {

// Returns `workload` without its epilogue and padding, which leaves the layer's anchor op.
Workload get_anchor_workload(Workload workload) {
  workload.epilogue.clear();
  workload.input.pixel_padding = workload.output.pixel_padding = 0;
  workload.input.is_unaligned = workload.output.is_unaligned = false;
  return workload;
}

}  // namespace

LayerCostModel::LayerCostModel(const TuneContext& context, const db::Database& database)
    : context_(context), database_(database), model_(context.target, context.device_info, context.thread_count) {
  for (const Layer& layer : context.model.layers) {
    for (const auto& [workload, trial] : load_records(make_workload(context.model.graph, layer))) {
      if (trial.predicted_seconds <= 0) continue;
      ratios_[workload.kind].push_back(trial.normalized_seconds / trial.predicted_seconds);
    }
  }
}

// Loads and returns the best trials with the kind and channel counts of `similar`, unless they are already loaded.
std::vector<std::pair<Workload, db::Trial>> LayerCostModel::load_records(const Workload& similar) {
  std::vector<std::pair<Workload, db::Trial>> added;
  if (!loaded_groups_.emplace(similar.kind, similar.input.channels, similar.output.channels).second) return added;
  for (const db::Trial& trial : database_.get_best_trials(make_tuning_key(context_), format_workload_key(similar))) {
    const auto workload = nlohmann::json::parse(trial.workload).get<Workload>();
    const Schedule schedule = parse_schedule(nlohmann::json::parse(trial.schedule), workload);
    if (!is_legal(workload, schedule, context_.target, context_.math_mode)) continue;
    seconds_[trial.workload] = trial.normalized_seconds;
    measured_[format_workload_key(get_anchor_workload(workload))].emplace_back(workload, trial.normalized_seconds);
    added.emplace_back(workload, trial);
  }
  return added;
}

double LayerCostModel::operator()(const Graph& graph, const Layer& layer) {
  const Workload workload = make_workload(graph, layer);
  load_records(workload);
  const auto [entry, is_new] = seconds_.try_emplace(format_workload_key(workload));
  if (is_new) entry->second = predict_seconds(workload) * compute_correction(workload);
  return entry->second;
}

// Ranking a GEMM's schedules takes milliseconds, so the default schedule is cached per anchor workload.
double LayerCostModel::predict_seconds(const Workload& workload) {
  const auto get_default = [&](const Workload& ranked) {
    return rank_schedules(ranked, context_.target, context_.device_info, context_.thread_count, context_.math_mode)
        .front();
  };
  if (!workload.is_gemm()) return model_.estimate_seconds(workload, get_default(workload));
  const Workload anchor = get_anchor_workload(workload);
  const auto [entry, is_new] = default_schedules_.try_emplace(format_workload_key(anchor));
  if (is_new) entry->second = get_default(anchor);
  return model_.estimate_seconds(workload, adapt_schedule(workload, entry->second, context_.target));
}

// Returns the median ratio of measured to predicted time, over the most similar layers that have been measured.
double LayerCostModel::compute_correction(const Workload& workload) {
  std::vector<double> ratios;
  for (const auto& [other, seconds] : measured_[format_workload_key(get_anchor_workload(workload))]) {
    ratios.push_back(seconds / predict_seconds(other));
  }
  if (!ratios.empty()) return harness::compute_median(ratios);
  for (const LayerKind kind : {workload.kind, LayerKind::conv}) {
    if (ratios_.contains(kind)) return harness::compute_median(ratios_[kind]);
  }
  return 1;
}

}  // namespace hone::search
