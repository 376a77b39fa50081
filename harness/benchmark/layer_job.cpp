#include "harness/benchmark/layer_job.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "graph/passes/fusion.h"
#include "harness/run_directory.h"
#include "harness/verify/comparison.h"
#include "harness/verify/sampling.h"

namespace hone::harness {
namespace {

// An infinite constant of the anchor, such as an attention mask, can make a result NaN.
bool has_finite_output(const Graph& graph) {
  const Node& anchor = graph.nodes.front();
  const auto is_finite_operand = [&](ValueId id) {
    return !graph.values[id].constant || is_finite(graph.get_constant(id));
  };
  return has_finite_result(graph, graph.nodes.back()) &&
         (!is_tensor_operator(anchor.op) || std::ranges::all_of(anchor.inputs, is_finite_operand));
}

}  // namespace

runner_job make_layer_job(const Model& model, std::span<const aot::Kernel> kernels, const TimingOptions& options) {
  const Value& output = model.graph.values[model.layers.front().output];
  return {.thread_count = options.thread_count,
          .has_random_inputs = true,
          .timeout_seconds = options.timeout_seconds,
          .check = {.tolerance = get_layer_tolerance(output.type, kernels),
                    .pixel_bytes = static_cast<std::uint64_t>(get_pixel_bytes(output)),
                    .pixel_stride_bytes = static_cast<std::uint64_t>(get_pixel_stride_bytes(output)),
                    .is_all_finite = has_finite_output(model.graph)},
          .timing = {.seconds_per_program = options.seconds_per_candidate,
                     .min_rounds = std::max(options.min_rounds, 1),
                     .max_rounds = std::max(options.max_rounds, 1),
                     .cold_weights = options.cold_weights,
                     .prune_slow_candidates = true}};
}

std::string describe_check_failure(const runner_slot& slot, const Value& output, double tolerance) {
  switch (slot.check_status) {
    case RUNNER_OUT_OF_BOUNDS_WRITE:
      return "the kernel wrote outside its buffers";
    case RUNNER_INPUT_MODIFIED:
      return "the kernel modified an input";
    case RUNNER_MISMATCH:
      return describe_mismatch(slot.errors, output, tolerance);
    case RUNNER_NOT_FINITE:
      return fmt::format("element {} is unwritten or not finite",
                         format_element_index(slot.errors.worst_index, output.shape));
    case RUNNER_NONDETERMINISTIC:
      return "two runs differ: the kernel leaves output unwritten or reads uninitialized memory";
    default:
      throw std::logic_error("check_status is not a failure");
  }
}

Measurement classify_crash(const ProcessResult& result, double timeout_seconds) {
  if (has_timed_out(result)) {
    return {TrialOutcome::timed_out,
            fmt::format("{}, with a limit of {} s each", kRepeatedTimeoutPrefix, timeout_seconds)};
  }
  const auto outcome = result.exit_code == kExitKernelRejected ? TrialOutcome::compile_failed : TrialOutcome::crashed;
  return {outcome, "the kernel " + result.describe_failure()};
}

}  // namespace hone::harness
