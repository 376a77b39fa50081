#pragma once

#include <random>
#include <vector>

#include "tests/generators/layer_cases.h"

namespace hone {

// Checks each layer in isolation, then each layer within the model, then the model's output against the unfused graph.
// Each layer gets a random schedule.
void check_model(const Graph& graph, const std::vector<Tensor>& inputs, const Target& target, harness::Device& device,
                 std::mt19937& random);

// One shape for each input of a model.
using InputShapes = std::vector<Shape>;

// Runs check_model's checks on synthetic inputs at each entry of `shapes`, with the kernels of `plan`, which was
// compiled for make_model(graph).
void check_plan_at_shapes(const Graph& graph, const aot::Plan& plan, const std::vector<InputShapes>& shapes,
                          const Target& target, harness::Device& device);

// Compiles one plan for a dynamic `graph` and calls check_plan_at_shapes. Each layer gets a random schedule, or its
// default if `random` is null. Returns the plan.
aot::Plan check_dynamic_model(const Graph& graph, const std::vector<InputShapes>& shapes, const Target& target,
                              harness::Device& device, std::mt19937* random = nullptr);

}  // namespace hone
