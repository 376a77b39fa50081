#pragma once

#include <span>
#include <vector>

#include "aot/library.h"
#include "harness/devices/device.h"

namespace hone::harness {

// A model, the device that runs it, and its input tensors in the order of `model.graph.inputs`.
struct ModelRun {
  const Model& model;
  const Target& target;
  Device& device;
  int thread_count = 1;
  std::span<const Tensor> inputs;
};

// Returns seeded random inputs, which are used when the user provides none.
std::vector<Tensor> make_synthetic_inputs(const Graph& graph);

// Timing rounds continue until both minimums are reached.
struct RoundLimits {
  double min_seconds = 1;  // Total sampled time over all programs.
  int min_count = 3;
};

struct PlanTimings {
  std::vector<double> seconds;                     // Time of the whole model, one sample per round.
  std::vector<std::vector<double>> layer_seconds;  // Layer times, indexed by layer and then by round.
  double reference_seconds = 0;  // Time of a fixed loop, which measures the clock frequency; 0 on a GPU.
};

// time_plans, time_models, run_plan and run_library throw CheckError if a kernel crashes or hangs.

// Times each plan, and each layer within it, in interleaved rounds.
std::vector<PlanTimings> time_plans(const ModelRun& run, std::span<const aot::Plan> plans, RoundLimits rounds);

struct PlannedModel {
  const Model& model;
  aot::Plan plan;
};

// Times graph variants of `run.model` as time_plans times plans.
std::vector<PlanTimings> time_models(const ModelRun& run, std::span<const PlannedModel> variants, RoundLimits rounds);

// Returns the outputs of the plan's kernels, without the cost of emitting a library.
std::vector<Tensor> run_plan(const ModelRun& run, const aot::Plan& plan);

struct LibraryResult {
  std::vector<Tensor> outputs;  // Outputs of the first run, which is also the warm-up.
  std::vector<double> seconds;  // Time of each run after the first.
  double create_seconds = 0;
  std::size_t peak_resident_bytes = 0;
  bool has_quantized_nan = false;  // True if `run` reported a conversion of NaN to an integer type.
  bool has_invalid_index = false;  // True if `run` reported an index out of range.
};

// Links the emitted archive into a C program that calls its public API. RoundLimits{0, 0} runs the library once.
LibraryResult run_library(const ModelRun& run, const aot::EmittedLibrary& library, RoundLimits rounds);

// Peak multiply-adds per second on all threads, with the target's widest multiply instruction.
struct PeakThroughput {
  double float32 = 0;
  double int8 = 0;
};
PeakThroughput measure_peak_throughput(const Target& target, Device& device, int thread_count);

}  // namespace hone::harness
