// Checks the layers that are neither GEMMs nor attention at run-time sizes, and checks their footprints.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <ostream>
#include <random>
#include <ranges>
#include <string>
#include <vector>

#include "graph/ir/resampling.h"
#include "graph/resizing.h"
#include "runtime/resampling.h"
#include "schedules/search_space.h"
#include "schedules/source_rows.h"
#include "support/process.h"
#include "tests/generators/footprint_check.h"
#include "tests/generators/model_check.h"

namespace hone {
namespace {

// Adds the nodes of one test case to a graph with one input.
struct CaseBuilder {
  [[nodiscard]] SymbolicShape get_sizes(ValueId value) const { return graph.values[value].get_sizes(); }

  ValueId add_node(const Operator& op, const std::vector<ValueId>& operands) {
    return graph.add_node("node" + std::to_string(graph.nodes.size()), op, operands, {0.04F, 120});
  }
  ValueId add_constant(const Shape& shape) {
    const DType type = graph.values[input].type;
    const auto get_value = [&](auto i) { return type == DType::u8 ? (i * 37) % 256 : 0.3 + (0.1 * (i % 7)); };
    return graph.add_constant("constant", generate_tensor(type, shape, get_value),
                              type == DType::u8 ? Quantization{0.002F, 131} : Quantization{});
  }
  ValueId add_depthwise(ValueId x, const Window& window) {
    const std::int64_t channel_count = graph.values[x].shape[3];
    return add_node(Conv{window, static_cast<int>(channel_count)},
                    {x, add_constant({channel_count, window.y.size, window.x.size, 1})});
  }
  // Resizes by `factor`, or pads by `factor` before each axis and by one more after it.
  ValueId add_resample(ValueId x, int coordinate_mode, int rounding_mode, int factor) {
    const auto map_axis = [&](const Size& size) {
      return coordinate_mode >= HONE_PAD_CONSTANT ? AxisMapping{coordinate_mode, 0, 0, size + (2 * factor) + 1, factor}
                                                  : AxisMapping{coordinate_mode, rounding_mode, 0, size * factor};
    };
    return add_node(Resample{.fill = 3, .mappings = std::array{map_axis(get_sizes(x)[1]), map_axis(get_sizes(x)[2])}},
                    {x});
  }
  ValueId add_reshape(ValueId x, const SymbolicShape& shape) { return add_node(Reshape{shape}, {x}); }

  Graph graph;
  ValueId input = 0;
};

struct SizeCase {
  std::string name;
  std::int64_t channel_count = 1;
  std::function<ValueId(CaseBuilder&)> build;
  std::vector<LayerKind> nonlocal_kinds{};  // The kinds of layers whose footprint is a whole image.
  DType type = DType::f32;
};

void PrintTo(const SizeCase& size_case, std::ostream* stream) { *stream << size_case.name; }

Graph make_size_graph(const SizeCase& size_case, const Shape& shape, bool is_dynamic) {
  CaseBuilder builder;
  SymbolicShape sizes{shape[0], shape[1], shape[2], size_case.channel_count};
  for (int axis = 0; is_dynamic && axis < 3; ++axis)
    sizes[axis] = builder.graph.add_symbol("size" + std::to_string(axis), shape[axis]);
  builder.input = builder.graph.add_input("x", size_case.type, sizes,
                                          size_case.type == DType::u8 ? Quantization{0.05F, 96} : Quantization{});
  builder.graph.add_output("y", size_case.build(builder));
  return builder.graph;
}

ValueId build_transposes(CaseBuilder& b) {
  const ValueId planes = b.add_node(make_transpose(b.get_sizes(b.input), {0, 3, 1, 2}), {b.input});
  const ValueId rectified = b.add_node(Elementwise{ElementwiseOp::relu}, {planes});
  return b.add_node(make_transpose(b.get_sizes(rectified), {0, 2, 3, 1}), {rectified});
}

ValueId build_depth_to_space(CaseBuilder& b) {
  const SymbolicShape s = b.get_sizes(b.input);
  const StridedCopy op =
      make_strided_copy({s[0], s[1], s[2], 3, 2, 2}, std::array{0, 1, 4, 2, 5, 3}, {s[0], 2 * s[1], 2 * s[2], 3});
  const ValueId scaled = b.add_node(Elementwise{ElementwiseOp::mul}, {b.add_node(op, {b.input}), b.add_constant({3})});
  return b.add_node(make_transpose(b.get_sizes(scaled), {0, 3, 1, 2}), {scaled});
}

// Reverses the rows, takes every other column, and writes the result into a concatenation.
ValueId build_slice(CaseBuilder& b) {
  const SymbolicShape s = b.get_sizes(b.input);
  const Size row = s[2] * s[3];
  const Size width = ceil_div(s[2], 2);
  const std::vector<StridedAxis> axes{{s[0], s[1] * row}, {s[1], -row}, {width, 2 * s[3]}, {s[3], 1}};
  const ValueId slice =
      b.add_node(StridedCopy{{s[0], s[1], width, s[3]}, merge_axes(axes), (s[1] - 1) * row}, {b.input});
  return b.add_node(Concat{}, {slice, b.add_node(Elementwise{ElementwiseOp::relu}, {slice})});
}

ValueId build_windows(CaseBuilder& b) {
  const ValueId filtered = b.add_depthwise(b.input, {{3, 1, 2, 2, 2}, {5, 1, 2, 2}});
  const ValueId averaged = b.add_node(AveragePool{make_padded_window(3)}, {filtered});
  return b.add_node(MaxPool{make_padded_window(3, 2)}, {averaged});
}

ValueId build_global_pools(CaseBuilder& b) {
  const ValueId gated =
      b.add_node(Elementwise{ElementwiseOp::mul}, {b.input, b.add_node(MaxPool{.is_global = true}, {b.input})});
  return b.add_node(AveragePool{.is_global = true}, {gated});
}

ValueId build_resamples(CaseBuilder& b) {
  const ValueId padded = b.add_resample(b.input, HONE_PAD_CONSTANT, 0, 4);
  return b.add_resample(b.add_resample(padded, HONE_PAD_REFLECT, 0, 3), HONE_HALF_PIXEL, HONE_LINEAR, 2);
}

ValueId build_channel_reductions(CaseBuilder& b) {
  const ValueId normalized = b.add_node(Normalize{NormKind::layer}, {b.input, b.add_constant({})});
  const ValueId probabilities = b.add_node(Softmax{}, {b.add_node(Slice{2, 3}, {normalized})});
  return b.add_node(CumulativeSum{}, {probabilities});
}

ValueId build_width_reductions(CaseBuilder& b) {
  const SymbolicShape s = b.get_sizes(b.input);
  const ValueId pixels = b.add_reshape(b.input, {s[0], 1, s[1] * s[2], s[3]});
  return b.add_node(Reduce{ReduceOp::variance, 2}, {pixels, b.add_node(Reduce{ReduceOp::mean, 2}, {pixels})});
}

ValueId build_indexing(CaseBuilder& b) {
  const ValueId sums = b.add_node(CumulativeSum{.axis = 2, .is_reversed = true}, {b.input});
  const ValueId picked = b.add_node(Gather{}, {b.add_node(TopK{2}, {b.input}), sums});
  const ValueId column = b.add_node(Gather{.axis = 2}, {b.add_node(Reduce{ReduceOp::arg_max, 2}, {b.input}), b.input});
  return b.add_node(Elementwise{ElementwiseOp::add}, {picked, b.add_node(Slice{0, 2}, {column})});
}

ValueId build_grid_sample(CaseBuilder& b) {
  return b.add_node(GridSample{SampleMode::linear, SamplePadding::reflection, true},
                    {b.input, b.add_node(Slice{0, 2}, {b.input})});
}

std::vector<SizeCase> list_size_cases() {
  using enum LayerKind;
  return {{"Transposes", 21, build_transposes, {strided_copy}},
          {"DepthToSpace", 12, build_depth_to_space},
          {"Slice", 21, build_slice, {strided_copy}},
          {"Windows", 21, build_windows},
          {"GlobalPools", 21, build_global_pools, {max_pool, average_pool}},
          {"QuantizedGlobalPools", 21, build_global_pools, {max_pool, average_pool}, DType::u8},
          {"Resamples", 21, build_resamples},
          {"ChannelReductions", 21, build_channel_reductions},
          {"WidthReductions", 21, build_width_reductions, {reduce}},
          {"Indexing", 21, build_indexing},
          {"GridSample", 21, build_grid_sample, {grid_sample}}};
}

const Shape kNominalShape{1, 14, 14};

aot::Plan compile_default_plan(const Model& model, const Target& target, const harness::Device& device) {
  const auto get_default = [&](const Layer& /*layer*/, const Workload& workload) {
    return rank_schedules(workload, target, device.info(), 1, MathMode::fp32).front();
  };
  return compile_plan(make_requests(model, get_default), target);
}

class DynamicLayersTest : public testing::TestWithParam<SizeCase> {
 protected:
  static std::vector<InputShapes> make_input_shapes(std::vector<Shape> shapes) {
    std::vector<InputShapes> result;
    for (Shape& shape : shapes) {
      shape.push_back(GetParam().channel_count);
      result.push_back({shape});
    }
    return result;
  }

  // A layer whose footprint is local must read at most half of a tall image in one task.
  static void check_footprints(const Model& model, const aot::Plan& plan, bool is_tall) {
    for (const auto& [index, layer] : std::views::enumerate(model.layers)) {
      const Workload workload = make_workload(model.graph, layer);
      SCOPED_TRACE(describe_workload(workload));
      const double fraction = run_within_footprints(model, index, plan[index].kernel.run);
      const bool is_local = !std::ranges::contains(GetParam().nonlocal_kinds, workload.kind);
      EXPECT_TRUE(!is_tall || !is_local || fraction <= 0.5) << fraction;
    }
  }

  Target host_ = parse_target("host");
};

// The sizes are below a tile, around one and two tiles, and beyond a segment of a sum and the buffer of a resize.
TEST_P(DynamicLayersTest, MatchReferenceOnHost) {
  const auto device = open_test_device(host_);
  const Graph graph = make_size_graph(GetParam(), kNominalShape, true);
  const aot::Plan plan = compile_default_plan(make_model(graph), host_, *device);
  const auto shapes = make_input_shapes({{1, 1, 1}, {3, 2, 3}, {1, 3, 15}, {2, 9, 26}, {1, 1, 3200}});
  check_plan_at_shapes(graph, plan, shapes, host_, *device);
}

TEST_P(DynamicLayersTest, MatchReferenceOnGpu) {
  const Target target = get_gpu_target(GpuApi::cuda);
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must be reproducible.
  check_dynamic_model(make_size_graph(GetParam(), kNominalShape, true), make_input_shapes({{1, 1, 1}, {2, 2, 9}}),
                      target, *open_test_device(target), &random);
}

TEST_P(DynamicLayersTest, StayWithinFootprints) {
  const auto device = open_test_device(host_);
  const Model model = make_model(make_size_graph(GetParam(), kNominalShape, true));
  const aot::Plan plan = compile_default_plan(model, host_, *device);
  for (const InputShapes& shapes : make_input_shapes({{3, 1, 2}, {2, 37, 19}, {1, 401, 43}}))
    check_footprints(resize_model(model, shapes), plan, shapes[0][0] == 1);
  const Model static_model = make_model(make_size_graph(GetParam(), {2, 201, 43}, false));
  check_footprints(static_model, compile_default_plan(static_model, host_, *device), true);
}

INSTANTIATE_TEST_SUITE_P(Layers, DynamicLayersTest, testing::ValuesIn(list_size_cases()),
                         [](const auto& parameter) { return parameter.param.name; });

TEST(QuantizedDepthwise, MultipliesIntegersOnArm) {
  const Target target = parse_target("arm-64-android-armv8a");
  const auto build = [](CaseBuilder& b) { return b.add_depthwise(b.input, make_padded_window(3)); };
  const Graph graph = make_size_graph({"", 21, build, {}, DType::u8}, kNominalShape, true);
  const Model model = make_model(graph);
  const auto device = open_test_device(target);
  const aot::Plan plan = compile_default_plan(model, target, *device);
  const std::string object = plan[find_tested_layer(model)].kernel.run.object;
  const std::string assembly = run_tool({{find_llvm_tool("llvm-objdump"), "-d", object}});
  EXPECT_TRUE(assembly.contains("smlal") && !assembly.contains("fmla"));
  check_plan_at_shapes(graph, plan, {{{1, 1, 1, 21}}, {{2, 3, 17, 21}}}, target, *device);
}

// Returns whether get_source_rows covers the taps of `mapping`, with and without the mapping in the workload.
bool covers_taps(const AxisMapping& mapping, int input_height, bool is_dynamic) {
  const std::vector<InterpolationTap> taps = compute_taps(mapping, input_height);
  Workload workload{.input = {.height = input_height}, .output = {.height = static_cast<int>(taps.size())}};
  if (is_dynamic) {
    workload.mappings = {mapping, mapping};
  } else {
    record_source_rows(taps, workload);
  }
  const auto [multiplier, divisor, offset, count] = get_source_rows(workload);
  for (const auto& [y, tap] : std::views::enumerate(taps)) {
    const auto get_row = [&](const Size& index) {
      return std::clamp<std::int64_t>((floor_div(y * multiplier, divisor) + offset + index).nominal(), 0,
                                      input_height - 1);
    };
    const int last = tap.fraction == 0 ? tap.first : tap.second;
    if (tap.first != InterpolationTap::kFill && (tap.first < get_row(0) || last > get_row(count - 1))) return false;
  }
  return true;
}

TEST(SourceRowsTest, CoverTapsOfEveryMode) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must be reproducible.
  const auto pick = [&](int min, int max) { return std::uniform_int_distribution(min, max)(random); };
  for (int trial = 0; trial < 3000; ++trial) {
    const int input_height = pick(1, 200);
    AxisMapping mapping{trial % (HONE_PAD_WRAP + 1), pick(0, HONE_LINEAR), 0, pick(1, 60), pick(-5, 20)};
    if (pick(0, 1) == 0) {
      mapping.scale =
          (static_cast<float>(mapping.output_size.nominal()) + (0.01F * static_cast<float>(pick(-49, 99)))) /
          static_cast<float>(input_height);
    }
    for (const bool is_dynamic : {false, true})
      ASSERT_TRUE(covers_taps(mapping, input_height, is_dynamic)) << "trial " << trial << ", dynamic " << is_dynamic;
  }
}

}  // namespace
}  // namespace hone
