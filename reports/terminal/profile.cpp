#include "reports/terminal/profile.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/benchmark/statistics.h"
#include "reports/format.h"
#include "search/time_estimation.h"
#include "support/text.h"

namespace hone::reports {

ModelProfile make_profile(const Model& model, const harness::PlanTimings& times, const harness::PeakThroughput& peaks) {
  ModelProfile profile{.seconds = harness::compute_median(times.seconds)};
  double total_seconds = 0;
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    const Workload workload = make_workload(model.graph, model.layers[i]);
    const double peak_seconds = workload.count_macs() / (workload.is_quantized() ? peaks.int8 : peaks.float32);
    const double seconds = harness::compute_median(times.layer_seconds.at(i));
    profile.layers.push_back({.seconds = seconds, .fraction_of_peak = seconds > 0 ? peak_seconds / seconds : 0});
    profile.seconds_at_peak += peak_seconds;
    total_seconds += seconds;
  }
  for (LayerProfile& layer : profile.layers) layer.time_fraction = layer.seconds / total_seconds;
  return profile;
}

ModelProfile make_estimated_profile(const search::TuneContext& context, const harness::PlanTimings& times) {
  ModelProfile profile = make_profile(context.model, times, search::estimate_peaks(context));
  profile.is_estimated = true;
  return profile;
}

std::string describe_context(const search::TuneContext& context) {
  std::string model = context.model_name;
  for (const GraphIo& input : context.model.graph.inputs) model += " " + to_string(input.shape);
  const std::string device = context.device_info.modelled_core.empty()
                                 ? "on " + context.device_info.name
                                 : fmt::format("estimated for {} at {:.1f} GHz", context.device_info.name,
                                               get_reference_device(context.target).clock_hertz / 1e9);
  if (context.target.is_gpu()) return fmt::format("{}, {}, {}", model, context.target.name, device);
  return fmt::format("{}, {}, {} {}", model, context.target.name, format_count(context.thread_count, "thread"), device);
}

std::string format_origin_counts(const aot::Plan& plan) {
  std::vector<std::string> counts;
  using enum aot::ScheduleOrigin;
  for (const aot::ScheduleOrigin origin : {measured, estimated, borrowed, by_default}) {
    const auto count = std::ranges::count(plan, origin, &aot::PlannedLayer::origin);
    if (count > 0 || origin != estimated) counts.push_back(fmt::format("{} {}", count, aot::to_string(origin)));
  }
  return fmt::format("{}", fmt::join(counts, ", "));
}

}  // namespace hone::reports
