#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "schedules/cost_model.h"
#include "search/tune_context.h"

namespace hone::search {

// Predicts a layer's time under a context's tuning key: its best trial, or else the cost model's estimate scaled by
// the measured-to-predicted ratio of similar layers on this device. Each record is read once, on first use.
class LayerCostModel {
 public:
  LayerCostModel(const TuneContext& context, const db::Database& database);

  double operator()(const Graph& graph, const Layer& layer);

 private:
  std::vector<std::pair<Workload, db::Trial>> load_records(const Workload& similar);
  double predict_seconds(const Workload& workload);
  double compute_correction(const Workload& workload);

  const TuneContext& context_;
  const db::Database& database_;
  CostModel model_;
  std::set<std::tuple<LayerKind, int, int>> loaded_groups_;  // The loaded kinds, with their channel counts.
  std::map<std::string, double> seconds_;                    // The cached layer times, keyed by workload.
  std::map<std::string, Schedule> default_schedules_;        // The top-ranked schedule of each anchor workload.
  std::map<std::string, std::vector<std::pair<Workload, double>>> measured_;  // The best times by anchor workload.
  std::map<LayerKind, std::vector<double>> ratios_;  // The ratios of measured to predicted time.
};

}  // namespace hone::search
