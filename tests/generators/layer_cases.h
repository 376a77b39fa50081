#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "aot/plan.h"
#include "graph/model.h"
#include "harness/devices/device.h"
#include "harness/verify/verify.h"

namespace hone {

inline constexpr const char* kAvx2 = "x86-64-linux-avx2";

// Describes a model with one tested layer, between the input and output copies that every model has.
struct LayerCase {
  Operator anchor = Conv{};
  DType type = DType::f32;
  Shape input{1, 1, 1, 1};
  std::int64_t filter_count = 1;
  // The epilogue steps: r is relu, a and m add and multiply by an input, A and M by a constant, and n is batch norm.
  std::string epilogue{};
  int input_zero_point = 96;
  int weight_zero_point = 131;
  std::optional<Tensor> weights{};      // The layer's weights. The default is seeded random values.
  std::optional<float> output_scale{};  // The output scale. The default makes random inputs span the 8-bit range.
  bool has_bias = true;
};

// Makes a square window. `pad` defaults to size / 2.
Window make_padded_window(int size, int stride = 1, std::optional<int> pad = std::nullopt);
// Returns `schedule` with depth pairing, which is for AVX2.
constexpr CpuGemmSchedule make_depth_paired(CpuGemmSchedule schedule) {
  schedule.paired_rows = schedule.tile_rows;
  schedule.is_depth_paired = 1;
  return schedule;
}

// Returns whether a float layer can multiply 16-bit operands on `target`, which must be a CPU.
inline bool has_16_bit_operands(const Target& target) {
  return !target.is_gpu() &&
         (target.architecture == Architecture::x86_64 || target.find_instruction(OperandType::f16) != nullptr);
}

Model build_model(const LayerCase& layer);
// Builds a model in which the tested layer's input is marked as sparse.
Model build_sparse_model(const LayerCase& layer);
// Returns the index of the first layer that is not a copy.
std::size_t find_tested_layer(const Model& model);
Workload get_tested_workload(const Model& model);

using ElementFunction = std::function<double(std::int64_t)>;
// Returns a tensor whose element i is value(i).
Tensor generate_tensor(DType type, const Shape& shape, const ElementFunction& value);

// Opens a device that runs `target` on this machine: natively, under qemu, on PoCL, or on the fake CUDA driver.
std::unique_ptr<harness::Device> open_test_device(const Target& target);
// Returns one target per CPU instruction set, followed by the two GPU targets. An AVX-512 target that this CPU lacks
// keeps its 16-lane layouts and schedules, but is compiled to AVX2 instructions.
std::vector<Target> get_test_targets();

// Runs `model`, with `schedule` adapted to the tested layer if that is a GEMM, and minimal schedules elsewhere. On a
// GPU, a CPU schedule is replaced by direct convolution with the same tile rows and one warp per block.
Tensor run_with_schedule(const Model& model, const Schedule& schedule, const Target& target, harness::Device& device,
                         const std::vector<Tensor>& inputs);

// Compares the output of run_with_schedule with the reference evaluator's.
harness::TensorComparison compare_with_reference(const Model& model, const Schedule& schedule, const Target& target,
                                                 harness::Device& device, const std::vector<Tensor>& inputs);

// Returns a request for each layer of `model`, with the schedule that select_schedule(layer, workload) returns.
std::vector<aot::KernelRequest> make_requests(const Model& model, const auto& select_schedule) {
  std::vector<aot::KernelRequest> requests;
  for (const Layer& layer : model.layers) {
    const Workload workload = make_workload(model.graph, layer);
    requests.push_back({workload, select_schedule(layer, workload)});
  }
  return requests;
}

// Compiles a kernel for each request. Throws if any fails to compile.
aot::Plan compile_plan(const std::vector<aot::KernelRequest>& requests, const Target& target);
// Verifies one layer's kernel in isolation, including its memory accesses. Returns "" if it is correct.
std::string find_kernel_error(const Model& model, std::size_t layer, const aot::Kernel& kernel, const Target& target,
                              harness::Device& device);
std::string describe_request(const aot::KernelRequest& request);

}  // namespace hone
