#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "harness/benchmark/model_benchmark.h"

namespace hone::harness {

// The largest float32 errors allowed, relative to the largest expected magnitude. Integer results must be equal.
inline constexpr double kLayerTolerance = 5e-5;
inline constexpr double kModelTolerance = 1e-4;
// The tolerance of a model that was saved in float16, of a layer with 16-bit operands, and of a plan with such a layer.
inline constexpr double kFloat16ModelTolerance = 5e-3;

// Returns the tolerance of the whole model under `plan`, which is `fp32_tolerance` unless it has 16-bit operands.
double get_plan_tolerance(const aot::Plan& plan, double fp32_tolerance = kModelTolerance);

struct TensorComparison {
  std::int64_t element_count = 0;
  std::int64_t equal_count = 0;
  double max_error = 0;       // The largest error; infinite if exactly one of two compared values is finite.
  double relative_error = 0;  // The ratio of `max_error` to the largest expected magnitude.
  std::int64_t worst_index = 0;
};

TensorComparison compare_tensors(const Tensor& actual, const Tensor& expected);

struct LayerCheck {
  bool has_passed = true;
  TensorComparison comparison;
  std::string message;  // The location and size of the mismatch.
};

enum class Coverage : std::uint8_t { sample, full };

// Runs `plan` and compares each layer with the reference evaluator, which receives that layer's actual inputs.
std::vector<LayerCheck> verify_layers(const ModelRun& run, const aot::Plan& plan, Coverage coverage);

// Returns the comparison summed over all layers. Throws CheckError for the first layer that failed.
TensorComparison require_layers_passed(std::span<const LayerCheck> checks, const Model& model, const aot::Plan& plan);

// Calls verify_layers and passes the result to require_layers_passed.
TensorComparison verify_plan(const ModelRun& run, const aot::Plan& plan, Coverage coverage);

}  // namespace hone::harness
