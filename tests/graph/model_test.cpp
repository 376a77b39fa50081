#include "graph/model.h"

#include <map>
#include <random>
#include <ranges>
#include <set>

#include "graph/reference/evaluator.h"
#include "tests/graph/helpers.h"

namespace hone::test {
namespace {

using testing::ElementsAre;

const Shape kImageShape{2, 3, 4, 5};

// Gives every activation the same shape, so that any two nodes can be connected.
struct GraphBuilder {
  ValueId add_constant(const std::string& name, const Shape& shape, models::NormalDistribution values = {0, 0.3}) {
    return graph.add_constant(name, models::synthesize_weights({name, DType::f32, shape, values}));
  }
  ValueId add_conv(const std::string& name, ValueId input, const Operator& op = Conv{make_square_window(3, 1, 1)}) {
    return graph.add_node(name, op, {input, weights, add_constant(name + ".bias", {5})});
  }
  ValueId add_batch_norm(const std::string& name, ValueId input) {
    return graph.add_node(name, BatchNorm{0.01F},
                          {input, add_constant(name + ".scale", {5}, {1, 0.3}), add_constant(name + ".offset", {5}),
                           add_constant(name + ".mean", {5}), add_constant(name + ".variance", {5}, {1, 0.2})});
  }
  ValueId add_relu(const std::string& name, ValueId input) { return graph.add_node(name, kRelu, {input}); }
  ValueId add_sum(const std::string& name, ValueId a, ValueId b) { return graph.add_node(name, kAdd, {a, b}); }

  Graph graph;
  ValueId x = graph.add_input("x", DType::f32, kImageShape);
  ValueId weights = add_constant("shared_weights", {5, 3, 3, 5});
};

// Formats each layer as "node node(input input)".
std::vector<std::string> describe_layers(const Model& model) {
  std::vector<std::string> lines;
  for (const Layer& layer : model.layers) {
    std::string& line = lines.emplace_back();
    for (const Node& node : layer.nodes) line += model.graph.values[node.output].name + " ";
    line.back() = '(';
    for (const ValueId input : layer.inputs) line += model.graph.values[input].name + " ";
    line.back() = ')';
  }
  return lines;
}

// Evaluates the layers in order, and compares each with its isolate_layer copy.
std::vector<Tensor> run_layers(const Model& model, const Tensor& input) {
  std::map<ValueId, Tensor> tensors{{model.graph.inputs[0].value, input}};
  const auto get_tensors = std::views::transform([&](ValueId value) { return tensors.at(value); });
  const std::vector<std::int64_t> pixels(std::from_range,
                                         std::views::iota(0, count_elements(kImageShape) / kImageShape[3]));
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    const Layer& layer = model.layers[i];
    const auto operands = std::ranges::to<std::vector>(layer.inputs | get_tensors);
    const Tensor output = evaluate_pixels(model.graph, layer, operands, pixels).reshape(kImageShape);
    EXPECT_EQ(to_doubles(evaluate_graph(isolate_layer(model, i).graph, operands)[0]), to_doubles(output)) << layer.name;
    tensors[layer.output] = output;
  }
  return {std::from_range, model.graph.outputs | std::views::transform(&GraphIo::value) | get_tensors};
}

void expect_boundary_copies(const Model& model) {
  std::set<ValueId> outputs;
  for (const GraphIo& io : model.graph.outputs) EXPECT_TRUE(outputs.insert(io.value).second);
  EXPECT_FALSE(outputs.contains(model.graph.inputs[0].value));
  for (const Layer& layer : model.layers) {
    const bool is_copy_layer = layer.nodes.size() == 1 && is_any_of<StridedCopy>(layer.nodes[0].op);
    for (const ValueId input : layer.inputs) {
      EXPECT_FALSE(outputs.contains(input)) << layer.name;
      EXPECT_TRUE(input != model.graph.inputs[0].value || is_copy_layer) << layer.name;
    }
  }
}

// Calls make_model, and checks that the model's outputs match those of `graph`.
Model make_verified_model(Graph graph, const std::vector<ValueId>& outputs) {
  for (const ValueId output : outputs) graph.add_output("y", output);
  Model model = make_model(graph);
  expect_boundary_copies(model);
  const std::vector inputs{make_noise_tensor("x", DType::f32, kImageShape)};
  const std::vector<Tensor> expected = evaluate_graph(graph, inputs);
  const std::vector<Tensor> actual = run_layers(model, inputs[0]);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::vector<double> values = to_doubles(expected[i]);
    const double max_magnitude = std::max(std::ranges::max(values), -std::ranges::min(values));
    EXPECT_THAT(to_doubles(actual[i]), testing::Pointwise(testing::DoubleNear(1e-5 * max_magnitude), values));
  }
  return model;
}

class ModelTest : public testing::Test, protected GraphBuilder {
 protected:
  std::vector<std::string> list_layers(const std::vector<ValueId>& outputs) {
    return describe_layers(make_verified_model(graph, outputs));
  }
};

TEST_F(ModelTest, FoldsBatchNormsIntoSharedWeights) {
  const ValueId first = add_batch_norm("n2", add_batch_norm("n1", add_conv("a", x)));
  const ValueId second = add_batch_norm("n3", add_conv("b", first, ConvTranspose{make_square_window(3, 1, 1)}));
  EXPECT_THAT(list_layers({add_conv("c", second)}), ElementsAre("x.copy(x)", "a(x.copy)", "b(a)", "c(b)"));
}

TEST_F(ModelTest, FoldsDecomposedBatchNorm) {
  ValueId y = add_conv("a", x);
  for (const ElementwiseOp kind : {ElementwiseOp::sub, ElementwiseOp::div, ElementwiseOp::mul, ElementwiseOp::add}) {
    y = graph.add_node("step", Elementwise{kind}, {y, add_constant(std::string(get_traits(kind).name), {5}, {2, 0.3})});
  }
  y = graph.add_node("from", Elementwise{ElementwiseOp::sub}, {add_constant("one", {}), y});
  EXPECT_THAT(list_layers({y}), ElementsAre("x.copy(x)", "a(x.copy)"));
  y = graph.add_node("by_pixel", kMul, {y, add_constant("mask", {4, 1})});
  EXPECT_THAT(list_layers({y}), ElementsAre("x.copy(x)", "a by_pixel(x.copy)"));
}

TEST_F(ModelTest, MergesGatedActivation) {
  for (const Elementwise gate : {Elementwise{ElementwiseOp::sigmoid}, {ElementwiseOp::hard_sigmoid, 0.2F, 0.5F}}) {
    const ValueId a = add_conv("a", x);
    const ValueId y = graph.add_node("gated", kMul, {graph.add_node("gate", gate, {a}), a});
    EXPECT_THAT(list_layers({y}), ElementsAre("x.copy(x)", "a gated(x.copy)"));
  }
}

TEST_F(ModelTest, PreservesOperandOrderWhenFusingIntoSecondOperand) {
  const ValueId a = add_conv("a", x);
  const ValueId y = graph.add_node("less", Elementwise{ElementwiseOp::sub}, {a, add_conv("b", x)});
  EXPECT_THAT(list_layers({y}), ElementsAre("x.copy(x)", "a(x.copy)", "b less(x.copy a)"));
}

TEST_F(ModelTest, QuantizesInexactResultInSeparateLayer) {
  const ValueId y = graph.add_node("q", kIdentity, {add_conv("a", x)}, {0.1F, 3}, DType::u8);
  graph.add_output("y", y);
  EXPECT_THAT(describe_layers(make_model(graph)), ElementsAre("x.copy(x)", "a(x.copy)", "q(a)"));
}

TEST(DepthToSpace, FoldsIntoPrecedingConvolution) {
  const std::vector inputs{make_noise_tensor("x", DType::f32, kImageShape)};
  const Shape output_shape{2, 9, 12, 2};
  for (const StridedCopy& shuffle : {make_strided_copy({6, 4, 3, 3, 2}, std::array{0, 2, 1, 3, 4}, output_shape),
                                     make_strided_copy({6, 4, 2, 3, 3}, std::array{0, 3, 1, 4, 2}, output_shape)}) {
    GraphBuilder builder;
    const std::vector operands{builder.x, builder.add_constant("w", {18, 3, 2, 5}), builder.add_constant("b", {18})};
    const ValueId y = builder.graph.add_node("a", Conv{{{3, 1, 2, 0}, {2, 1, 0, 1}}}, operands);
    builder.graph.add_output("y", builder.graph.add_node("shuffle", shuffle, {y}));
    const Model model = make_model(builder.graph);
    EXPECT_THAT(describe_layers(model), ElementsAre("x.copy(x)", "a(x.copy)"));
    EXPECT_THAT(to_doubles(evaluate_graph(model.graph, inputs)[0]),
                testing::Pointwise(testing::DoubleNear(1e-6), to_doubles(evaluate_graph(builder.graph, inputs)[0])));
  }
}

class ConcatTest : public testing::Test, protected GraphBuilder {
 protected:
  ValueId add_concat(const std::vector<ValueId>& parts) { return graph.add_node("concat", Concat{}, parts); }
  std::vector<std::string> list_layers(ValueId output) {
    graph.add_output("y", add_relu("last", output));
    return describe_layers(make_model(graph));
  }
};

TEST_F(ConcatTest, NestedAndSlicedConcatsNeedNoCopy) {
  const ValueId a = add_conv("a", x);
  const ValueId b = add_conv("b", x);
  const ValueId c = add_relu("c", add_concat({a, b}));
  const ValueId d = add_conv("d", graph.add_node("part", Slice{3, 5}, {c}));
  EXPECT_THAT(list_layers(add_concat({a, b, add_concat({c, d})})),
              ElementsAre("x.copy(x)", "a(x.copy)", "b(x.copy)", "c(concat)", "d(part)", "last(concat#3)"));
}

TEST_F(ConcatTest, CopiesRepeatedOperand) {
  const ValueId a = add_conv("a", x);
  EXPECT_THAT(list_layers(add_concat({a, a})), ElementsAre("x.copy(x)", "a(x.copy)", "a.copy(a)", "last(concat)"));
}

TEST_F(ModelTest, KeepsOnlyFoldedConstants) {
  const ValueId unbiased = graph.add_node("a", Conv{make_square_window(3, 1, 1)}, {x, weights});
  EXPECT_EQ(make_verified_model(graph, {}).graph.weight_bytes, 0);
  const ValueId y = add_batch_norm("n", unbiased);
  EXPECT_EQ(make_verified_model(graph, {y}).graph.weight_bytes, (5 * 3 * 3 * 5 + 5) * sizeof(float));
}

TEST_F(ModelTest, SkipsFoldingWhenProducerHasAnotherConsumer) {
  const ValueId a = add_conv("a", x);
  const ValueId n = add_batch_norm("n", a);
  EXPECT_THAT(list_layers({add_sum("sum", a, n)}), ElementsAre("x.copy(x)", "a(x.copy)", "n sum(a a)"));
  EXPECT_THAT(list_layers({n, a}), ElementsAre("x.copy(x)", "a(x.copy)", "n(a)", "y.copy(a)"));
  EXPECT_THAT(list_layers({n}), ElementsAre("x.copy(x)", "a(x.copy)"));
}

TEST_F(ModelTest, FusesAddIntoDeeperBranch) {
  const ValueId main_branch = add_conv("b", add_relu("r", add_conv("a", x)));
  const ValueId shortcut = add_conv("shortcut", x);
  EXPECT_THAT(list_layers({add_relu("out", add_sum("sum", shortcut, main_branch))}),
              ElementsAre("x.copy(x)", "a r(x.copy)", "shortcut(x.copy)", "b sum out(r shortcut)"));
}

TEST_F(ModelTest, FusesAddIntoLaterBranchAtEqualDepth) {
  const ValueId a = add_conv("a", x);
  const ValueId b = add_conv("b", x);
  EXPECT_THAT(list_layers({add_sum("sum", a, b)}), ElementsAre("x.copy(x)", "a(x.copy)", "b sum(x.copy a)"));
}

TEST_F(ModelTest, DoesNotFuseAddOfValueToItself) {
  const ValueId a = add_conv("a", x);
  EXPECT_THAT(list_layers({add_relu("r", add_sum("sum", a, a))}), ElementsAre("x.copy(x)", "a(x.copy)", "sum r(a a)"));
}

TEST_F(ModelTest, IsolatedLayerHasOneInputPerOperand) {
  const ValueId sum = add_sum("sum", x, add_conv("a", x));
  const Model model = make_verified_model(graph, {sum});
  EXPECT_THAT(describe_layers(model), ElementsAre("x.copy(x)", "a sum(x.copy x.copy)"));
  EXPECT_THAT(describe_layers(isolate_layer(model, 1)), ElementsAre("a sum(input0 input1)"));
}

TEST_F(ModelTest, DoesNotFuseIntoStridedCopy) {
  const ValueId t = graph.add_node("t", make_identity_copy(kImageShape), {x});
  EXPECT_THAT(list_layers({add_relu("r", t)}), ElementsAre("t(x)", "r(t)"));
}

TEST_F(ModelTest, CopiesInputThatIsAlsoOutput) { EXPECT_THAT(list_layers({x}), ElementsAre("y.copy(x)")); }

TEST(RandomGraphs, PassesPreserveOutputs) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    GraphBuilder builder;
    std::vector values{builder.x};
    const auto draw_recent_value = [&] {
      return values[values.size() - 1 - random() % std::min<std::size_t>(values.size(), 3)];
    };
    const auto add_random_node = [&](const std::string& name, ValueId a, ValueId b) {
      const auto kind = random() % 7;
      if (kind == 0) return builder.add_conv(name, a);
      if (kind == 1) return builder.add_batch_norm(name, a);
      if (kind == 2) return builder.add_relu(name, a);
      if (kind == 3) return builder.graph.add_node(name, kMul, {builder.add_constant(name, {5}), a});
      if (kind == 4) return builder.graph.add_node(name, MaxPool{make_square_window(3, 1, 1)}, {a});
      return builder.add_sum(name, a, b);
    };
    for (int i = 0; i < 14; ++i) {
      const ValueId a = draw_recent_value();
      values.push_back(add_random_node(std::to_string(i), a, draw_recent_value()));
    }
    make_verified_model(builder.graph, {draw_recent_value(), draw_recent_value()});
  }
}

TEST(ModelHash, DependsOnContentsButNotNames) {
  const auto hash_conv_model = [](const std::string& name, std::uint8_t weight, Quantization result, int stride) {
    Graph graph;
    const ValueId x = graph.add_input(name, DType::u8, {1, 1, 1, 1});
    const ValueId w = graph.add_constant(name, make_tensor<std::uint8_t>({1, 1, 1, 1}, {weight}));
    graph.add_output(name, graph.add_node(name, Conv{make_square_window(1, stride)}, {x, w}, result));
    return hash_model(make_model(graph));
  };
  const std::string baseline = hash_conv_model("a", 1, {1, 0}, 1);
  EXPECT_EQ(hash_conv_model("b", 1, {1, 0}, 1), baseline);
  EXPECT_NE(hash_conv_model("a", 2, {1, 0}, 1), baseline);
  EXPECT_NE(hash_conv_model("a", 1, {1.0000001F, 0}, 1), baseline);
  EXPECT_NE(hash_conv_model("a", 1, {1, 1}, 1), baseline);
  EXPECT_NE(hash_conv_model("a", 1, {1, 0}, 2), baseline);
}

}  // namespace
}  // namespace hone::test
