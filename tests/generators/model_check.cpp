#include "tests/generators/model_check.h"

#include <gtest/gtest.h>

#include <ranges>
#include <string>

#include "generators/weight_matrix.h"
#include "graph/resizing.h"
#include "harness/verify/model_comparer.h"
#include "schedules/search_space.h"

namespace hone {
namespace {

aot::Plan compile_selected_plan(const Model& model, const Target& target, harness::Device& device,
                                std::mt19937* random) {
  const auto requests = make_requests(model, [&](const Layer& layer, const Workload& workload) -> Schedule {
    const std::int64_t filter_norm = generators::compute_max_filter_norm(model.graph, layer);
    std::vector<Schedule> choices = rank_schedules(workload, target, device.info(), 2, MathMode::fp32);
    std::erase_if(choices, [&](const Schedule& s) { return !generators::is_exact(workload, s, filter_norm); });
    return choices[random != nullptr ? (*random)() % choices.size() : 0];
  });
  aot::Plan plan = compile_plan(requests, target);
  for (auto [planned, request] : std::views::zip(plan, requests)) planned.schedule = request.schedule;
  return plan;
}

void check_plan(const Graph& graph, const harness::ModelRun& run, const aot::Plan& plan) {
  std::string layer_list;
  for (const auto& [index, layer] : std::views::enumerate(run.model.layers)) {
    const std::string description = describe_request({make_workload(run.model.graph, layer), plan[index].schedule});
    layer_list += description + "\n";
    SCOPED_TRACE(description);
    ASSERT_EQ(find_kernel_error(run.model, index, plan[index].kernel, run.target, run.device), "");
  }
  SCOPED_TRACE(layer_list);
  for (const harness::LayerCheck& check : harness::verify_layers(run, plan, harness::Coverage::full))
    EXPECT_TRUE(check.has_passed) << check.message;
  EXPECT_LE(harness::ModelComparer(graph, run).measure_error(plan, harness::kModelTolerance), harness::kModelTolerance);
}

}  // namespace

void check_model(const Graph& graph, const std::vector<Tensor>& inputs, const Target& target, harness::Device& device,
                 std::mt19937& random) {
  const Model model = make_model(graph);
  check_plan(graph, {model, target, device, 2, inputs}, compile_selected_plan(model, target, device, &random));
}

void check_plan_at_shapes(const Graph& graph, const aot::Plan& plan, const std::vector<InputShapes>& shapes,
                          const Target& target, harness::Device& device) {
  const Model model = make_model(graph);
  for (const InputShapes& input_shapes : shapes) {
    SCOPED_TRACE("input shapes " + testing::PrintToString(input_shapes));
    const Model resized = resize_model(model, input_shapes);
    const std::vector<Tensor> inputs = harness::make_synthetic_inputs(resized.graph);
    ASSERT_NO_FATAL_FAILURE(check_plan(resize_graph(graph, input_shapes), {resized, target, device, 2, inputs}, plan));
  }
}

aot::Plan check_dynamic_model(const Graph& graph, const std::vector<InputShapes>& shapes, const Target& target,
                              harness::Device& device, std::mt19937* random) {
  aot::Plan plan = compile_selected_plan(make_model(graph), target, device, random);
  check_plan_at_shapes(graph, plan, shapes, target, device);
  return plan;
}

}  // namespace hone
