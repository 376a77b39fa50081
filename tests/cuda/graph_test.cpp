// Tests the graphs of GPU libraries: their edges, their variants, their bound tensors and their run-time sizes.
#include <gmock/gmock.h>

#include "graph/reference/evaluator.h"
#include "graph/resizing.h"
#include "schedules/search_space.h"
#include "schedules/tensor_cores/search_space.h"
#include "tests/aot/loaded_library.h"
#include "tests/cuda/bounds_check.h"
#include "tests/cuda/cuda_client.h"
#include "tests/cuda/fake_driver_fixture.h"
#include "tests/generators/layer_cases.h"

namespace hone::fake_cuda {
namespace {

using testing::HasSubstr;

constexpr std::int64_t kChannelCount = 16;
constexpr GpuGemmSchedule kSplitSchedule{.split_k = 2, .threads_m = 8, .threads_n = 2, .sliced_k = 2};
constexpr GpuGemmSchedule kWinogradSchedule{.winograd_y = 2, .winograd_x = 2, .threads_m = 8, .threads_n = 4};

// Builds a graph whose input and output have the same type and channels.
class GraphBuilder {
 public:
  GraphBuilder(DType type, bool is_dynamic) : type_(type) {
    SymbolicShape shape{1, 6, 5, kChannelCount};
    for (int axis = 0; is_dynamic && axis < 3; ++axis)
      shape[axis] = graph_.add_symbol(std::array{"batch", "height", "width"}[axis], shape[axis].nominal());
    input = graph_.add_input("input", type, shape, make_quantization(0.02F));
  }

  ValueId add_node(const Operator& op, const std::vector<ValueId>& operands) {
    return graph_.add_node("node" + std::to_string(graph_.nodes.size()), op, operands, make_quantization(0.03F));
  }
  ValueId add_filter(const Operator& op, ValueId source) {
    const Window window = get_window(op);
    const Tensor weights =
        make_random_tensor(type_, {kChannelCount, window.y.size, window.x.size, kChannelCount}, graph_.values.size());
    return add_node(op, {source, graph_.add_constant("weights", weights, make_quantization(0.001F))});
  }
  Model build_model(ValueId output) {
    graph_.add_output("output", output);
    return make_model(graph_);
  }

  ValueId input = 0;

 private:
  [[nodiscard]] Quantization make_quantization(float scale) const {
    return type_ == DType::u8 ? Quantization{scale, 125} : Quantization{};
  }

  Graph graph_;
  DType type_;
};

// A residual block, whose shortcut is independent of its first two convolutions.
Model make_residual_model(bool is_dynamic = false) {
  GraphBuilder builder(DType::f32, is_dynamic);
  const Conv conv{make_padded_window(3)};
  const ValueId body = builder.add_filter(conv, builder.add_filter(conv, builder.input));
  const ValueId shortcut = builder.add_filter(conv, builder.input);
  return builder.build_model(builder.add_node(kAdd, {builder.add_filter(conv, body), shortcut}));
}

// A model with each kind of GEMM window, and with pools whose terms a block divides.
Model make_dynamic_model(DType type) {
  GraphBuilder builder(type, true);
  const ValueId features = builder.add_filter(Conv{make_padded_window(3)}, builder.input);
  const ValueId reduced = builder.add_filter(Conv{make_padded_window(3, 2)}, features);
  const ValueId enlarged = builder.add_filter(ConvTranspose{{{2, 2}, {2, 2}}}, reduced);
  const ValueId pooled = builder.add_node(AveragePool{make_padded_window(9, 2)}, {enlarged});
  return builder.build_model(
      builder.add_node(kAdd, {pooled, builder.add_node(AveragePool{.is_global = true}, {features})}));
}

// Each GEMM or attention gets the first of `schedules` that is legal for it, and every other layer gets its default.
aot::LibraryVariant compile_variant(const Model& model, const std::vector<Schedule>& schedules,
                                    GpuApi api = GpuApi::cuda) {
  const Target& target = get_gpu_target(api);
  const auto requests = make_requests(model, [&](const Layer& /*layer*/, const Workload& workload) {
    if (!can_use_tensor_cores(workload))
      return rank_schedules(workload, target, get_reference_device(target).info, 1, MathMode::fp32).front();
    for (const Schedule& schedule : schedules) {
      if (is_legal(workload, schedule, target, MathMode::fp32)) return schedule;
    }
    throw std::invalid_argument("no schedule is legal for " + describe_workload(workload));
  });
  aot::Plan plan = compile_plan(requests, target);
  for (std::size_t i = 0; i < plan.size(); ++i) plan[i].schedule = requests[i].schedule;
  return {target, plan};
}

void expect_reference_output(const Model& model, const Tensor& input, const Tensor& output) {
  const Tensor expected = evaluate_graph(model.graph, {&input, 1}).front();
  ASSERT_EQ(output.shape(), expected.shape());
  EXPECT_LE(harness::compare_tensors(output, expected).relative_error, output.type() == DType::f32 ? 1e-5 : 0);
}

// Runs a context of a dynamic library, whose shapes must be those of `model`.
void expect_correct_run(const LoadedLibrary& library, const LoadedLibrary::Context& context, const Model& model) {
  Shape shape(4);
  ASSERT_EQ(library.get_output_shape(context.get(), 0, shape.data()), 0);
  const Tensor input = make_random_input(model.graph);
  Tensor output(input.type(), shape);
  ASSERT_EQ(library.run(context.get(), input.bytes().data(), output.bytes().data()), 0);
  expect_reference_output(model, input, output);
}

using CudaGraphTest = FakeDriverFixture;

// The fake driver reports a race if an edge is missing.
TEST_F(CudaGraphTest, IndependentBranchesHaveNoEdges) {
  for (const bool is_dynamic : {false, true}) {
    const Model model = make_residual_model(is_dynamic);
    const LoadedLibrary library(model, compile_variant(model, {kSplitSchedule}));
    const Tensor input = make_random_input(model.graph);
    expect_reference_output(model, input, library.run_inference(library.create_context(0), input));
    // The shortcut's two launches are off the longest path.
    const GraphStatistics graph = fake_cuda_get_graph_statistics();
    EXPECT_EQ(graph.longest_path_node_count, graph.node_count - 2);
  }
}

TEST_F(CudaGraphTest, ComputeCapabilitySelectsVariantAndEarlyLaunch) {
  const Model model = make_residual_model();
  const aot::LibraryVariant variant =
      compile_variant(model, {TensorCoreSchedule{.warp_rows = 32, .warps_m = 4, .stage_count = 4, .stage_steps = 4}});
  ASSERT_GT(variant.plan.at(find_tested_layer(model)).kernel.run.signature.launches.front().shared_bytes, 48 << 10);
  const LoadedLibrary library(model, variant);
  const Tensor input = make_random_input(model.graph);
  std::vector<std::string> results;
  for (const std::string capability : {"61", "86", "90"}) {
    SCOPED_TRACE(capability);
    setenv("FAKE_CUDA_COMPUTE_CAPABILITY", capability.c_str(), 1);
    const Tensor output = library.run_inference(library.create_context(0), input);
    expect_reference_output(model, input, output);
    results.push_back(to_byte_string(output));
    // The last convolution has two dependencies, so it cannot start early.
    EXPECT_EQ(fake_cuda_get_graph_statistics().programmatic_edge_count, capability == "90" ? 3 : 0);
  }
  EXPECT_TRUE(results[0] != results[1] && results[1] == results[2]) << "only tensor cores round differently";
}

TEST_F(CudaGraphTest, ComputeCapabilitySelectsAttentionKernel) {
  Graph graph;
  const ValueId tokens = graph.add_input("tokens", DType::f32, {1, 1, 9, kChannelCount});
  const ValueId scale = graph.add_constant("scale", make_random_tensor(DType::f32, {}, 0));
  graph.add_output("output", graph.add_node("attention", Attention{}, {tokens, tokens, tokens, scale}));
  const Model model = make_model(graph);
  const LoadedLibrary library(model, compile_variant(model, {TensorCoreSchedule{.stage_steps = 1}}));
  const Tensor input = make_random_input(model.graph);
  std::vector<std::string> results;
  for (const char* capability : {"61", "90"}) {
    setenv("FAKE_CUDA_COMPUTE_CAPABILITY", capability, 1);
    const Tensor output = library.run_inference(library.create_context(0), input);
    expect_reference_output(model, input, output);
    results.push_back(to_byte_string(output));
  }
  EXPECT_TRUE(results[0] != results[1]) << "tensor cores round differently";
}

TEST_F(CudaGraphTest, RunDeviceCopiesOnlyTensorsThatCannotBeBound) {
  const Model model = make_residual_model();
  const LoadedLibrary library(model, compile_variant(model, {kSplitSchedule}));
  CudaClient client;
  const Handle stream = client.streams[0];
  const auto context = library.create_context(0);
  struct RunCase {
    std::size_t input_offset;
    std::size_t output_offset;
    bool is_in_place;
    int copy_count;
  };
  // No run is awaited until the last is enqueued, so each must keep its own pointers.
  std::vector<std::pair<Tensor, void*>> runs;
  for (const RunCase& run : std::vector<RunCase>{
           {16, 16, false, 0}, {0, 32, false, 0}, {4, 16, false, 1}, {16, 8, false, 1}, {16, 16, true, 1}}) {
    const Tensor input = make_random_input(model.graph, runs.size() + 1);
    void* source = client.upload_tensor(input, stream, run.input_offset);
    void* target = run.is_in_place ? source : client.upload_tensor(input, stream, run.output_offset);
    const int previous_count = fake_cuda_get_device_copy_count();
    ASSERT_EQ(library.run_device(context.get(), std::bit_cast<void*>(stream), source, target), 0);
    EXPECT_EQ(fake_cuda_get_device_copy_count() - previous_count, run.copy_count) << runs.size();
    runs.emplace_back(input, target);
  }
  const Tensor host_input = make_random_input(model.graph, 9);
  expect_reference_output(model, host_input, library.run_inference(context, host_input));
  Tensor host_output(host_input.type(), host_input.shape());
  ASSERT_EQ(library.run_device(context.get(), std::bit_cast<void*>(stream), host_input.bytes().data(),
                               host_output.bytes().data()),
            0);
  for (const auto& [input, target] : runs)
    expect_reference_output(model, input, CudaClient::download_tensor(input, target, stream));
  expect_reference_output(model, host_input, host_output);
}

class DynamicGpuLibrary : public FakeDriverFixture, public testing::WithParamInterface<std::pair<GpuApi, DType>> {};

TEST_P(DynamicGpuLibrary, MatchesReferenceAtEachShape) {
  const auto [api, type] = GetParam();
  const Model model = make_dynamic_model(type);
  const aot::LibraryVariant variant =
      compile_variant(model, {kWinogradSchedule, kSplitSchedule, GpuGemmSchedule{.threads_m = 8, .threads_n = 4}}, api);
  const LoadedLibrary library(model, variant);
  const auto context = library.create_context(0);
  expect_correct_run(library, context, model);
  for (const Shape& shape : {Shape{1, 1, 1, kChannelCount}, {3, 7, 10, kChannelCount}, {1, 37, 23, kChannelCount}}) {
    SCOPED_TRACE(testing::PrintToString(shape));
    const Model resized = resize_model(model, {&shape, 1});
    ASSERT_EQ(library.set_input_shape(context.get(), shape.data()), 0);
    expect_correct_run(library, context, resized);
    for (std::size_t layer = 0; api == GpuApi::cuda && layer < model.layers.size(); ++layer)
      EXPECT_EQ(find_memory_fault(resized, layer, variant.plan[layer].kernel), "");
  }
}

INSTANTIATE_TEST_SUITE_P(EachApi, DynamicGpuLibrary,
                         testing::Values(std::pair{GpuApi::cuda, DType::f32}, std::pair{GpuApi::cuda, DType::u8},
                                         std::pair{GpuApi::opencl, DType::f32}));

TEST_F(CudaGraphTest, FailedShapeChangeLeavesContextUnchanged) {
  const Model model = make_residual_model(true);
  const LoadedLibrary library(model, compile_variant(model, {kSplitSchedule}));
  const auto context = library.create_context(0);
  const auto set_shape = [&](std::int64_t height, std::int64_t width) {
    return library.set_input_shape(context.get(), Shape{1, height, width, kChannelCount}.data());
  };
  EXPECT_THAT(library.get_error_message(set_shape(0, 5)), HasSubstr("height must be at least 1"));
  EXPECT_THAT(library.get_error_message(set_shape(10'000, 10'000)), HasSubstr("scratch memory"));
  EXPECT_THAT(library.get_error_message(set_shape(4000, 4000)), HasSubstr("out of memory on the GPU"));

  int failure_count = 0;
  for (int call_index = 0;; ++call_index) {
    fake_cuda_inject_error(call_index, kOutOfMemory);
    const int status = set_shape(2, 3);
    const bool is_injected = fake_cuda_inject_error(-1, kSuccess) < 0;
    if (status == 0) {
      const Shape shape{1, 2, 3, kChannelCount};
      expect_correct_run(library, context, resize_model(model, {&shape, 1}));
      ASSERT_EQ(set_shape(6, 5), 0);
    }
    if (!is_injected) break;
    if (status != 0 && failure_count++ % 8 == 0) expect_correct_run(library, context, model);
  }
  EXPECT_GT(failure_count, 8);
}

TEST_F(CudaGraphTest, ShapeChangeWaitsForEnqueuedRun) {
  const Model model = make_residual_model(true);
  const LoadedLibrary library(model, compile_variant(model, {kSplitSchedule}));
  CudaClient client;
  const Handle stream = client.streams[0];
  const auto context = library.create_context(0);
  const Tensor input = make_random_input(model.graph);
  void* target = client.upload_tensor(input, stream, 0);
  ASSERT_EQ(
      library.run_device(context.get(), std::bit_cast<void*>(stream), client.upload_tensor(input, stream), target), 0);
  ASSERT_EQ(library.set_input_shape(context.get(), Shape{2, 1, 1, kChannelCount}.data()), 0);
  expect_reference_output(model, input, CudaClient::download_tensor(input, target, stream));
}

}  // namespace
}  // namespace hone::fake_cuda
