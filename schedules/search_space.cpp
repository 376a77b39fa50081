#include "schedules/search_space.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "schedules/cost_model.h"
#include "schedules/cpu/thin_layout.h"
#include "schedules/enumeration.h"
#include "schedules/gpu/gemm_layout.h"
#include "schedules/tensor_cores/search_space.h"

namespace hone {
namespace {

bool has_expected_type(const Workload& workload, const Schedule& schedule, const Target& target) {
  if (get_algorithm(schedule).uses_tensor_cores) return can_use_tensor_cores(workload) && target.gpu == GpuApi::cuda;
  if (get_algorithm(schedule).is_thin) return !target.is_gpu() && is_thin_layer(workload);
  return schedule.index() == make_schedule(workload, target.is_gpu()).index();
}

}  // namespace

bool is_legal(const Workload& workload, const Schedule& schedule, const Target& target, MathMode math_mode) {
  if (math_mode == MathMode::fp32_direct && !workload.is_quantized() && !get_algorithm(schedule).is_direct())
    return false;
  if (math_mode != MathMode::mixed && get_algorithm(schedule).is_16_bit) return false;
  const auto is_in_space = [&]<class S>(const S& typed) { return ScheduleSpace<S>{workload, target}.contains(typed); };
  return has_expected_type(workload, schedule, target) && std::visit(is_in_space, schedule);
}

bool is_within_limits(const Workload& workload, const Schedule& schedule, const DeviceInfo& device) {
  if (get_block_size(schedule) > std::max(device.gpu.max_block_size, 1)) return false;
  if (const auto* tensor_core = std::get_if<TensorCoreSchedule>(&schedule)) {
    return device.gpu.compute_capability >= kTensorCoreCapability &&
           std::cmp_less_equal(get_shared_bytes(workload, *tensor_core), device.gpu.max_shared_bytes);
  }
  const auto* gemm = std::get_if<GpuGemmSchedule>(&schedule);
  return gemm == nullptr ||
         std::cmp_less_equal(GpuGemmLayout(workload, *gemm).get_shared_bytes(), device.gpu.shared_bytes);
}

std::vector<Schedule> rank_schedules(const Workload& workload, const Target& target, const DeviceInfo& device,
                                     int thread_count, MathMode math_mode) {
  const CostModel model(target, device, thread_count);
  std::set<std::pair<double, Schedule>> ranked;
  const auto add_schedules = [&]<class S>(const S& /*type*/) {
    for (const Schedule schedule : ScheduleSpace<S>{workload, target, math_mode}.enumerate(device, thread_count)) {
      if (is_legal(workload, schedule, target, math_mode) && is_within_limits(workload, schedule, device)) {
        ranked.emplace(model.estimate_seconds(workload, schedule), schedule);
      }
    }
  };
  std::visit(add_schedules, make_schedule(workload, target.is_gpu()));
  if (has_expected_type(workload, CpuThinSchedule{}, target)) add_schedules(CpuThinSchedule{});
  return ranked | std::views::values | std::ranges::to<std::vector>();
}

Schedule adapt_schedule(const Workload& workload, const Schedule& schedule, const Target& target) {
  if (!has_expected_type(workload, schedule, target)) return schedule;
  const auto adapt_to_workload = [&]<class S>(const S& typed) -> Schedule {
    return ScheduleSpace<S>{workload, target}.adapt(typed);
  };
  return std::visit(adapt_to_workload, schedule);
}

std::vector<Schedule> get_neighbors(const Workload& workload, const Schedule& schedule, const Target& target,
                                    MathMode math_mode) {
  const bool is_cpu_integer = workload.is_quantized() && !target.is_gpu();
  const NeighborContext context{workload.window.y.size, is_cpu_integer ? target.get_integer_instruction().m : 1};
  std::vector<Schedule> neighbors;
  Schedule candidate = schedule;
  const auto vary_field = [&](const auto& field) {
    const auto original = field.value;
    for (const int value : field.neighbors) {
      if (value < field.minimum) continue;
      field.value = value;
      const Schedule adapted = adapt_schedule(workload, candidate, target);
      if (adapted != schedule && is_legal(workload, adapted, target, math_mode) &&
          !std::ranges::contains(neighbors, adapted)) {
        neighbors.push_back(adapted);
      }
    }
    field.value = original;
  };
  std::visit([&](auto& typed) { typed.visit_fields(vary_field, context); }, candidate);
  return neighbors;
}

}  // namespace hone
