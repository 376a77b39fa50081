#pragma once

#include <string>
#include <string_view>

#include "harness/benchmark/layer_benchmark.h"
#include "harness/runner/protocol.h"

// These functions build the runner job for one layer's candidates, and convert its results to measurements.
namespace hone::harness {

// The reference evaluator's budget for sampling one layer, in addition to its border pixels.
inline constexpr double kLayerReferenceMultiplyAdds = 1e9;

// Returns the runner job for `kernels` of the single layer of `model`. The caller must set `check.block_bytes`.
runner_job make_layer_job(const Model& model, std::span<const aot::Kernel> kernels, const TimingOptions& options);

// Returns the error message for a slot whose `check_status` is a failure.
std::string describe_check_failure(const runner_slot& slot, const Value& output, double tolerance);

// The message prefix of a repeated timeout. The stored prefix distinguishes such a trial from those of release 0.2.0,
// which recorded the first timeout.
inline constexpr std::string_view kRepeatedTimeoutPrefix = "two runs timed out";

// Returns the outcome of the candidate that terminated the runner. The caller must already have retried a timeout.
Measurement classify_crash(const ProcessResult& result, double timeout_seconds);

}  // namespace hone::harness
