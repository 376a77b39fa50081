#include "search/accuracy.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <ranges>

#include "harness/verify/model_comparer.h"
#include "rewrite/egraph/translation.h"
#include "search/plan_loading.h"
#include "support/error.h"

namespace hone::search {
namespace {

// Returns the indices of the float layers whose algorithm has more rounding error than direct convolution.
std::vector<std::size_t> find_inexact_layers(const Model& model, const aot::Plan& plan) {
  std::vector<std::size_t> layers;
  for (std::size_t i = 0; i < plan.size(); ++i) {
    const bool is_float = model.graph.values[model.layers[i].inputs.front()].type == DType::f32;
    if (is_float && !get_algorithm(plan[i].schedule).is_direct()) layers.push_back(i);
  }
  return layers;
}

// Returns the default plan with direct convolution in every float layer.
aot::Plan make_direct_plan(const Model& model, const harness::ModelRun& run) {
  return make_default_plan({model, "", run.target, run.device.info(), run.thread_count, MathMode::fp32_direct});
}

// Returns a plan for the CPU of `run` that uses the same float algorithms as `plan`.
aot::Plan make_proxy_plan(const harness::ModelRun& run, const aot::Plan& plan) {
  const std::vector<std::size_t> layers = find_inexact_layers(run.model, plan);
  std::vector<aot::KernelRequest> requests;
  requests.reserve(layers.size());
  for (const std::size_t layer : layers) {
    requests.push_back({make_workload(run.model.graph, run.model.layers[layer]),
                        CpuGemmSchedule::make_minimal(get_algorithm(plan[layer].schedule))});
  }
  aot::Plan proxy = make_direct_plan(run.model, run);
  for (const auto& [layer, request, compiled] :
       std::views::zip(layers, requests, aot::compile_kernels(requests, run.target))) {
    if (!compiled.kernel) throw EnvironmentError("cannot check the accuracy: the compiler " + compiled.error);
    proxy[layer] = {.schedule = request.schedule, .kernel = *compiled.kernel};
  }
  return proxy;
}

// Returns the factor by which the errors of 16-bit operands on the plan's target can exceed those in `run`. A proxy
// plan multiplies int16 where ARM multiplies fp16.
double get_proxy_error_ratio(const Target& target, const harness::ModelRun& run) {
  constexpr double kFp16ErrorRatio = 10;  // ResNet-50 with trained weights has a ratio of 9.
  const auto has_fp16 = [](const Target& cpu) { return cpu.find_instruction(OperandType::f16) != nullptr; };
  return has_fp16(target) && !has_fp16(run.target) ? kFp16ErrorRatio : 1;
}

// Compares whole models with the reference evaluator's result for the original graph.
class ModelChecker {
 public:
  ModelChecker(const Graph& original, const harness::ModelRun& run, double tolerance)
      : original_(original), run_(run), tolerance_(tolerance), comparer_(original, run) {}

  bool is_accurate(const aot::Plan& plan) {
    const double error = comparer_.measure_error(plan, tolerance_);
    if (error <= tolerance_) return true;
    if (!direct_error_) {
      const Model model = make_model(original_);
      direct_error_ = comparer_.copy_for_model(model).measure_error(make_direct_plan(model, run_), tolerance_);
    }
    return error <= 2 * *direct_error_;
  }

 private:
  const Graph& original_;
  const harness::ModelRun& run_;
  double tolerance_;
  harness::ModelComparer comparer_;
  std::optional<double> direct_error_;
};

}  // namespace

double estimate_accuracy_check_seconds(const Model& model) {
  constexpr double kReferenceMacsPerSecond = 3e9;
  double macs = 0;
  for (const Layer& layer : model.layers) {
    const Workload workload = make_workload(model.graph, layer);
    macs += workload.is_quantized() ? 0 : workload.count_macs();
  }
  return macs / kReferenceMacsPerSecond / count_usable_cores();
}

AccuracyStatus restore_accuracy(const TuneContext& context, db::Database& database, const harness::ModelRun& run,
                                aot::Plan& plan, double tolerance) {
  const Graph& original = context.get_original_graph();
  const bool is_rewritten = !context.get_search_result().variant.empty();
  const bool is_graph_exact = !is_rewritten || rewrite::is_quantized(original);
  const double error_ratio = get_proxy_error_ratio(context.target, run);
  ModelChecker checker(original, run, std::max(harness::get_plan_tolerance(plan, tolerance) / error_ratio, tolerance));
  // Doubling the number of newly constrained layers makes the iteration count logarithmic in the layer count.
  for (std::size_t count = 1;; count *= 2) {
    const aot::Plan checked = run.target.name == context.target.name ? plan : make_proxy_plan(run, plan);
    const std::vector<harness::LayerCheck> checks = harness::verify_layers(run, checked, harness::Coverage::sample);
    std::vector<std::size_t> inexact = find_inexact_layers(context.model, plan);
    const auto failed_count = std::ranges::count_if(inexact, [&](std::size_t i) {
      return !checks[i].has_passed ||
             checks[i].comparison.relative_error * error_ratio > harness::kFloat16ModelTolerance;
    });
    if (failed_count == 0) {
      harness::require_layers_passed(checks, context.model, checked);
      if ((inexact.empty() && is_graph_exact) || checker.is_accurate(checked)) return AccuracyStatus::met;
    }
    if (is_rewritten) {
      add_accuracy_constraint(original, make_tuning_key(context), {}, database, context.math_mode);
      return AccuracyStatus::needs_original_graph;
    }
    std::ranges::sort(inexact, std::greater{}, [&](std::size_t i) { return checks[i].comparison.relative_error; });
    inexact.resize(failed_count > 0 ? failed_count : std::min(count, inexact.size()));
    add_accuracy_constraint(original, make_tuning_key(context), {inexact.begin(), inexact.end()}, database,
                            context.math_mode);
    plan = apply_accuracy_constraint(context, database, plan);
  }
}

}  // namespace hone::search
