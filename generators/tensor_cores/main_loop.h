#pragma once

#include <string>
#include <string_view>

#include "generators/signature.h"
#include "schedules/schedule.h"

namespace hone::generators {

// Waits for the preceding launch, and lets the next one start. These lines are comments, which the CUDA runtime code
// enables from compute capability 9.0.
inline constexpr std::string_view kGridDependencyWait =
    "//sm_90 griddepcontrol.wait;\n//sm_90 griddepcontrol.launch_dependents;";

// These functions return the PTX block with which the first launch of `signature` starts. It computes a thread block's
// sums on tensor cores, and leaves them in shared memory for the code that Halide generates: see the layer's layout.
std::string emit_gemm_loop(const Workload& workload, const TensorCoreSchedule& schedule,
                           const KernelSignature& signature);
std::string emit_attention_loop(const Workload& workload, const TensorCoreSchedule& schedule,
                                const KernelSignature& signature);

}  // namespace hone::generators
