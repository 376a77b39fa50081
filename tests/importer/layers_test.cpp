// Tests which layers an imported model is fused into. conformance_test.cpp checks their results.
#include <fmt/format.h>

#include <limits>
#include <ranges>

#include "graph/model.h"
#include "schedules/workload.h"
#include "tests/graph/helpers.h"
#include "tests/importer/helpers.h"

namespace hone::importer {
namespace {

using namespace test;
using testing::ElementsAre;
using testing::IsEmpty;

// Describes each layer as its operators joined by '+', such as "conv+relu". A "q" prefix marks an 8-bit output.
std::vector<std::string> describe_layers(Graph graph) {
  constexpr std::array kKinds{"conv", "deconv", "dense", "norm", "max", "mean", "", "copy", "resample", "softmax"};
  const Model model = make_model(std::move(graph));
  std::vector<std::string> layers;
  for (const Layer& layer : model.layers) {
    std::vector<std::string> ops;
    for (const Node& node : layer.nodes) {
      const auto* op = std::get_if<Elementwise>(&node.op);
      ops.push_back(fmt::format("{}{}", model.graph.values[node.output].type == DType::f32 ? "" : "q",
                                op != nullptr ? get_traits(op->kind).name : kKinds.at(node.op.index())));
    }
    layers.push_back(fmt::to_string(fmt::join(ops, "+")));
  }
  return layers;
}

std::vector<std::string> describe_layers(const std::string& text) { return describe_layers(import_text(text)); }

std::vector<Workload> get_workloads(Graph graph) {
  const Model model = make_model(std::move(graph));
  const auto get_workload = [&](const Layer& layer) { return make_workload(model.graph, layer); };
  return {std::from_range, model.layers | std::views::transform(get_workload)};
}

ValueId add_zeros(Graph& graph, DType type, const Shape& shape, Quantization quantization = {}) {
  return graph.add_constant("constant", Tensor(type, shape), quantization);
}

TEST(ImportedLayers, MatchManuallyBuiltResNet) {
  Graph graph;
  const auto add_conv = [&](ValueId x, std::int64_t filters, int size, int stride) {
    const ValueId weights = add_zeros(graph, DType::f32, {filters, size, size, graph.values[x].shape[3]});
    const ValueId ones = add_zeros(graph, DType::f32, {filters});
    x = graph.add_node("conv", Conv{make_square_window(size, stride, size / 2)}, {x, weights});
    return graph.add_node("norm", BatchNorm{}, {x, ones, ones, ones, ones});
  };
  ValueId x = graph.add_input("x", DType::f32, {1, 3, 16, 16});
  x = graph.add_node("channels_last", make_transpose({1, 3, 16, 16}, {0, 2, 3, 1}), {x});
  x = graph.add_node("relu", kRelu, {add_conv(x, 8, 7, 2)});
  x = graph.add_node("pool", MaxPool{make_square_window(3, 2, 1)}, {x});
  x = graph.add_node("relu", kRelu, {graph.add_node("add", kAdd, {add_conv(x, 8, 3, 1), x})});
  x = graph.add_node("mean", AveragePool{make_square_window(4)}, {x});
  x = graph.add_node("fc", Dense{}, {x, add_zeros(graph, DType::f32, {5, 1, 1, 8}), add_zeros(graph, DType::f32, {5})});
  graph.add_output("y", x, {1, 5});

  EXPECT_EQ(get_workloads(graph), get_workloads(import_text(R"(
    (float[N,3,16,16] x, float[8,3,7,7] W, float[8,8,3,3] V, float[8] S, float[5,8] F, float[5] B) => (float[] y) {
      a = Conv<pads = [3,3,3,3], strides = [2,2]>(x, W)
      b = BatchNormalization(a, S, S, S, S)
      c = Relu(b)
      d = MaxPool<kernel_shape = [3,3], pads = [1,1,1,1], strides = [2,2]>(c)
      e = Conv<pads = [1,1,1,1]>(d, V)
      f = BatchNormalization(e, S, S, S, S)
      g = Add(f, d)
      h = Relu(g)
      i = GlobalAveragePool(h)
      j = Flatten(i)
      y = Gemm<transB = 1>(j, F, B)
    })")));
}

TEST(ImportedLayers, MatchManuallyBuiltEdsr) {
  const Quantization q{0.5F, 100};
  Graph graph;
  const ValueId x = graph.add_input("x", DType::u8, {1, 6, 5, 3}, q);
  const auto add_weights = [&](const Shape& shape) { return add_zeros(graph, DType::u8, shape, q); };
  const ValueId bias = add_zeros(graph, DType::i32, {3}, {0.25F});
  ValueId y = graph.add_node("conv", Conv{make_square_window(3, 1, 1)}, {x, add_weights({3, 3, 3, 3}), bias}, q);
  y = graph.add_node("add", kAdd, {x, graph.add_node("mul", kMul, {y, add_weights({1, 1, 1, 1})}, q)}, q);
  y = graph.add_node("up", ConvTranspose{make_square_window(2, 2)}, {y, add_weights({3, 2, 2, 3})}, q);
  graph.add_output("y", y);

  const Graph imported = import_text(R"(
    (uint8[1,6,5,3] x, uint8[3,3,3,3] W, int32[3] B, uint8[1,1,1,1] K, uint8[3,3,2,2] U) => (uint8[] y)
    <float s = {0.5}, float ss = {0.25}, uint8 z = {100}> {
      t = Transpose<perm = [0,3,1,2]>(x)
      r = DequantizeLinear(t, s, z)
      w = DequantizeLinear(W, s, z)
      b = DequantizeLinear(B, ss)
      k = DequantizeLinear(K, s, z)
      u = DequantizeLinear(U, s, z)
      c = Conv<pads = [1,1,1,1]>(r, w, b)     cq = QuantizeLinear(c, s, z)  cr = DequantizeLinear(cq, s, z)
      m = Mul(cr, k)                          mq = QuantizeLinear(m, s, z)  mr = DequantizeLinear(mq, s, z)
      a = Add(r, mr)                          aq = QuantizeLinear(a, s, z)  ar = DequantizeLinear(aq, s, z)
      d = ConvTranspose<strides = [2,2]>(ar, u)  dq = QuantizeLinear(d, s, z)
      y = Transpose<perm = [0,2,3,1]>(dq)
    })");
  EXPECT_EQ(get_workloads(graph), get_workloads(imported));
  EXPECT_EQ(imported.values[imported.inputs[0].value].quantization, q);
  EXPECT_EQ(imported.values[imported.outputs[0].value].quantization, q);
  EXPECT_THAT(imported.float_fallbacks, IsEmpty());
}

TEST(ImportedLayers, CancelTensorFlowTransposes) {
  EXPECT_THAT(describe_layers(R"(
    (float[1,8,8,3] x, float[4,3,3,3] W, float[4] B, float[4,1,3,3] D) => (float[] y)
    <int64[8] pads = {0,0,0,0,0,1,1,0}> {
      a = Pad(x, pads)
      b = Transpose<perm = [0,3,1,2]>(a)  c = Conv<strides = [2,2]>(b, W)  d = Transpose<perm = [0,2,3,1]>(c)
      e = Add(d, B)
      f = Relu(e)
      g = Transpose<perm = [0,3,1,2]>(f)  h = Conv<group = 4>(g, D)  y = Transpose<perm = [0,2,3,1]>(h)
    })"),
              ElementsAre("copy", "conv+relu", "conv"));
}

TEST(ImportedLayers, FoldDecomposedBatchNormAndPixelShuffle) {
  EXPECT_THAT(describe_layers(R"(
    (float[1,3,4,5] x, float[8,3,1,1] W, float[1,8,1,1] S, float[3,2,1,1] V) => (float[] y)
    <float eps = {0.001}, float half = {0.5}, int64[6] blocks = {1,2,2,2,4,5}, int64[4] image = {1,2,8,10}> {
      a = Conv(x, W)
      b = Sub(a, S)  v = Add(S, eps)  s = Pow(v, half)  c = Div(b, s)  d = Mul(c, S)  e = Add(d, S)
      f = Reshape(e, blocks)  g = Transpose<perm = [0,1,4,2,5,3]>(f)  h = Reshape(g, image)
      y = Conv(h, V)
    })"),
              ElementsAre("copy", "deconv", "conv", "copy"));
}

TEST(ImportedLayers, CopyForChannelShuffleButNotSplitOrConcat) {
  EXPECT_THAT(describe_layers(R"(
    (float[1,3,4,5] x, float[8,3,1,1] W, float[4,4,1,1] V, float[160,2] F) => (float[] y)
    <int64[5] groups = {1,2,4,4,5}, int64[4] image = {1,8,4,5}> {
      a = Conv(x, W)
      b = Reshape(a, groups)  c = Transpose<perm = [0,2,1,3,4]>(b)  d = Reshape(c, image)
      e, f = Split<axis = 1>(d)
      g = Conv(e, V)  h = Conv(f, V)
      i = Concat<axis = 1>(g, h)
      j = Flatten(i)
      y = MatMul(j, F)
    })"),
              ElementsAre("copy", "conv", "copy", "conv", "conv", "dense"));
}

TEST(ImportedLayers, NeedNoCopyForSqueezeExcitation) {
  EXPECT_THAT(describe_layers(R"(
    (float[2,3,4,5] x, float[3,1,1] M, float[8,3,1,1] W, float[8,8] F) => (float[] y) <int64[2] axes = {2,3}> {
      n = Sub(x, M)
      a = Conv(n, W)  b = Sigmoid(a)  c = Mul(a, b)
      d = ReduceMean<axes = [2,3], keepdims = 0>(c)  e = MatMul(d, F)  f = Sigmoid(e)  g = Unsqueeze(f, axes)
      h = Mul(g, c)
      y = GlobalMaxPool(h)
    })"),
              ElementsAre("copy", "sub", "conv+silu", "mean", "dense+sigmoid", "mul", "max"));
}

TEST(ImportedLayers, FoldOnlyEquivalentPadding) {
  const auto import_layers = [](std::string_view before, std::string_view pad, std::string_view after) {
    return describe_layers(fmt::format(R"((float[1,2,4,4] x, float[1,2,3,3] W) => (float[] y)
        <int64[8] p = {{0,0,1,1,0,0,1,1}}, float one = {{1.0}}> {{ a = {}(x)  b = {}  y = {} }})",
                                       before, pad, after));
  };
  const std::string_view max_pool = "MaxPool<kernel_shape = [3,3]>(b)";
  const std::string_view conv = "Conv(b, W)";
  const std::string_view average_pool = "AveragePool<kernel_shape = [3,3]>(b)";
  EXPECT_THAT(import_layers("Identity", "Pad(a, p)", conv), ElementsAre("copy", "conv"));
  EXPECT_THAT(import_layers("Identity", "Pad(a, p, one)", conv), ElementsAre("copy", "resample", "conv"));
  EXPECT_THAT(import_layers("Identity", R"(Pad<mode = "edge">(a, p))", conv), ElementsAre("copy", "resample", "conv"));
  EXPECT_THAT(import_layers("Identity", "Pad(a, p)", average_pool), ElementsAre("copy", "mean", "copy"));
  EXPECT_THAT(import_layers("Identity", "Pad(a, p)", max_pool), ElementsAre("copy", "resample", "max", "copy"));
  EXPECT_THAT(import_layers("Relu", "Pad(a, p)", max_pool), ElementsAre("copy", "relu", "max", "copy"));
}

// Imports a model whose `body` computes t from dequantized input r and weights w. The zero point is the int8 minimum.
Graph import_quantized_model(std::string_view body) {
  return import_text(fmt::format(R"((int8[1,4,2,2] x, int8[4,4,1,1] W, float[4] S, float[4,4,1,1] F) => (int8[] y)
      <float s = {{0.02}}, int8 z = {{-128}}, float low = {{0.0}}, float high = {{6.0}}> {{
        r = DequantizeLinear(x, s, z)  w = DequantizeLinear<axis = 0>(W, S)  {}  y = QuantizeLinear(t, s, z)
      }})",
                                 body));
}

TEST(ImportedLayers, UseIntegerArithmeticWhenQuantized) {
  const Graph graph = import_quantized_model("a = Conv(r, w, S)  b = Clip(a, low, high)  c = Add(b, low)  t = Relu(c)");
  EXPECT_THAT(graph.float_fallbacks, ElementsAre("a"));  // Quantizing before the Add would change the result.

  const Graph clipped = import_quantized_model("a = Conv(r, w, S)  b = Clip(a, low, high)  t = GlobalMaxPool(b)");
  EXPECT_THAT(describe_layers(clipped), ElementsAre("qcopy", "qidentity", "qconv", "qmax+qidentity"));
  EXPECT_THAT(clipped.float_fallbacks, IsEmpty());
  for (const GraphIo& io : {clipped.inputs[0], clipped.outputs[0]}) {
    EXPECT_EQ(clipped.values[io.value].type, DType::i8);
    EXPECT_EQ(clipped.values[io.value].quantization, (Quantization{0.02F, -128}));
  }
}

TEST(ImportedLayers, UseLookupTableForUnaryChain) {
  const Graph graph = import_quantized_model("a = Sigmoid(r)  t = Mul(r, a)");
  EXPECT_THAT(describe_layers(graph), ElementsAre("qcopy", "qidentity+qlookup+qidentity"));
  EXPECT_THAT(graph.float_fallbacks, IsEmpty());
}

TEST(ImportedLayers, ResampleLastIndexBeyondFloatPrecision) {
  for (const int size : {(1 << 24) + 4, std::numeric_limits<int>::max()}) {
    const Graph graph = import_text(fmt::format(R"((float[{}] x) => (float[] y) <int64[1] two = {{2}}> {{
        y = Resize<coordinate_transformation_mode = "align_corners">(x, , , two) }})",
                                                size));
    EXPECT_EQ(std::get<Resample>(graph.nodes.back().op).columns.back().first, size - 1);
  }
}

TEST(ImportedLayers, ReportFloatFallbacks) {
  EXPECT_THAT(import_quantized_model("t = Conv(r, F)").float_fallbacks, ElementsAre("t"));
  EXPECT_THAT(import_quantized_model("t = Softmax(r)").float_fallbacks, ElementsAre("t"));
  EXPECT_THAT(import_text("(float[1,4] x) => (float[] y) { y = Softmax(x) }").float_fallbacks, IsEmpty());
}

}  // namespace
}  // namespace hone::importer
