// These tests assemble the tensor-core kernels that the search first proposes for the built-in models and
// for typical attention layers.
#include <gmock/gmock.h>

#include <algorithm>
#include <ranges>

#include "aot/ptxas.h"
#include "models/builtin_models.h"
#include "schedules/tensor_cores/search_space.h"
#include "support/files.h"
#include "support/process.h"
#include "tests/generators/attention_graph.h"
#include "tests/generators/layer_cases.h"

namespace hone {
namespace {

// Returns attention layers with the head sizes of vision transformers and diffusion models.
Graph make_attention_layers() {
  struct LayerShape {
    int head_count;
    std::int64_t token_count;
    std::int64_t depth;
    bool has_bias;
  };
  Graph graph;
  for (const auto& [head_count, token_count, depth, has_bias] : std::to_array<LayerShape>({{12, 197, 64, false},
                                                                                           {6, 1370, 64, false},
                                                                                           {3, 49, 32, true},
                                                                                           {6, 64, 30, true},
                                                                                           {8, 4096, 40, false},
                                                                                           {16, 257, 80, false},
                                                                                           {8, 1024, 128, false}})) {
    std::vector<Shape> shapes(3, {4, 1, token_count, head_count * depth});
    if (has_bias) shapes.push_back({1, head_count, token_count, token_count});
    add_attention(graph, {.head_count = head_count, .key_head_count = head_count}, shapes, 0.125F);
  }
  return graph;
}

std::vector<aot::KernelRequest> list_proposed_kernels(const std::string& model_name, const Target& target) {
  const Model model = make_model(model_name == "attention" ? make_attention_layers()
                                                           : models::load_builtin_model({.name = model_name}));
  const DeviceInfo device = assume_tensor_cores(get_reference_device(target).info);
  std::vector<aot::KernelRequest> requests;
  for (const Layer& layer : model.layers) {
    const Workload workload = make_workload(model.graph, layer);
    if (!can_use_tensor_cores(workload) || std::ranges::contains(requests, workload, &aot::KernelRequest::workload))
      continue;
    const std::vector<Schedule> schedules = rank_tensor_core_schedules(workload, target, device, MathMode::mixed);
    EXPECT_FALSE(schedules.empty()) << describe_workload(workload);
    for (const Schedule& schedule : schedules) requests.push_back({workload, schedule});
  }
  return requests;
}

class ProposedTensorCoreKernels : public testing::TestWithParam<std::string> {};

// The test takes a few evenly spaced kernels, or all of them if HONE_TEST_ALL_KERNELS is set.
TEST_P(ProposedTensorCoreKernels, AssembleWithoutSpillsOrStack) {
  constexpr std::ptrdiff_t kSampleCount = 2;
  const Target& target = get_gpu_target(GpuApi::cuda);
  const std::vector<aot::KernelRequest> proposed = list_proposed_kernels(GetParam(), target);
  const bool is_complete = !read_environment("HONE_TEST_ALL_KERNELS").empty();
  const auto requests = proposed | std::views::stride(is_complete ? 1 : (std::ssize(proposed) / kSampleCount) + 1) |
                        std::ranges::to<std::vector>();
  for (const auto& [request, layer] : std::views::zip(requests, compile_plan(requests, target))) {
    SCOPED_TRACE(describe_request(request));
    EXPECT_THAT(read_file(layer.kernel.run.object), testing::HasSubstr("mma.sync"));
    for (const char* architecture : {"sm_80", "sm_89", "sm_90"}) {
      const auto kernels = aot::assemble_ptx(layer.kernel.run.object, architecture);
      if (!kernels) GTEST_SKIP() << "no ptxas supports " << architecture;
      EXPECT_EQ(kernels->size(), layer.kernel.run.signature.launches.size());
      for (const aot::KernelResources& kernel : *kernels) {
        EXPECT_EQ(kernel.spill_bytes, 0) << kernel.entry << " on " << architecture;
        EXPECT_EQ(kernel.stack_bytes, 0) << kernel.entry << " on " << architecture;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(BuiltinModels, ProposedTensorCoreKernels, testing::ValuesIn(models::list_builtin_models()));
INSTANTIATE_TEST_SUITE_P(AttentionLayers, ProposedTensorCoreKernels, testing::Values("attention"));

}  // namespace
}  // namespace hone
