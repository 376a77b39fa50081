#include <array>
#include <limits>
#include <ranges>
#include <string>
#include <vector>

#include "graph/model.h"
#include "graph/passes/passes.h"
#include "graph/reference/evaluator.h"
#include "graph/resizing.h"
#include "graph/shape_rules.h"
#include "models/builtin_models.h"
#include "runtime/resampling.h"
#include "tests/graph/helpers.h"

namespace hone {
namespace {

using namespace test;
using testing::Contains;

class DynamicGraphTest : public testing::Test {
 protected:
  ValueId add_image(const Shape& shape) {
    return graph_.add_input("x", DType::f32, make_dynamic_image_shape(graph_, shape));
  }
  ValueId add_constant(const Shape& shape) {
    return graph_.add_constant("c", make_noise_tensor("c", DType::f32, shape));
  }
  [[nodiscard]] SymbolicShape get_sizes(ValueId x) const { return graph_.values[x].get_sizes(); }

  ValueId add_conv(const std::string& name, ValueId x, const Window& window, std::int64_t filter_count = 4) {
    return graph_.add_node(name, Conv{window},
                           {x, add_constant({filter_count, window.y.size, window.x.size, graph_.values[x].shape[3]})});
  }
  ValueId add_global_pool(ValueId x) {
    return graph_.add_node("mean", AveragePool{.window = {}, .is_global = true}, {x});
  }
  ValueId add_resize(ValueId x, const Size& height, const Size& width, int rounding_mode = HONE_FLOOR) {
    const std::array mappings{AxisMapping{HONE_ASYMMETRIC, rounding_mode, 0, height},
                              AxisMapping{HONE_ASYMMETRIC, rounding_mode, 0, width}};
    return graph_.add_node("resize", Resample{{}, {}, 0, mappings}, {x});
  }

  ValueId add_unet(ValueId x, int level_count) {
    if (level_count == 0) return x;
    const ValueId inner = add_unet(graph_.add_node("pool", MaxPool{make_square_window(2, 2)}, {x}), level_count - 1);
    const ValueId upsampled = add_resize(inner, 2 * get_sizes(inner)[1], 2 * get_sizes(inner)[2]);
    return graph_.add_node("concat_" + std::to_string(level_count), Concat{}, {upsampled, x});
  }

  Model finish_model(ValueId output) {
    graph_.add_output("y", output);
    return make_model(graph_);
  }

  Graph graph_;
};

Model resize_to(const Model& model, const Shape& shape) { return resize_model(model, {&shape, 1}); }

TEST_F(DynamicGraphTest, RulesDescribeValidSizes) {
  const Model model = finish_model(add_unet(add_image({1, 64, 32, 2}), 4));
  EXPECT_EQ(resize_to(model, {3, 16, 48, 2}).graph.outputs[0].shape, (Shape{3, 16, 48, 10}));
  EXPECT_REJECTED(resize_to(model, {1, 40, 32, 2}), "height must be a multiple of 16, for node 'concat_1'");
  EXPECT_REJECTED(resize_to(model, {1, 32, 33, 2}), "width must be a multiple of 16, for node 'concat_4'");
  EXPECT_REJECTED(resize_to(model, {1, 32, 8, 2}), "width must be at least 16, for node 'pool'");
  EXPECT_REJECTED(resize_to(model, {1, 32, 32, 3}), "axis 3 of input 'x' must be 2");
  EXPECT_REJECTED(resize_to(model, {32, 32, 2}), "must have 4 axes");
  EXPECT_LE(list_shape_rules(model.graph).size(), 32U);
}

TEST_F(DynamicGraphTest, RejectsEmptyAndOversizedShapes) {
  const Model model = finish_model(add_conv("wide", add_image({1, 4, 4, 1}), {}, 64));
  constexpr std::int64_t kMax = Size::kMaxSymbolValue;
  EXPECT_REJECTED(resize_to(model, {0, 4, 4, 1}), "batch must be at least 1");
  EXPECT_REJECTED(resize_to(model, {1, 4, std::numeric_limits<std::int64_t>::min(), 1}), "width must be at least 1");
  EXPECT_REJECTED(resize_to(model, {1, kMax + 1, 4, 1}), "height must be under 2^31");
  EXPECT_REJECTED(resize_to(model, {kMax, kMax, kMax, 1}), "tensor 'x' must have under 2^31 elements");
  EXPECT_REJECTED(resize_to(model, {2, 4096, 4096, 1}), "tensor 'wide' must have under 2^31 elements");
  EXPECT_NO_THROW(resize_to(model, {2, 4096, 4095, 1}));
}

TEST_F(DynamicGraphTest, RulesNameFixedAndSharedAxes) {
  const Size batch = graph_.add_symbol("batch", 1);
  const ValueId a = graph_.add_input("a", DType::f32, {batch, 8, graph_.add_symbol("width", 5), 2});
  const ValueId b = graph_.add_input("b", DType::f32, {batch, 8, graph_.add_symbol("other width", 5), 2});
  graph_.fixed_axes.push_back({0, 1, "node 'n' needs a height of 8"});
  const Model model = finish_model(graph_.add_node("sum", kAdd, {a, b}));
  const auto resize_inputs = [&](const Shape& first, const Shape& second) {
    resize_model(model, std::array{first, second});
  };
  EXPECT_NO_THROW(resize_inputs({2, 8, 1, 2}, {2, 8, 1, 2}));
  EXPECT_REJECTED(resize_inputs({1, 9, 5, 2}, {1, 8, 5, 2}), "axis 1 of input 'a' must be 8, because node 'n' needs");
  EXPECT_REJECTED(resize_inputs({2, 8, 5, 2}, {1, 8, 5, 2}), "axis 0 of input 'b' must equal batch");
  EXPECT_REJECTED(resize_inputs({1, 8, 5, 2}, {1, 8, 1, 2}), "other width must equal width, for node 'sum'");
}

TEST_F(DynamicGraphTest, RejectsDynamicSizeWhereKernelNeedsConstant) {
  const ValueId x = add_image({1, 1, 6, 4});
  const ValueId planar = graph_.add_node("planar", make_transpose(get_sizes(x), {0, 3, 1, 2}), {x});
  EXPECT_THROW(graph_.add_node("n", Softmax{}, {planar}), DynamicSizeError);
  EXPECT_THROW(graph_.add_node("n", kAdd, {planar, add_constant({6})}), DynamicSizeError);
  EXPECT_THROW(graph_.add_node("n", kAdd, {x, add_constant({6, 4})}), DynamicSizeError);
  EXPECT_THROW(graph_.add_node("n", Reshape{{1, 1, 6, 4}}, {x}), DynamicSizeError);
  EXPECT_THROW(graph_.add_node("n", Resample{{{0}}, {{0}}}, {x}), DynamicSizeError);
  EXPECT_THAT(graph_.constraints, testing::IsEmpty());
}

// At the nominal shape, the pool's result has the shape of its input.
TEST_F(DynamicGraphTest, BroadcastsOnlyConstantOnes) {
  const ValueId x = add_conv("conv", add_image({1, 1, 1, 4}), {});
  const Model model = finish_model(graph_.add_node("scaled", kMul, {add_global_pool(x), x}));
  EXPECT_EQ(model.layers.back().name, "scaled");
  const Model resized = resize_to(model, {2, 3, 5, 4});
  EXPECT_EQ(resized.graph.outputs[0].shape, (Shape{2, 3, 5, 4}));
  EXPECT_EQ(get_window(resized.layers.at(2).nodes[0].op), (Window{{3}, {5}}));
}

TEST_F(DynamicGraphTest, ResizedGraphEqualsStaticGraph) {
  const auto add_layers = [&](ValueId x) {
    const SymbolicShape in = get_sizes(x);
    x = add_conv("conv", add_resize(x, in[1] + 2, 3 * in[2], HONE_LINEAR), make_square_window(3, 2, 1), 8);
    const SymbolicShape s = get_sizes(x);
    const SymbolicShape shuffled{s[0], 2 * s[1], 2 * s[2], 2};
    x = graph_.add_node("shuffle", make_strided_copy({s[0] * s[1], s[2], 2, 2, 2}, std::array{0, 3, 1, 4, 2}, shuffled),
                        {add_conv("phases", x, make_square_window(3, 1, 1), 8)});
    return finish_model(graph_.add_node("centered", Elementwise{ElementwiseOp::sub}, {x, add_global_pool(x)}));
  };
  const Model model = add_layers(add_image({1, 4, 1, 3}));
  EXPECT_TRUE(is_any_of<ConvTranspose>(model.layers.at(3).nodes[0].op));
  for (const Shape& shape : {Shape{1, 1, 1, 3}, Shape{3, 7, 10, 3}}) {
    graph_ = {};
    const Model expected = add_layers(graph_.add_input("x", DType::f32, shape));
    const Model resized = resize_to(model, shape);
    const std::array inputs{make_noise_tensor("x", DType::f32, shape)};
    EXPECT_EQ(to_doubles(evaluate_graph(resized.graph, inputs)[0]),
              to_doubles(evaluate_graph(expected.graph, inputs)[0]));
    EXPECT_NE(hash_model(resized), hash_model(expected));
  }
}

TEST_F(DynamicGraphTest, ConvolutionNeverGetsDynamicPixelStride) {
  const ValueId x = add_image({1, 4, 4, 4});
  const SymbolicShape in = get_sizes(x);
  const ValueId rows = graph_.add_node("rows", Reshape{{in[0], in[1], 1, in[2] * 4}}, {x});
  const ValueId means = add_conv("conv", graph_.add_node("means", Reduce{ReduceOp::mean, 2}, {x}), {});
  const Model model = finish_model(graph_.add_node("both", Concat{}, {rows, means}));
  for (const Layer& layer : model.layers) {
    const Value& output = model.graph.values[layer.output];
    const bool is_constant_stride = output.get_symbolic_pixel_stride().is_constant();
    EXPECT_TRUE(is_constant_stride || (output.is_unaligned && is_any_of<Elementwise, StridedCopy>(layer.nodes[0].op)))
        << layer.name;
  }
  const Model resized = resize_to(model, {1, 2, 7, 4});
  EXPECT_THAT(std::vector(std::from_range,
                          resized.views.aliases | std::views::values |
                              std::views::transform([](const BufferView& view) { return view.offset.nominal(); })),
              Contains(28));
}

TEST(DynamicBuiltinModels, HaveStaticModelsLayersAtAnyShape) {
  for (const auto& [name, shape] : {std::pair("edsr", Shape{2, 1, 7, 3}), {"resnet50", Shape{9, 3, 97, 130}}}) {
    const Model resized = resize_to(make_model(models::load_builtin_model({.name = name, .is_dynamic = true})), shape);
    const Model expected = make_model(models::load_builtin_model({.name = name, .shape = shape}));
    EXPECT_THAT(resized.graph.constraints, testing::IsEmpty());
    ASSERT_EQ(resized.layers.size(), expected.layers.size());
    for (const auto& [a, b] : std::views::zip(resized.layers, expected.layers))
      EXPECT_EQ(resized.graph.values[a.output].shape, expected.graph.values[b.output].shape) << a.name;
  }
}

}  // namespace
}  // namespace hone
