// Tests the import of elementwise operators: their values on every element type, and the steps that they become.
#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/model.h"
#include "graph/reference/evaluator.h"
#include "importer/operand.h"
#include "tests/graph/helpers.h"
#include "tests/importer/helpers.h"

namespace hone::importer {
namespace {

using namespace test;
using testing::ElementsAre;
using LongValues = std::vector<long double>;

constexpr long double kLongInfinity = std::numeric_limits<long double>::infinity();
constexpr long double kNan = std::numeric_limits<long double>::quiet_NaN();
constexpr int kOpset = 24;

LongValues to_values(const Tensor& tensor) {
  return visit_dtype(tensor.type(), [&]<class T> { return LongValues(std::from_range, tensor.values<T>()); });
}

// Evaluates `nodes`, which compute y from `constants` and from x, a vector of `type` that holds `input`.
LongValues evaluate_nodes(std::string_view type, const LongValues& input, std::string_view constants,
                          std::string_view nodes) {
  const Graph graph =
      import_text(fmt::format("({}[{}] x) => (float[] y) <{}> {{ {} }}", type, input.size(), constants, nodes), kOpset);
  Tensor x(graph.values[graph.inputs[0].value].type, graph.inputs[0].shape);
  visit_dtype(x.type(), [&]<class T> {
    for (std::size_t i = 0; i < input.size(); ++i) x.values<T>()[i] = static_cast<T>(input[i]);
  });
  return to_values(evaluate_graph(graph, std::vector{x}).front());
}

// Describes each layer but the copies as its elementwise steps, such as "+add+gelu", after "anchor" if it has one.
std::vector<std::string> describe_steps(std::string_view nodes) {
  const Model model =
      make_model(import_text(fmt::format(R"((float[4,8] input, float[8,8] W, bool[4,8] mask) => (float[] y)
          <float zero = {{0.0}}, float half = {{0.5}}, float one = {{1.0}}, float three = {{3.0}},
           float root = {{1.4142135}}, float inverse = {{0.70710678}}, float slope = {{0.7978845608}},
           float cubic = {{0.044715}}, int64[2] shape = {{4,8}}> {{ x = MatMul(input, W)  {} }})",
                                         nodes),
                             kOpset));
  std::vector<std::string> layers;
  for (const Layer& layer : model.layers) {
    if (is_any_of<StridedCopy>(layer.nodes.front().op)) continue;
    std::string& text = layers.emplace_back();
    for (const Node& node : layer.nodes) {
      const auto* op = std::get_if<Elementwise>(&node.op);
      text += op != nullptr ? fmt::format("+{}", get_traits(op->kind).name) : "anchor";
    }
  }
  return layers;
}

TEST(ElementwiseImport, ComputesFloatFunctionsOfActivationsAndConstants) {
  // Each pair of values is the function at -1.5 and at 0.5.
  const std::vector<std::pair<std::string_view, LongValues>> cases{
      {"Gelu", {-0.1002108, 0.3457312}},
      {R"(Gelu<approximate = "tanh">)", {-0.1004284, 0.3457140}},
      {"Erf", {-0.9661051, 0.5204999}},
      {"Exp", {0.2231302, 1.6487213}},
      {"Sin", {-0.9974950, 0.4794255}},
      {"Cos", {0.0707372, 0.8775826}},
      {"Softplus", {0.2014133, 0.9740770}},
      {"Softsign", {-0.6, 0.3333333}},
      {"Mish", {-0.2980998, 0.3752452}},
      {"Swish<alpha = 2.0>", {-0.0711388, 0.3655293}},
      {"Selu", {-1.3658144, 0.5253505}},
      {"Celu<alpha = 2.0>", {-1.0552669, 0.5}},
      {"ThresholdedRelu<alpha = 0.25>", {0, 0.5}},
      {"Round", {-2, 0}},
      {"Floor", {-2, 0}},
      {"Ceil", {-1, 1}},
      {"Sign", {-1, 1}},
  };
  for (const auto& [op, expected] : cases) {
    for (const char* operand : {"x", "c"}) {
      const LongValues actual =
          evaluate_nodes("float", {-1.5, 0.5}, "float[2] c = {-1.5, 0.5}", fmt::format("y = {}({})", op, operand));
      for (std::size_t i = 0; i < 2; ++i)
        EXPECT_NEAR(static_cast<double>(actual.at(i)), static_cast<double>(expected[i]), 1e-6) << op << operand;
    }
  }
}

TEST(ElementwiseImport, ComputesInt64Exactly) {
  constexpr std::int64_t kLarge = (std::int64_t{1} << 53) + 1;
  constexpr std::string_view kIntegerConstants =
      "int64[3] c = {-7, 7, 9007199254740993}, int64[3] d = {2, -2, 4}, int64 limit = {9007199254740992}";
  const std::vector<std::pair<std::string_view, LongValues>> cases{
      {"Add({}, d)", {-5, 5, kLarge + 4}},
      {"Div({}, d)", {-3, -3, kLarge >> 2}},
      {"Mod({}, d)", {1, -1, 1}},
      {"Mod<fmod = 1>({}, d)", {-1, 1, 1}},
      {"Neg({})", {7, -7, -kLarge}},
      {"Greater({}, limit)", {0, 0, 1}},
      {"Clip({}, limit)", {kLarge - 1, kLarge - 1, kLarge}},
      {"Pow({}, d)", {49, 0, (4 * (kLarge - 1)) + 1}},
  };
  for (const auto& [node, expected] : cases) {
    for (const char* operand : {"x", "c"}) {
      const std::string nodes = "y = " + fmt::format(fmt::runtime(node), operand);
      EXPECT_EQ(evaluate_nodes("int64", {-7, 7, kLarge}, kIntegerConstants, nodes), expected) << nodes;
    }
  }
}

TEST(ElementwiseImport, CastsWithTruncationAndWrapping) {
  const auto cast_values = [](std::string_view type, const LongValues& input, ElementType to) {
    return evaluate_nodes(type, input, "float unused = {0.0}",
                          fmt::format("y = Cast<to = {}>(x)", std::to_underlying(to)));
  };
  EXPECT_THAT(cast_values("float", {-2.9, 2.9, 3e9}, ElementType::i64), ElementsAre(-2, 2, 3e9));
  EXPECT_THAT(cast_values("float", {-0.0, 0.1, kNan}, ElementType::boolean), ElementsAre(0, 1, 1));
  EXPECT_THAT(cast_values("int64", {0x100000001, -1, 200}, ElementType::i8), ElementsAre(1, -1, -56));
  EXPECT_THAT(cast_values("int64", {0x100000001, -5}, ElementType::i32), ElementsAre(1, -5));
  EXPECT_THAT(cast_values("int8", {-128, 127}, ElementType::i64), ElementsAre(-128, 127));
  EXPECT_THAT(cast_values("bool", {0, 1}, ElementType::u8), ElementsAre(0, 1));
  EXPECT_THAT(cast_values("float", {4097}, ElementType::f16), ElementsAre(4097));
  EXPECT_REJECTED(cast_values("float", {1}, ElementType::f64), "its result is float64");
}

TEST(ElementwiseImport, SelectsWithoutMixingTheOperands) {
  const auto select_values = [](std::string_view operands) {
    return evaluate_nodes("float", {kLongInfinity, -0.0, kNan},
                          "float[3] c = {5.0, 6.0, 7.0}, float nine = {9.0}, bool[3] fixed = {0, 1, 0}",
                          fmt::format("m = IsNaN(x)  n = Neg(x)  y = Where({})", operands));
  };
  EXPECT_THAT(select_values("m, c, x"), ElementsAre(kLongInfinity, 0, 7));
  EXPECT_TRUE(std::signbit(select_values("m, c, x").at(1)));
  EXPECT_THAT(select_values("m, nine, n"), ElementsAre(-kLongInfinity, 0, 9));
  EXPECT_THAT(select_values("m, c, nine"), ElementsAre(9, 9, 7));
  EXPECT_THAT(select_values("fixed, x, c"), ElementsAre(5, 0, 7));
  EXPECT_THAT(select_values("fixed, nine, c"), ElementsAre(5, 9, 7));
  EXPECT_THAT(evaluate_nodes("bool", {1, 0}, "int64 a = {9007199254740993}, int64[2] b = {3, 4}", "y = Where(x, a, b)"),
              ElementsAre(9007199254740993, 4));
}

TEST(ElementwiseImport, MergesGatedActivationsIntoOneStep) {
  const std::vector<std::pair<std::string_view, std::string_view>> cases{
      {"a = Div(x, root)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)", "anchor+gelu"},
      {"a = Mul(inverse, x)  b = Erf(a)  c = Add(one, b)  d = Mul(half, c)  y = Mul(d, x)", "anchor+gelu"},
      {"h = Mul(x, half)  a = Div(x, root)  b = Erf(a)  c = Add(b, one)  y = Mul(h, c)", "anchor+gelu"},
      {"p = Pow(x, three)  q = Mul(p, cubic)  r = Add(x, q)  s = Mul(r, slope)  t = Tanh(s)  u = Add(t, one)"
       "  h = Mul(x, half)  y = Mul(h, u)",
       "anchor+gelu_tanh"},
      {"a = Mul(x, three)  b = Sigmoid(a)  y = Mul(x, b)", "anchor+swish"},
      {"a = Softplus(x)  b = Tanh(a)  y = Mul(b, x)", "anchor+mish"},
  };
  for (const auto& [nodes, expected] : cases) EXPECT_THAT(describe_steps(nodes), ElementsAre(expected)) << nodes;
  EXPECT_THAT(describe_steps("a = Div(x, three)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)"),
              ElementsAre("anchor", "+div+erf+add+mul+mul"));
}

TEST(ElementwiseImport, UsesTheFewestSteps) {
  EXPECT_THAT(describe_steps("r = Relu(x)  z = Expand(zero, shape)  a = Add(z, r)  y = Mul(a, one)"),
              ElementsAre("anchor+relu"));
  EXPECT_THAT(describe_steps("y = Where(mask, x, three)"), ElementsAre("anchor+masked_keep"));
  EXPECT_THAT(describe_steps("m = IsNaN(x)  y = Where(m, zero, x)"), ElementsAre("anchor", "+is_nan+masked_fill"));
  EXPECT_THAT(describe_steps("y = Pow(x, half)"), ElementsAre("anchor", "+sqrt"));
}

TEST(ElementwiseImport, FusesDiscontinuousStepsOnlyAfterExactOnes) {
  EXPECT_THAT(describe_steps("a = Abs(x)  b = Floor(a)  c = Less(b, one)  d = And(c, mask)  y = Cast<to = 1>(d)"),
              ElementsAre("anchor+abs", "+floor+less+and+identity"));
}

TEST(ElementwiseImport, NormalizesEachElementIfSpatialIsZero) {
  const Graph graph = import_text(R"((float[1,2,2] x) => (float[] y)
      <float[2,2] s = {1.0, 2.0, 3.0, 4.0}, float[2,2] v = {4.0, 4.0, 4.0, 16.0}>
      { y = BatchNormalization<spatial = 0, epsilon = 0.0>(x, s, v, s, v) })",
                                  7);
  const std::vector inputs{make_tensor<float>({1, 2, 2}, {3, 6, 9, 12})};
  EXPECT_THAT(to_values(evaluate_graph(graph, inputs).front()), ElementsAre(5, 8, 13, 24));
}

TEST(FoldedCast, SaturatesLikeTheKernels) {
  const Graph graph = import_text(R"((int32[2] x) => (int32[2] y) <float[2] large = {3e9, -3e9}> {
    c = Cast<to = 6>(large) y = Add(x, c) })");
  EXPECT_THAT(evaluate_outputs(graph, {{0, 0}})[0], testing::ElementsAre(0x1p31 - 1, -0x1p31));
}

TEST(IntegerMean, DoesNotOverflow) {
  const Graph graph = import_text("(int32[2] x) => (int32[1] y) { y = ReduceMean(x) }");
  EXPECT_THAT(evaluate_outputs(graph, {{2e9, 2e9}})[0], testing::ElementsAre(2e9));
}

}  // namespace
}  // namespace hone::importer
