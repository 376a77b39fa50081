#pragma once

#include <optional>
#include <span>

#include "aot/plan.h"
#include "search/plan_selection.h"

namespace hone::search {

// Returns the plan with the cost model's top-ranked schedule for every layer.
aot::Plan make_default_plan(const TuneContext& context);

// Compiles a plan from the database, without timing anything. Each layer takes the first of these schedules that is
// legal, is exact for its weights, satisfies the accuracy constraint and compiles:
//   1. its schedule in `stored`, if the code version or the kernel's digest is unchanged;
//   2. its best recorded schedules, under the same condition;
//   3. its schedule in `stored`, as borrowed;
//   4. the best schedules of similar workloads or other keys, as borrowed;
//   5. the cost model's ranking.
aot::Plan load_plan(const TuneContext& context, const db::Database& database,
                    const std::optional<db::PlanRecord>& stored);

// One element of db::PlanRecord::layers.
struct StoredLayer {
  Schedule schedule;
  aot::ScheduleOrigin origin = aot::ScheduleOrigin::by_default;
  std::string kernel_digest{};  // The kernel's digest, which is empty in plans of release 0.2.0 and earlier.
};

// A plan's band options are stored with its first layer, unless they are the defaults.
std::string format_plan_layers(std::span<const StoredLayer> layers, const aot::BandOptions& bands = {});
aot::BandOptions parse_band_options(const db::PlanRecord& record);
db::PlanRecord make_plan_record(const TuneContext& context, const aot::Plan& plan, double seconds);

// Returns `plan` with the layers of the model's accuracy constraint set to their best direct schedules.
aot::Plan apply_accuracy_constraint(const TuneContext& context, const db::Database& database, const aot::Plan& plan);

// Returns the names of the layers that the model's accuracy constraint restricts to direct algorithms.
std::vector<std::string> get_direct_layer_names(const TuneContext& context, const db::Database& database);

// Returns whether `schedule` meets the conditions that depend on more than the layer's workload. Integer Winograd must
// be exact for the weights. A float Strassen tile must not span two images of the model's batch, as it could in a
// tensor of tokens, because one image's result would then depend on another.
bool is_valid_for_layer(const Graph& graph, const Layer& layer, const Workload& workload, const Schedule& schedule,
                        std::int64_t max_filter_norm);

}  // namespace hone::search
