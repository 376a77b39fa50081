#include "search/size_generalization.h"

#include <algorithm>
#include <optional>

#include "aot/layout_spec.h"
#include "search/trial_history.h"
#include "support/error.h"

namespace hone::search {
namespace {

// A schedule replaces the best one only if the product of its time ratios is below this, which exceeds the noise.
constexpr double kMaxRatioProduct = 0.97;

std::optional<Model> try_scale_model(const Model& model, double factor) try {
  const std::vector<Shape> shapes = aot::scale_image_shapes(model.graph, factor);
  if (std::ranges::equal(shapes, model.graph.inputs, {}, {}, &GraphIo::shape)) return std::nullopt;
  return resize_model(model, shapes);
} catch (const UserError&) {
  return std::nullopt;
}

}  // namespace

std::vector<std::vector<harness::PlanTimings>> time_at_other_sizes(const harness::ModelRun& run,
                                                                   std::span<const aot::Plan> plans, bool can_enlarge,
                                                                   harness::RoundLimits rounds) {
  std::vector<std::vector<harness::PlanTimings>> times;
  for (const double factor : {0.5, 2.0}) {
    const std::optional<Model> model = factor < 1 || can_enlarge ? try_scale_model(run.model, factor) : std::nullopt;
    if (!model) continue;
    const std::vector<Tensor> inputs = harness::make_synthetic_inputs(model->graph);
    times.push_back(harness::time_plans({*model, run.target, run.device, run.thread_count, inputs}, plans, rounds));
  }
  return times;
}

bool prefer_general_schedules(const Model& model, std::span<const aot::Plan> plans,
                              std::span<const harness::PlanTimings> nominal_times,
                              std::span<const std::vector<harness::PlanTimings>> other_times, aot::Plan& best) {
  bool has_replaced = false;
  for (const TuningTask& task : extract_tasks(model)) {
    const std::size_t layer = task.layer_indices.front();
    const auto has_best_schedule = [&](const aot::Plan& plan) { return plan[layer].schedule == best[layer].schedule; };
    const auto baseline = static_cast<std::size_t>(std::ranges::find_if(plans, has_best_schedule) - plans.begin());
    if (baseline == plans.size()) continue;
    double best_product = kMaxRatioProduct;
    for (std::size_t i = 0; i < plans.size(); ++i) {
      const auto compute_ratio = [&](std::span<const harness::PlanTimings> times) {
        return compute_paired_ratio(compute_round_means(times[i], task.layer_indices),
                                    compute_round_means(times[baseline], task.layer_indices));
      };
      double product = compute_ratio(nominal_times);
      if (product > kMaxNominalSlowdown || plans[i][layer].schedule == plans[baseline][layer].schedule) continue;
      for (const std::vector<harness::PlanTimings>& times : other_times) product *= compute_ratio(times);
      if (product >= best_product) continue;
      best_product = product;
      for (const std::size_t index : task.layer_indices) best[index] = plans[i][index];
      has_replaced = true;
    }
  }
  return has_replaced;
}

}  // namespace hone::search
