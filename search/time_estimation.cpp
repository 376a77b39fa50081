#include "search/time_estimation.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "aot/hot_loop.h"
#include "aot/ptxas.h"
#include "schedules/cost_model.h"
#include "schedules/cpu/gemm_layout.h"

namespace hone::search {
namespace {

// Returns the k steps in one loop iteration. The compiler may unroll a short loop further than the schedule specifies.
int count_loop_steps(const aot::HotLoop& loop, const CpuGemmLayout& layout) {
  const double step_mac_count = layout.count_row_multiplies() * layout.get_panel_width() * layout.instruction.k;
  return std::max(layout.schedule.unroll, static_cast<int>(loop.mac_count / step_mac_count));
}

// Returns the cost model's estimate, using the GEMM's register count from ptxas if ptxas is installed.
harness::Measurement estimate_gpu_kernel(const TuneContext& context, const aot::KernelRequest& request,
                                         const aot::Kernel& kernel) {
  const auto& [workload, schedule] = request;
  const auto assembled = context.target.gpu == GpuApi::cuda
                             ? aot::assemble_ptx(kernel.run.object, context.device_info.modelled_core)
                             : std::nullopt;
  const generators::KernelLaunch& gemm =
      *std::ranges::max_element(kernel.run.signature.launches, {}, &generators::KernelLaunch::shared_bytes);
  int register_count = 0;
  for (const aot::KernelResources& entry : assembled.value_or(std::vector<aot::KernelResources>{})) {
    if (entry.spill_bytes > 0) {
      return {harness::TrialOutcome::compile_failed, fmt::format("the kernel spills {} bytes", entry.spill_bytes)};
    }
    if (entry.entry == gemm.entry) register_count = entry.register_count;
  }
  return {.seconds = {estimate_gpu_seconds(workload, schedule, context.device_info.gpu, register_count)}};
}

}  // namespace

double estimate_seconds(const TuneContext& context, const aot::KernelRequest& request, const aot::Kernel& kernel) {
  const auto& [workload, schedule] = request;
  const ReferenceDevice reference = get_reference_device(context.target);
  const CostModel cost_model(context.target, reference.info, context.thread_count);
  if (context.target.is_gpu()) return cost_model.estimate_seconds(workload, schedule);
  const double slowdown = kClockHertz / reference.clock_hertz;
  const bool is_gemm_kernel = std::holds_alternative<CpuGemmSchedule>(schedule);
  const std::optional<aot::HotLoop> loop = is_gemm_kernel ? aot::find_hot_loop(kernel.run.object) : std::nullopt;
  if (!loop) return slowdown * cost_model.estimate_seconds(workload, schedule);
  const double step_cycles =
      aot::estimate_cycles_per_iteration(*loop, reference.info.modelled_core) /
      count_loop_steps(*loop, CpuGemmLayout(workload, std::get<CpuGemmSchedule>(schedule), context.target));
  return slowdown * cost_model.estimate_seconds(workload, schedule, step_cycles);
}

harness::BatchResult estimate_batch(const TuneContext& context, std::span<const aot::KernelRequest> requests,
                                    std::span<const aot::CompileResult> compiled) {
  harness::BatchResult result;
  for (const auto& [request, entry] : std::views::zip(requests, compiled)) {
    if (!entry.kernel) {
      result.candidates.push_back({harness::TrialOutcome::compile_failed, entry.error});
    } else if (context.target.is_gpu()) {
      result.candidates.push_back(estimate_gpu_kernel(context, request, *entry.kernel));
    } else {
      result.candidates.push_back({.seconds = {estimate_seconds(context, request, *entry.kernel)}});
    }
  }
  return result;
}

harness::PlanTimings estimate_plan(const TuneContext& context, const aot::Plan& plan) {
  harness::PlanTimings times{.seconds = {0}};
  std::map<std::string, double> seconds_by_symbol;
  for (std::size_t i = 0; i < plan.size(); ++i) {
    double& seconds = seconds_by_symbol[plan[i].kernel.run.symbol];
    if (seconds == 0) {
      const Workload workload = make_workload(context.model.graph, context.model.layers[i]);
      seconds = estimate_seconds(context, {workload, plan[i].schedule}, plan[i].kernel);
    }
    times.layer_seconds.push_back({seconds});
    times.seconds.front() += seconds;
  }
  return times;
}

harness::PeakThroughput estimate_peaks(const TuneContext& context) {
  const ReferenceDevice reference = get_reference_device(context.target);
  const double cycles = reference.clock_hertz * context.thread_count;
  return {.float32 = cycles * reference.float32_peak, .int8 = cycles * reference.int8_peak};
}

}  // namespace hone::search
