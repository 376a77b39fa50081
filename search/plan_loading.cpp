#include "search/plan_loading.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>
#include <utility>

#include "generators/weight_matrix.h"
#include "schedules/cost_model.h"
#include "schedules/search_space.h"
#include "search/trial_history.h"
#include "support/error.h"

namespace hone::search {
namespace {

using aot::ScheduleOrigin;

// A borrowed schedule is rejected if its predicted time exceeds the default schedule's by more than this factor.
constexpr double kBorrowingMargin = 1.1;
constexpr int kMaxCompileAttempts = 6;

// The requirements of one layer, in addition to those of the context.
struct LayerConstraint {
  std::optional<StoredLayer> stored{};
  bool is_pinned = false;  // If true, `stored` takes precedence over the recorded trials.
  bool is_direct = false;  // If true, the layer must use a direct algorithm.
};

// Selects the schedules of one task's layers. With a null `database`, selects from the cost model's ranking.
class ScheduleSelector {
 public:
  ScheduleSelector(const TuneContext& context, const TuningTask& task, const db::TuningKey& key,
                   const db::Database* database)
      : context_(context),
        workload_(task.workload),
        history_(key, workload_,
                 database != nullptr ? database->get_trials(key, task.workload_key) : std::vector<db::Trial>{}),
        recorded_origin_(is_estimated(key) ? ScheduleOrigin::estimated : ScheduleOrigin::measured),
        database_(database) {}

  [[nodiscard]] const Workload& workload() const { return workload_; }
  void reject_schedule(const Schedule& schedule) { rejected_.insert(schedule); }

  // Returns the schedule from another code version that the layer would use if its kernel were unchanged.
  [[nodiscard]] std::optional<Schedule> find_unverified(const Layer& layer, const LayerConstraint& constraint) const {
    const auto is_usable = make_predicate(layer, constraint);
    if (const auto& stored = constraint.stored) {
      if (constraint.is_pinned && is_usable(stored->schedule)) return std::nullopt;
      if (!constraint.is_pinned && !stored->kernel_digest.empty()) return stored->schedule;
    }
    return history_.find_unverified_best(is_usable);
  }

  // Restores the trials and the stored layer that have the same digest as the newly compiled kernel of `schedule`.
  void verify_kernel(const Schedule& schedule, const std::string& digest, LayerConstraint& constraint) {
    history_.set_kernel_digest(schedule, digest);
    if (!constraint.stored || constraint.is_pinned) return;
    const std::string expected = std::exchange(constraint.stored->kernel_digest, "");
    constraint.is_pinned = !expected.empty() && expected == digest;
  }

  // Returns true if `layer` has a kernel that failed under this code version or, with the same digest, under another.
  bool detect_failed_kernel(const aot::PlannedLayer& layer) {
    if (history_.is_unverified(layer.schedule)) {
      history_.set_kernel_digest(layer.schedule, compute_kernel_digest(layer.kernel));
    }
    return history_.has_failed(layer.schedule);
  }

  // Returns the layer's schedule and origin, without a kernel.
  aot::PlannedLayer select_schedule(const Layer& layer, const LayerConstraint& constraint) {
    const auto is_usable = make_predicate(layer, constraint);
    const auto& stored = constraint.stored;
    const bool is_stored_usable = stored && is_usable(stored->schedule);
    if (is_stored_usable && constraint.is_pinned) {
      return {stored->schedule, stored->origin, {}, history_.is_partially_checked(stored->schedule)};
    }
    for (const Schedule& schedule : history_.get_ranking()) {
      if (is_usable(schedule)) return {schedule, recorded_origin_, {}, history_.is_partially_checked(schedule)};
    }
    // Only a measurement of this kernel on this device may select tensor cores.
    const auto needs_measurement = [](const Schedule& schedule) { return get_algorithm(schedule).uses_tensor_cores; };
    if (is_stored_usable && !needs_measurement(stored->schedule)) {
      return {stored->schedule, stored->origin == ScheduleOrigin::measured ? ScheduleOrigin::borrowed : stored->origin};
    }

    if (ranked_.empty()) {
      ranked_ =
          rank_schedules(workload_, context_.target, context_.device_info, context_.thread_count, context_.math_mode);
      if (database_ != nullptr) borrowed_ = get_borrowed_schedules(context_, workload_, *database_);
      std::erase_if(borrowed_, needs_measurement);
    }
    const auto fallback = std::ranges::find_if(ranked_, is_usable);
    if (fallback == ranked_.end()) {
      throw CheckError(fmt::format("every schedule of layer '{}' has failed. Try another --db.", layer.name));
    }
    const CostModel cost_model(context_.target, context_.device_info, context_.thread_count);
    const double max_seconds = kBorrowingMargin * cost_model.estimate_seconds(workload_, *fallback);
    for (const Schedule& schedule : borrowed_) {
      if (is_usable(schedule) && cost_model.estimate_seconds(workload_, schedule) <= max_seconds) {
        return {schedule, ScheduleOrigin::borrowed};
      }
    }
    return {*fallback, ScheduleOrigin::by_default};
  }

 private:
  // Returns a predicate that is true for the schedules that `layer` may use.
  [[nodiscard]] std::function<bool(const Schedule&)> make_predicate(const Layer& layer,
                                                                    const LayerConstraint& constraint) const {
    const MathMode math_mode = constraint.is_direct ? MathMode::fp32_direct : context_.math_mode;
    return [this, math_mode, &layer, norm = get_filter_norm(layer)](const Schedule& schedule) {
      // Without its device the context has a ReferenceDevice's limits, which do not apply to a schedule that has run.
      const bool has_run = history_.find_seconds(schedule) || history_.is_unverified(schedule);
      return (has_run || is_within_limits(workload_, schedule, context_.device_info)) &&
             !history_.has_failed(schedule) && !rejected_.contains(schedule) &&
             is_legal(workload_, schedule, context_.target, math_mode) &&
             is_valid_for_layer(context_.model.graph, layer, workload_, schedule, norm);
    };
  }

  // Caches the filter norms, because computing one reads all of the layer's weights.
  [[nodiscard]] std::int64_t get_filter_norm(const Layer& layer) const {
    const auto [entry, is_new] = norms_.try_emplace(&layer);
    if (is_new) entry->second = generators::compute_max_filter_norm(context_.model.graph, layer);
    return entry->second;
  }

  const TuneContext& context_;
  Workload workload_;
  TrialHistory history_;
  ScheduleOrigin recorded_origin_;  // The origin of a schedule that comes from history_.
  const db::Database* database_;
  std::vector<Schedule> ranked_;    // The cost model's ranking, computed on first use.
  std::vector<Schedule> borrowed_;  // The schedules of similar workloads, loaded together with ranked_.
  std::set<Schedule> rejected_;
  mutable std::map<const Layer*, std::int64_t> norms_;
};

db::LayerIndices get_direct_layers(const TuneContext& context, const db::Database& database) {
  if (!context.get_search_result().variant.empty()) return {};
  return find_accuracy_constraint(context.get_original_graph(), database, context.math_mode)
      .value_or(db::LayerIndices{});
}

// Compiles the layers' best schedules from other code versions, and restores those whose kernels are unchanged.
void verify_records(const TuneContext& context, std::span<ScheduleSelector* const> selectors,
                    std::span<LayerConstraint> constraints) {
  std::vector<std::size_t> indices;
  std::vector<aot::KernelRequest> requests;
  for (std::size_t i = 0; i < selectors.size(); ++i) {
    if (const auto schedule = selectors[i]->find_unverified(context.model.layers[i], constraints[i])) {
      indices.push_back(i);
      requests.push_back({selectors[i]->workload(), *schedule});
    }
  }
  for (const auto& [i, request, result] :
       std::views::zip(indices, requests, aot::compile_kernels(requests, context.target))) {
    const std::string digest = result.kernel ? compute_kernel_digest(*result.kernel) : "";
    selectors[i]->verify_kernel(request.schedule, digest, constraints[i]);
  }
}

aot::Plan make_plan(const TuneContext& context, const db::Database* database, const db::TuningKey& key,
                    std::vector<LayerConstraint> constraints) {
  const std::vector<Layer>& layers = context.model.layers;
  std::deque<ScheduleSelector> task_selectors;
  std::vector<ScheduleSelector*> selectors(layers.size());
  for (const TuningTask& task : extract_tasks(context.model)) {
    task_selectors.emplace_back(context, task, key, database);
    for (const std::size_t layer : task.layer_indices) selectors[layer] = &task_selectors.back();
  }
  for (int round = 0; round < kMaxVerificationRounds; ++round) verify_records(context, selectors, constraints);

  aot::Plan plan(layers.size());
  std::string error;
  for (int attempt = 0; attempt < kMaxCompileAttempts; attempt += error.empty() ? 0 : 1) {
    std::vector<aot::KernelRequest> requests;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      plan[i] = selectors[i]->select_schedule(layers[i], constraints[i]);
      requests.push_back({selectors[i]->workload(), plan[i].schedule});
    }
    error.clear();
    bool has_failed_kernel = false;
    for (const auto& [i, result] : std::views::enumerate(aot::compile_kernels(requests, context.target))) {
      if (result.kernel) {
        plan[i].kernel = *result.kernel;
        has_failed_kernel |= selectors[i]->detect_failed_kernel(plan[i]);
      } else {
        selectors[i]->reject_schedule(plan[i].schedule);
        error = fmt::format("cannot compile layer '{}': the compiler {}", layers[i].name, result.error);
      }
    }
    if (error.empty() && !has_failed_kernel) return plan;
  }
  throw EnvironmentError(error);
}

ScheduleOrigin parse_origin(const nlohmann::json& name) {
  for (const auto origin : {ScheduleOrigin::measured, ScheduleOrigin::borrowed, ScheduleOrigin::estimated}) {
    if (name == aot::to_string(origin)) return origin;
  }
  return ScheduleOrigin::by_default;
}

}  // namespace

aot::Plan make_default_plan(const TuneContext& context) {
  return make_plan(context, nullptr, {}, std::vector<LayerConstraint>(context.model.layers.size()));
}

aot::Plan load_plan(const TuneContext& context, const db::Database& database,
                    const std::optional<db::PlanRecord>& stored) {
  db::TuningKey key = stored ? stored->key : make_tuning_key(context);
  key.code_version = aot::get_code_version();
  const nlohmann::json layers = stored ? nlohmann::json::parse(stored->layers) : nlohmann::json();
  std::vector<LayerConstraint> constraints(context.model.layers.size());
  for (std::size_t i = 0; stored && i < constraints.size(); ++i) {
    const nlohmann::json& layer = layers.at(i);
    const Workload workload = make_workload(context.model.graph, context.model.layers[i]);
    const Schedule schedule = parse_schedule(layer.at("schedule"), workload);
    std::string digest = layer.value("kernel_digest", "");
    if (digest.empty() && key != stored->key) digest = find_cached_digest({workload, schedule}, stored->key);
    constraints[i] = {StoredLayer{schedule, parse_origin(layer.at("origin")), digest}, key == stored->key,
                      layer.at("plain")};
  }
  for (const std::size_t layer : get_direct_layers(context, database)) constraints.at(layer).is_direct = true;
  aot::Plan plan = make_plan(context, &database, key, std::move(constraints));
  if (stored) plan.bands = parse_band_options(*stored);
  return plan;
}

aot::BandOptions parse_band_options(const db::PlanRecord& record) {
  const nlohmann::json layers = nlohmann::json::parse(record.layers);
  if (layers.empty() || !layers.front().contains("bands")) return {};
  const nlohmann::json& bands = layers.front().at("bands");
  return {bands.at("max_whole_bytes"), bands.at("band_bytes"), bands.at("halo_ratio")};
}

// The released key "plain" is true only in plans of release 0.2.0, which had no accuracy constraints.
std::string format_plan_layers(std::span<const StoredLayer> layers, const aot::BandOptions& bands) {
  nlohmann::json json;
  for (const auto& [schedule, origin, digest] : layers) {
    json.push_back(
        {{"schedule", schedule}, {"origin", aot::to_string(origin)}, {"plain", false}, {"kernel_digest", digest}});
  }
  if (bands != aot::BandOptions{} && !layers.empty()) {
    json.front()["bands"] = {
        {"max_whole_bytes", bands.max_whole_bytes}, {"band_bytes", bands.band_bytes}, {"halo_ratio", bands.halo_ratio}};
  }
  return json.dump();
}

db::PlanRecord make_plan_record(const TuneContext& context, const aot::Plan& plan, double seconds) {
  std::vector<StoredLayer> layers;
  for (const aot::PlannedLayer& layer : plan) {
    const bool is_compiled = !layer.kernel.run.object.empty();
    layers.push_back({layer.schedule, layer.origin, is_compiled ? compute_kernel_digest(layer.kernel) : ""});
  }
  return {make_tuning_key(context), compute_structure_hash(context.model),  context.model_name,
          context.math_mode,        format_plan_layers(layers, plan.bands), seconds};
}

aot::Plan apply_accuracy_constraint(const TuneContext& context, const db::Database& database, const aot::Plan& plan) {
  return load_plan(context, database, make_plan_record(context, plan, 0));
}

std::vector<std::string> get_direct_layer_names(const TuneContext& context, const db::Database& database) {
  const auto get_name = [&](std::size_t layer) { return context.model.layers.at(layer).name; };
  return get_direct_layers(context, database) | std::views::transform(get_name) | std::ranges::to<std::vector>();
}

bool is_valid_for_layer(const Graph& graph, const Layer& layer, const Workload& workload, const Schedule& schedule,
                        std::int64_t max_filter_norm) {
  if (workload.is_quantized()) return generators::is_exact(workload, schedule, max_filter_norm);
  if (get_algorithm(schedule).strassen_levels == 0) return true;
  const SymbolicShape input_sizes = graph.inputs.front().get_sizes();
  return input_sizes.size() <= 1 || try_divide(graph.values[layer.inputs.front()].get_sizes()[0], input_sizes[0]);
}

}  // namespace hone::search
