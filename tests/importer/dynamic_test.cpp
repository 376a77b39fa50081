// Files with dynamic dimensions. The expected result at each shape is that of a static import at that shape.
#include <fmt/format.h>

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "tests/importer/dynamic_helpers.h"

namespace hone::importer {
namespace {

using namespace test;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::string_view kConstants = R"(
    int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2}, int64 i3 = {3}, int64[1] l0 = {0}, int64[1] l1 = {1},
    int64[1] l2 = {2}, int64[1] l3 = {3}, int64[1] l4 = {4}, int64[1] m1 = {-1}, int64[2] hw = {2, 3},
    float half = {0.5})";

// A model of the input x, which is n x 4 x h x w. Its sizes are the tensors s (all), n, h and w (lists of one).
struct DynamicModel {
  std::string nodes;
  std::string constants{};
  std::string weights{};
  int opset = 19;

  [[nodiscard]] Graph import_graph(const Shape& shape, bool is_dynamic) const {
    const std::string text = fmt::format(
        "(float[N,4,H,W] x{}{}) => (float[] y) <{}{}{}> {{ s = Shape(x) n = Gather(s, l0) h = Gather(s, l2) "
        "w = Gather(s, l3) {} }}",
        weights.empty() ? "" : ", ", weights, kConstants, constants.empty() ? "" : ", ", constants, nodes);
    return import_with_request(text, {.path = {}, .shapes = {{"x", shape}}, .is_dynamic = is_dynamic}, opset);
  }
};

// Checks that the model, imported at each of `shapes`, has no fixed axis and is right at all of them.
void expect_dynamic(const DynamicModel& model,
                    const std::vector<Shape>& shapes = {{1, 4, 8, 8}, {3, 4, 5, 11}, {2, 4, 7, 4}}) {
  SCOPED_TRACE(model.nodes);
  for (const Shape& nominal : shapes) {
    const Graph graph = model.import_graph(nominal, true);
    ASSERT_THAT(list_fixed_axes(graph), IsEmpty());
    for (const Shape& shape : shapes) {
      SCOPED_TRACE(fmt::format("imported at {}, run at {}", to_string(nominal), to_string(shape)));
      const Graph expected = model.import_graph(shape, false);
      const Graph actual = resize_input(graph, shape);
      ASSERT_EQ(actual.outputs[0].shape, expected.outputs[0].shape);
      const std::vector<double> input = make_noise_values(shape);
      expect_near(evaluate_outputs(actual, {input})[0], evaluate_outputs(expected, {input})[0]);
    }
  }
}

const std::vector<Shape> kEvenShapes{{1, 4, 8, 8}, {3, 4, 2, 12}, {2, 4, 6, 4}};
const std::vector<Shape> kSmallShapes{{1, 4, 1, 1}, {2, 4, 1, 6}, {3, 4, 5, 2}};

TEST(DynamicImport, Convolutions) {
  const std::string weights = "float[4,4,3,3] K, float[4,1,3,3] G";
  expect_dynamic({"a = Conv<pads = [1,1,1,1]>(x, K) y = Add(a, x)", "", weights}, kSmallShapes);
  expect_dynamic({"a = Conv<strides = [2,3]>(x, K) y = DepthToSpace<blocksize = 2>(a)", "", weights});
  expect_dynamic({R"(y = Conv<auto_pad = "SAME_LOWER", dilations = [2,1]>(x, K))", "", weights});
  expect_dynamic({"y = ConvTranspose<strides = [2,2], pads = [1,1,1,1], output_padding = [1,1]>(x, K)", "", weights});
  expect_dynamic({"y = ConvTranspose<strides = [2,3], group = 4, pads = [1,0,0,1]>(x, G)", "", weights}, kSmallShapes);
  expect_dynamic({"y = ConvTranspose<strides = [2,1], dilations = [1,2], output_padding = [1,0]>(x, K)", "", weights});
}

TEST(DynamicImport, SamePaddingConstrainsOnlyThePaddingAtTheStart) {
  const DynamicModel model{R"(y = Conv<auto_pad = "SAME_UPPER", strides = [2,2]>(x, K))", "", "float[4,4,3,3] K"};
  expect_dynamic(model, kEvenShapes);
  expect_dynamic(model, {{1, 4, 7, 4}, {2, 4, 1, 2}});
  EXPECT_REJECTED(resize_input(model.import_graph({1, 4, 8, 8}, true), {1, 4, 7, 8}), "node 'y'");
  expect_dynamic({R"(y = AveragePool<auto_pad = "SAME_UPPER", kernel_shape = [2,2], strides = [2,3]>(x))"});
}

TEST(DynamicImport, Pools) {
  expect_dynamic({"a = GlobalAveragePool(x) y = Mul(x, a)"}, kSmallShapes);
  expect_dynamic({"y = GlobalMaxPool(x)"});
  expect_dynamic({"y = MaxPool<kernel_shape = [3,2], strides = [2,3], ceil_mode = 1>(x)"});
  expect_dynamic(
      {"y = AveragePool<kernel_shape = [3,2], strides = [2,2], pads = [1,1,1,1], ceil_mode = 1, count_include_pad = "
       "1>(x)"});
}

TEST(DynamicImport, ReducesAndAccumulatesEveryAxis) {
  for (const char* axes : {"l0", "l1", "l2", "l3", "hw"}) {
    expect_dynamic({fmt::format("y = ReduceMean(x, {})", axes)});
    expect_dynamic({fmt::format("a = Conv(x, K) y = ReduceSum(a, {})", axes), "", "float[4,4,1,1] K"});
  }
  expect_dynamic({"y = CumSum(x, i2)"});
  expect_dynamic({"a = ArgMax<axis = 3>(x) y = Cast<to = 1>(a)"});
}

TEST(DynamicImport, Norms) {
  const std::string weights = "float[4] S, float[4] B, float[2] T";
  expect_dynamic({"y = InstanceNormalization(x, S, B)", "", weights});
  expect_dynamic({"a = Reshape(x, groups) b = InstanceNormalization(a, T, T) y = Reshape(b, s)",
                  "int64[3] groups = {0, 2, -1}", weights});
  expect_dynamic({"a = Transpose<perm = [0,2,3,1]>(x) y = LayerNormalization(a, S, B)", "", weights});
  expect_dynamic({"y = Softmax<axis = 1>(x)"});
}

TEST(DynamicImport, Resizes) {
  for (const char* mode : {"half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"}) {
    for (const char* interpolation : {"nearest", "linear"}) {
      const std::string resize =
          fmt::format(R"(Resize<mode = "{}", coordinate_transformation_mode = "{}">)", interpolation, mode);
      expect_dynamic({fmt::format("y = {}(x, , scales)", resize), "float[4] scales = {1, 1, 1.7, 0.5}"});
      expect_dynamic({fmt::format("t = Concat<axis = 0>(n, l4, w, h) y = {}(x, , , t)", resize)});
    }
  }
  expect_dynamic({R"(a = GlobalAveragePool(x) y = Resize<mode = "linear">(a, , , s))"});
}

TEST(DynamicImport, PadsToAMultipleAndCrops) {
  for (const char* mode : {"constant", "reflect", "edge", "wrap"}) {
    expect_dynamic({fmt::format(R"(r = Mod(h, l4) d = Sub(l4, r) p = Mod(d, l4) t = Concat<axis = 0>(l1, m1, p, l2)
        a = Pad<mode = "{}">(x, t, , hw) b = Conv<pads = [1,1,1,1]>(a, K) y = Slice(b, l0, h, l2))",
                                mode),
                    "", "float[4,4,3,3] K"});
  }
  const DynamicModel folded{"a = Pad(x, t, , hw) y = Conv(a, K)", "int64[4] t = {0, 1, 2, 1}", "float[4,4,3,3] K"};
  expect_dynamic(folded);
  const auto is_resample = [](const Node& node) { return is_any_of<Resample>(node.op); };
  EXPECT_TRUE(std::ranges::none_of(folded.import_graph({1, 4, 8, 8}, true).nodes, is_resample));
}

TEST(DynamicImport, SkipConnectionsConstrainTheSize) {
  for (const char* merge : {"Concat<axis = 1>(b, x)", "Add(b, x)", "Mul(x, b)"}) {
    const DynamicModel model{fmt::format("a = MaxPool<kernel_shape = [2,2], strides = [2,2]>(x) "
                                         "b = ConvTranspose<strides = [2,2]>(a, K) y = {}",
                                         merge),
                             "", "float[4,4,2,2] K"};
    expect_dynamic(model, kEvenShapes);
    EXPECT_THAT(capture_user_error([&] { resize_input(model.import_graph({1, 4, 8, 8}, true), {1, 4, 7, 8}); }),
                AllOf(HasSubstr("node 'y'"), HasSubstr("height")));
  }
  expect_dynamic({"y = SpaceToDepth<blocksize = 2>(x)"}, kEvenShapes);
  expect_dynamic({"a = Div(h, l2) b = Div(w, l2) t = Concat<axis = 0>(n, l4, a, l2, b, l2) c = Reshape(x, t) "
                  "y = Transpose<perm = [0,1,3,5,2,4]>(c)"},
                 kEvenShapes);
}

TEST(DynamicImport, MovesDataAlongDynamicAxes) {
  expect_dynamic({"a = Relu(x) y = Concat<axis = 0>(a, x)"});
  expect_dynamic({"a = Conv(x, K) b = Slice(a, l1, m1, l2) y = Concat<axis = 2>(a, b)", "", "float[4,4,1,1] K"});
  expect_dynamic({"y = Slice(x, m1, lowest, l3, m2)", "int64[1] lowest = {-9223372036854775807}, int64[1] m2 = {-2}"});
  expect_dynamic({"y = Slice(x, l1, six, l3)", "int64[1] six = {6}"});
  expect_dynamic({"a, y = Split<axis = 3, num_outputs = 2>(x)"});
  expect_dynamic({"t = Concat<axis = 0>(l2, l1, n, l1) y = Tile(x, t)"});
  expect_dynamic({"y = Gather<axis = 2>(x, indices)", "int64[3] indices = {0, -1, 2}"});
  expect_dynamic({"y = Gather<axis = 1>(x, indices)", "int64[3] indices = {0, -1, 2}"});
}

TEST(DynamicImport, ComputesShapesWithFloats) {
  const std::string resize = "t = Cast<to = 7>(c) u = Concat<axis = 0>(n, l4, t, w) y = Resize(x, , , u)";
  for (const char* nodes : {"b = Mul(a, half) c = Ceil(b)", "b = Div(a, three) c = Floor(b)", "c = Mul(a, factor)",
                            "b = Neg(a) d = Div(b, three) e = Floor(d) c = Abs(e)", "c = Max(a, six)"}) {
    expect_dynamic({fmt::format("a = Cast<to = 1>(h) {} {}", nodes, resize),
                    "float three = {3}, float six = {6}, float factor = {1.3}"});
  }
  expect_dynamic({"a = Slice(s, l2, l4) b = ReduceProd(a) t = Concat<axis = 0>(m1, b) y = Reshape(x, t)"});
}

TEST(DynamicImport, ComputesConstantsThatDependOnSizes) {
  expect_dynamic({"v = Squeeze(w) a = Range(i1, v, i2) b = Cast<to = 1>(a) c = Slice(x, l1, w, l3, l2) y = Add(c, b)"});
  expect_dynamic({"a = ConstantOfShape<value = float[1] {2}>(s) y = Concat<axis = 1>(x, a)"});
  expect_dynamic({"a = Cast<to = 1>(h) b = Sqrt(a) y = Div(x, b)"});
  expect_dynamic({"y = Cast<to = 1>(s)"});
  expect_dynamic({"a = Slice(P, l0, w, l0) y = Add(x, a)", "", "float[16] P"});
  expect_dynamic(
      {"t = Concat<axis = 0>(n, m1, m1, w) e = Equal(t, m1) u = Where(e, l1, t) a = Expand(P, u) "
       "y = Concat<axis = 2>(a, x)",
       "", "float[1,4,1,1] P"});
}

TEST(DynamicImport, FusesAttention) {
  const DynamicModel model{R"(t = Concat<axis = 0>(n, l2, l2, m1) k = Reshape(x, t) q = Transpose<perm = [0,1,3,2]>(k)
      a = MatMul(q, k) b = Mul(a, half) p = Softmax(b) y = MatMul(p, q))"};
  expect_dynamic(model);
  const auto is_attention = [](const Node& node) { return is_any_of<Attention>(node.op); };
  EXPECT_TRUE(std::ranges::any_of(model.import_graph({1, 4, 8, 8}, true).nodes, is_attention));
}

TEST(DynamicImport, BranchOnASizeBecomesAConstraint) {
  const DynamicModel model{R"(r = Mod(h, l2) e = Equal(r, l0)
      y = If(e) <then_branch = t () => (float[] a) { a = Relu(x) },
                 else_branch = f () => (float[] b) { b = Neg(x) }>)"};
  expect_dynamic(model, kEvenShapes);
  expect_dynamic(model, {{1, 4, 3, 8}, {2, 4, 1, 3}});
  EXPECT_REJECTED(resize_input(model.import_graph({1, 4, 8, 8}, true), {1, 4, 7, 8}), "node 'e'");
  EXPECT_REJECTED(resize_input(model.import_graph({1, 4, 7, 8}, true), {1, 4, 8, 8}), "node 'e'");
}

TEST(DynamicImport, FixesOnlyTheAxesThatTheGraphDependsOn) {
  const auto list_axes = [](const DynamicModel& model) {
    return list_fixed_axes(model.import_graph({1, 4, 6, 8}, true));
  };
  EXPECT_THAT(list_axes({"y = Add(x, P)", "", "float[6,1] P"}), ElementsAre("2: node 'y' (Add) needs a height of 6"));
  EXPECT_THAT(list_axes({"y = Squeeze(x, l0)"}), ElementsAre("0: node 'y' (Squeeze) needs a batch of 1"));
  EXPECT_THAT(list_axes({"a = Flatten(x) y = MatMul(a, P)", "", "float[192,2] P"}),
              ElementsAre("2: node 'y' (MatMul) needs a height of 6", "3: node 'y' (MatMul) needs a width of 8"));
  EXPECT_THAT(list_axes({"y = Softmax(x)"}), ElementsAre("3: node 'y' needs a width of 8"));
  EXPECT_THAT(list_axes({"a = Cast<to = 1>(h) b = Sqrt(a) c = Cast<to = 7>(b) y = Slice(x, l0, c, l1)"}),
              ElementsAre("2: node 'y' (Slice) needs a height of 6"));
}

TEST(DynamicImport, RejectsAGraphThatDependsOnEverySize) {
  const DynamicModel model{"y = Reshape(x, t)", "int64[1] t = {192}"};
  EXPECT_THAT(capture_user_error([&] { std::ignore = model.import_graph({1, 4, 6, 8}, true); }),
              AllOf(HasSubstr("no input size that can vary"), HasSubstr("node 'y' (Reshape) needs a batch of 1")));
  EXPECT_REJECTED(std::ignore = DynamicModel{"y = Atanh(x)"}.import_graph({1, 4, 6, 8}, true),
                  "node 'y' (Atanh): Hone does not support this operator");
}

TEST(DynamicImport, OpenImageSizeHasDefault) {
  const auto import_shape = [](const std::string& sizes, bool is_dynamic) {
    const std::string text = fmt::format("(float[{}] x) => (float[] y) {{ y = Relu(x) }}", sizes);
    return import_with_request(text, {.path = {}, .is_dynamic = is_dynamic}).inputs[0].shape;
  };
  EXPECT_EQ(import_shape("n,3,h,w", true), (Shape{1, 3, 256, 256}));
  EXPECT_EQ(import_shape("1,h,w,3", true), (Shape{1, 256, 256, 3}));
  EXPECT_REJECTED(import_shape("n,3,h,w", false), "--shape x=1x3x<h>x<w>");
  EXPECT_REJECTED(import_shape("1,c,h,w", true), "--shape x=1x<c>x<h>x<w>");
}

TEST(DynamicImport, NamesTheSymbols) {
  const auto list_names = [](const std::string& text, const std::map<std::string, Shape>& shapes) {
    std::vector<std::string> names;
    for (const SizeSymbol& symbol :
         import_with_request(text, {.path = {}, .shapes = shapes, .is_dynamic = true}).symbols)
      names.push_back(fmt::format("{} {}", symbol.name, symbol.nominal));
    return names;
  };
  EXPECT_THAT(list_names("(float[1,5,6,3] x) => (float[] y) { y = Relu(x) }", {}),
              ElementsAre("batch 1", "height 5", "width 6"));
  EXPECT_THAT(list_names("(float[1,5,6,7] x) => (float[] y) { y = Transpose<perm = [0,3,1,2]>(x) }", {}),
              ElementsAre("batch 1", "height 5", "width 6"));
  EXPECT_THAT(list_names("(float[n,3,h,w] a, float[n,1,h,v] b) => (float[] y) { y = Add(a, b) }",
                         {{"a", {2, 3, 5, 6}}, {"b", {2, 1, 5, 6}}}),
              ElementsAre("batch 2", "height 5", "a.width 6", "b.width 6"));
  EXPECT_THAT(list_names("(float[1,tokens,3] x) => (float[] y) { y = Relu(x) }", {{"x", {1, 5, 3}}}),
              ElementsAre("batch 1", "tokens 5"));
}

}  // namespace
}  // namespace hone::importer
