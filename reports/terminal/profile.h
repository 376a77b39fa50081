#pragma once

#include <string>
#include <vector>

#include "harness/benchmark/model_benchmark.h"
#include "session/model_session.h"

namespace hone::reports {

// `fraction_of_peak` counts the multiply-adds of direct convolution, so a faster algorithm can exceed 1.
struct LayerProfile {
  double seconds = 0;
  double time_fraction = 0;     // Fraction of the sum of all layers' times.
  double fraction_of_peak = 0;  // Fraction of the peak throughput, or 0 for a layer without weights.
};

struct ModelProfile {
  std::vector<LayerProfile> layers;
  double seconds = 0;
  double seconds_at_peak = 0;  // Lower bound on the time of direct convolution.
  bool is_estimated = false;
};

ModelProfile make_profile(const Model& model, const harness::PlanTimings& times, const harness::PeakThroughput& peaks);

// Makes a profile from `times` that were estimated for the target's ReferenceDevice.
ModelProfile make_estimated_profile(const search::TuneContext& context, const harness::PlanTimings& times);

// Returns a title such as "resnet50 1x3x224x224, x86-64-linux-avx2, 2 threads on AMD EPYC".
std::string describe_context(const search::TuneContext& context);

// Counts the layers by schedule origin: "50 measured, 3 borrowed, 0 default". "estimated" appears only if nonzero.
std::string format_origin_counts(const aot::Plan& plan);

}  // namespace hone::reports
