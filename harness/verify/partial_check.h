#pragma once

#include <vector>

#include "harness/benchmark/layer_benchmark.h"
#include "harness/run_directory.h"

// The host side of a partial check. `model` is a single layer with random inputs.
namespace hone::harness {

// Returns ranges of the first, middle and last tasks, or one range of all tasks if they fit in `multiply_adds`.
std::vector<runner_task_range> select_task_ranges(const Model& model, int task_count, double multiply_adds);

// Compares the outputs of the runner's two runs with each other and with the reference.
PartialCheckResult check_written_ranges(const Model& model, const RunDirectory& directory, bool ran_every_task,
                                        double tolerance);

}  // namespace hone::harness
