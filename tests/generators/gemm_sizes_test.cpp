// These tests run each dynamic CPU GEMM kernel at several sizes, and check the footprints in its signature.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "schedules/search_space.h"
#include "tests/generators/footprint_check.h"
#include "tests/generators/layer_cases.h"

namespace hone::generators {
namespace {

struct DynamicGemmCase {
  const char* name;
  const char* target;
  Operator anchor;
  DType type;
  Shape nominal_input;
  std::int64_t filter_count;
  CpuGemmSchedule schedule;
};

void PrintTo(const DynamicGemmCase& test_case, std::ostream* stream) { *stream << test_case.name; }

// The layer multiplies its result by a per-image operand, and adds a full-size one: the result of a second convolution.
Model build_dynamic_model(const DynamicGemmCase& test_case) {
  const bool is_quantized = test_case.type == DType::u8;
  const auto make_quantization = [&](float scale) { return is_quantized ? Quantization{scale, 120} : Quantization{}; };
  const Shape& nominal = test_case.nominal_input;
  Graph graph;
  const Size batch = graph.add_symbol("batch", nominal[0]);
  const SymbolicShape input_shape{batch, graph.add_symbol("height", nominal[1]), graph.add_symbol("width", nominal[2]),
                                  Size(nominal[3])};
  const ValueId input = graph.add_input("x", test_case.type, input_shape, make_quantization(0.01F));
  const ValueId gate =
      graph.add_input("gate", test_case.type, {batch, 1, 1, Size(test_case.filter_count)}, make_quantization(0.01F));
  const auto add_convolution = [&](const std::string& name, double frequency) {
    const Window window = get_window(test_case.anchor);
    const Tensor weights = generate_tensor(
        test_case.type, {test_case.filter_count, window.y.size, window.x.size, nominal[3]}, [&](auto i) {
          const double value = std::sin(frequency * static_cast<double>(i * i));
          return is_quantized ? 120 + (100 * value) : value;
        });
    const ValueId constant = graph.add_constant(name + "_weights", weights, make_quantization(0.002F));
    return graph.add_node(name, test_case.anchor, {input, constant}, make_quantization(0.02F));
  };
  const ValueId residual = add_convolution("residual", 2);
  const ValueId gated = graph.add_node("gated", kMul, {add_convolution("tested", 1), gate}, make_quantization(0.02F));
  graph.add_output("y", graph.add_node("y", kAdd, {gated, residual}, make_quantization(0.03F)));
  return make_model(std::move(graph));
}

std::size_t find_gated_layer(const Model& model) {
  return std::ranges::find(model.layers, "tested", &Layer::name) - model.layers.begin();
}

aot::Kernel compile_gated_layer(const Model& model, const CpuGemmSchedule& schedule, const Target& target) {
  const Workload workload = make_workload(model.graph, model.layers.at(find_gated_layer(model)));
  const aot::KernelRequest request{workload, adapt_schedule(workload, schedule, target)};
  EXPECT_TRUE(workload.is_dynamic() && is_legal(workload, request.schedule, target, MathMode::mixed));
  return compile_plan({request}, target).front().kernel;
}

// `size` is the batch, the height and the width.
Model resize_test_model(const Model& model, const Shape& size) {
  const std::array shapes{Shape{size[0], size[1], size[2], model.graph.inputs[0].shape[3]},
                          Shape{size[0], 1, 1, model.graph.inputs[1].shape[3]}};
  return resize_model(model, shapes);
}

const Conv kConv3x3{make_padded_window(3)};
const Conv kDilated{{{3, 1, 5, 5, 5}, {3, 1, 6, 6, 6}}};
constexpr const char* kArmV86Target = "arm-64-android-arm_dot_prod-armv86a";

// A nominal image of 24x24 is a row group of its own, and one of 8x8 shares its tiles with other images.
const std::vector<DynamicGemmCase> kCases{
    {"InPlace", "host", Conv{}, DType::f32, {1, 8, 8, 16}, 24, {.tile_rows = 4, .block_tiles = 3, .column_groups = 2}},
    {"Strided",
     "host",
     Conv{make_padded_window(3, 2)},
     DType::f32,
     {1, 48, 48, 3},
     8,
     {.tile_rows = 3, .block_tiles = 2}},
    {"PairedWinograd", "host", kConv3x3, DType::f32, {1, 24, 24, 9}, 8, {4, 4, 3, 1, 2, 1, 2}},
    {"IntegerWinograd", "host", kConv3x3, DType::u8, {1, 8, 8, 8}, 8, {2, 4, 2, 1, 0, 1, 2}},
    {"Transposed", "host", ConvTranspose{{{3, 2, 1}, {4, 2, 1, 1}}}, DType::f32, {1, 8, 8, 5}, 3, {.tile_rows = 2}},
    {"Strassen",
     "host",
     Conv{},
     DType::f32,
     {1, 8, 8, 32},
     32,
     {.tile_rows = 3, .block_tiles = 2, .strassen_levels = 1}},
    {"Microkernel", kArmV86Target, kConv3x3, DType::u8, {1, 24, 24, 8}, 8, {.tile_rows = 4, .block_tiles = 2}},
    {"IntegerStrassen", "host", Conv{}, DType::u8, {1, 8, 8, 64}, 64, {.tile_rows = 3, .strassen_levels = 2}},
    {"DepthPairedWinograd", kAvx2, kConv3x3, DType::f32, {1, 24, 24, 13}, 19, make_depth_paired({4, 6, 4, 2, 4, 1, 2})},
    {"DepthPairedSegments", kAvx2, kConv3x3, DType::f32, {1, 8, 8, 7}, 8, make_depth_paired({.tile_rows = 3})},
    {"DepthPairedIntegers", kAvx2, kConv3x3, DType::u8, {1, 8, 8, 19}, 16, make_depth_paired({4, 4, 4, 2, 4, 1, 2})},
    {"DepthPairedIntegerSegments", kAvx2, kConv3x3, DType::u8, {1, 8, 8, 7}, 8, make_depth_paired({.tile_rows = 3})},
    {"SkippedTaps",
     "host",
     kDilated,
     DType::f32,
     {1, 8, 8, 9},
     8,
     {.tile_rows = 3, .k_block_count = 9, .block_tiles = 2}},
    {"Fp16",
     kArmV86Target,
     kConv3x3,
     DType::f32,
     {1, 8, 8, 13},
     11,
     {.tile_rows = 5, .tile_vectors = 2, .is_16_bit = 1}},
};

class DynamicGemm : public testing::TestWithParam<DynamicGemmCase> {};

TEST_P(DynamicGemm, MatchesReferenceAtEverySizeAndStaysWithinFootprints) {
  const DynamicGemmCase& test_case = GetParam();
  const Target target = parse_target(test_case.target);
  const auto device = open_test_device(target);
  const Model model = build_dynamic_model(test_case);
  const aot::Kernel kernel = compile_gated_layer(model, test_case.schedule, target);
  for (const Shape& size : {Shape{1, 1, 1}, Shape{3, 7, 10}, Shape{2, 29, 5}}) {
    const Model resized = resize_test_model(model, size);
    EXPECT_EQ(find_kernel_error(resized, find_gated_layer(model), kernel, target, *device), "") << to_string(size);
  }
  if (target.architecture != parse_target("host").architecture) return;
  // The rows are long enough that an access to another one exceeds the overread.
  EXPECT_LT(run_within_footprints(resize_test_model(model, {2, 21, 75}), find_gated_layer(model), kernel.run), 0.5);
}

INSTANTIATE_TEST_SUITE_P(EveryAlgorithm, DynamicGemm, testing::ValuesIn(kCases), testing::PrintToStringParamName());

TEST(DynamicGemmTasks, FollowImagesAndThenLongLines) {
  const DynamicGemmCase test_case{"", "host", kConv3x3, DType::f32, {1, 24, 24, 1}, 256, {2, 2, 2, 1, 0, 1, 3}};
  const Target target = parse_target("host");
  const Model model = build_dynamic_model(test_case);
  const aot::Kernel kernel = compile_gated_layer(model, test_case.schedule, target);
  const TaskOrder order = kernel.run.signature.task_order.value_or(TaskOrder{});
  const auto count_groups = [&](const Model& resized) {
    std::vector<std::int64_t> symbol_values;
    for (const Size& size : get_size_arguments(resized.graph, resized.layers[find_gated_layer(model)]))
      symbol_values.push_back(size.nominal());
    return order.group_count.evaluate(symbol_values);
  };
  EXPECT_EQ(count_groups(resize_test_model(model, {3, 9, 200})), 3);
  // The output has over 16 MiB.
  const Model large = resize_test_model(model, {1, 101, 165});
  EXPECT_EQ(count_groups(large), 51);
  EXPECT_EQ(find_kernel_error(large, find_gated_layer(model), kernel, target, *open_test_device(target)), "");
}

// Halide asserts a bound for the last tile of an image, in a branch that the first task does not reach.
TEST(GemmBounds, AssertionInUnreachedBranchIsAccepted) {
  const Workload workload{LayerKind::conv, DType::f32, {10, 56, 56, 64}, {10, 56, 56, 256}};
  const CpuGemmSchedule schedule{
      .tile_rows = 6, .tile_vectors = 2, .block_tiles = 28, .unroll = 2, .prefetch_output = true};
  EXPECT_NO_THROW(compile_plan({{workload, schedule}}, parse_target(kAvx2)));
}

// Returns the fields of the footprint of an input or the output, at the nominal shape.
std::vector<std::int64_t> get_footprint(const aot::Kernel& kernel, BufferRole role, int index) {
  for (const KernelArgument& argument : kernel.run.signature.arguments) {
    if (argument.role != role || argument.index != index || !argument.footprint) continue;
    const auto& [row_bytes, rows_per_image, multiplier, divisor, offset, row_count] = *argument.footprint;
    return SymbolicShape{row_bytes, rows_per_image, multiplier, divisor, offset, row_count}.nominal();
  }
  return {};
}

TEST(GemmFootprints, CoverWindowPhasesAndEpilogueOperands) {
  const DynamicGemmCase& transposed =
      *std::ranges::find(kCases, std::string_view("Transposed"), &DynamicGemmCase::name);
  const aot::Kernel kernel =
      compile_gated_layer(build_dynamic_model(transposed), transposed.schedule, parse_target("host"));
  // Line y reads input rows y - 1 and y, and writes rows 2y - 1 and 2y of a 16x16x3 output.
  const Shape output{16 * 3 * 4, 16, 2, 1, -1, 2};
  EXPECT_EQ(get_footprint(kernel, BufferRole::input, 0), (Shape{8 * 5 * 4, 8, 1, 1, -1, 2}));
  EXPECT_EQ(get_footprint(kernel, BufferRole::input, 1), (Shape{3 * 4, 1, 0, 1, 0, 1}));
  EXPECT_EQ(get_footprint(kernel, BufferRole::input, 2), output);
  EXPECT_EQ(get_footprint(kernel, BufferRole::output, 0), output);
}

}  // namespace
}  // namespace hone::generators
