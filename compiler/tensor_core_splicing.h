#pragma once

#include <string>

#include "generators/signature.h"
#include "schedules/schedule.h"

namespace hone::compiler {

// Completes the PTX `text` that Halide has generated for a layer on tensor cores, by inserting the main loop.
std::string splice_main_loop(std::string text, const Workload& workload, const TensorCoreSchedule& schedule,
                             const generators::KernelSignature& signature);

}  // namespace hone::compiler
