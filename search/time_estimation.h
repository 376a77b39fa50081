#pragma once

#include <span>

#include "aot/plan.h"
#include "harness/benchmark/layer_benchmark.h"
#include "harness/benchmark/model_benchmark.h"
#include "search/tune_context.h"

// These functions estimate times on an ARM or GPU target's ReferenceDevice. Each result is a one-sample measurement.
namespace hone::search {

// Returns the cost model's estimate. On ARM it includes llvm-mca's cycle count for the kernel's hot loop.
double estimate_seconds(const TuneContext& context, const aot::KernelRequest& request, const aot::Kernel& kernel);

harness::BatchResult estimate_batch(const TuneContext& context, std::span<const aot::KernelRequest> requests,
                                    std::span<const aot::CompileResult> compiled);
harness::PlanTimings estimate_plan(const TuneContext& context, const aot::Plan& plan);
harness::PeakThroughput estimate_peaks(const TuneContext& context);

}  // namespace hone::search
