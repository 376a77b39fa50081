#include "tests/tensor_cores/fixture.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>
#include <stdexcept>

#include "graph/reference/evaluator.h"
#include "schedules/search_space.h"
#include "schedules/tensor_cores/search_space.h"
#include "tests/cuda/bounds_check.h"

namespace hone {

std::vector<double> compute_row_errors(const Tensor& actual, const Tensor& expected) {
  const auto compute_error = [](const auto& row) -> double {
    double max_error = 0;
    double max_magnitude = std::numeric_limits<float>::min();
    for (const auto& [a, b] : row) {
      if (std::isfinite(a) && std::isfinite(b)) {
        max_error = std::max<double>(max_error, std::abs(a - b));
        max_magnitude = std::max<double>(max_magnitude, std::abs(b));
      } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
        return std::numeric_limits<double>::infinity();
      }
    }
    return max_error / max_magnitude;
  };
  return std::views::zip(actual.values<float>(), expected.values<float>()) |
         std::views::chunk(expected.shape().back()) | std::views::transform(compute_error) |
         std::ranges::to<std::vector>();
}

aot::Plan TensorCoreFixture::compile_model(const Model& model, const TensorCoreSchedule& schedule) const {
  const auto select_schedule = [&](const Layer& /*layer*/, const Workload& workload) -> Schedule {
    if (!can_use_tensor_cores(workload)) return GpuElementwiseSchedule{.threads_n = 32};
    const Schedule adapted = adapt_schedule(workload, schedule, target_);
    if (!is_legal(workload, adapted, target_, MathMode::mixed))
      throw std::invalid_argument(describe_request({workload, adapted}) + " is not legal");
    return adapted;
  };
  const std::vector<aot::KernelRequest> requests = make_requests(model, select_schedule);
  aot::Plan plan = compile_plan(requests, target_);
  for (std::size_t i = 0; i < plan.size(); ++i) plan[i].schedule = requests[i].schedule;
  return plan;
}

Tensor TensorCoreFixture::run_model(const Model& model, const aot::Plan& plan,
                                    const std::vector<Tensor>& inputs) const {
  return harness::run_plan({model, target_, *open_test_device(target_), 1, inputs}, plan).front();
}

void TensorCoreFixture::check_plan(const Model& model, const aot::Plan& plan) const {
  const std::size_t layer = find_tested_layer(model);
  const Workload workload = get_tested_workload(model);
  SCOPED_TRACE(describe_request({workload, plan[layer].schedule}));
  const std::vector<Tensor> inputs = harness::make_synthetic_inputs(model.graph);
  EXPECT_LE(harness::compare_tensors(run_model(model, plan, inputs), evaluate_graph(model.graph, inputs).front())
                .relative_error,
            workload.is_quantized() ? 0 : get_tolerance(plan[layer].schedule));

  ptx::BankConflicts conflicts;
  EXPECT_EQ(find_memory_fault(model, layer, plan[layer].kernel, &conflicts), "");
  EXPECT_EQ(conflicts.async_copies, 0);
  EXPECT_EQ(conflicts.matrix_loads, 0);
  EXPECT_EQ(conflicts.loads, 0);
  EXPECT_EQ(conflicts.stores, 0);
}

}  // namespace hone
