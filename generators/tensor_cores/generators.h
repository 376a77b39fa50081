#pragma once

#include <memory>
#include <vector>

#include "generators/gpu/gpu_generator.h"
#include "schedules/tensor_cores/layout.h"

namespace hone::generators {

// Base class for the launches of a GEMM with a TensorCoreSchedule. Its `spec` has the schedule of `layout.gemm`.
class TensorCoreGenerator : public GpuGenerator {
 public:
  explicit TensorCoreGenerator(const KernelSpec& kernel_spec);

 protected:
  const TensorCoreLayout layout_;
};

// Returns `spec` with the schedule of the ordinary GEMM that has the same blocking.
KernelSpec make_ordinary_spec(const KernelSpec& spec);

std::unique_ptr<KernelGenerator> make_attention_epilogue_generator(const KernelSpec& spec);

// These functions return one generator for each launch. The first launch of the layer's function lacks its main loop.
std::vector<std::unique_ptr<KernelGenerator>> make_tensor_core_generators(const KernelSpec& spec);
std::vector<std::unique_ptr<KernelGenerator>> make_tensor_core_packing_generators(const KernelSpec& spec);

}  // namespace hone::generators
