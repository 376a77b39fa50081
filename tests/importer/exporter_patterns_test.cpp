// Tests constant folding and the forms that exporters write.
#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "graph/model.h"
#include "graph/reference/evaluator.h"
#include "importer/onnx_model.h"
#include "tests/graph/helpers.h"
#include "tests/importer/helpers.h"

namespace hone::importer {
namespace {

using namespace test;
using testing::ElementsAre;

TEST(ConstantFolding, EvaluatesOperatorsThatTakeOnlyActivations) {
  const std::string text = R"((float[2] x) => (float[] y)
      <float[1,1,2,3] image = {1.0,2.0,3.0,6.0,5.0,4.0}, float[2,2] w = {1.0,0.0,10.0,1.0}> {
      pooled = MaxPool<kernel_shape = [2,2]>(image)  product = MatMul(pooled, w)  y = Add(x, product) })";
  EXPECT_THAT(evaluate_text_model(text, 17, {100, 200}), ElementsAre(156, 205));
  EXPECT_EQ(std::ranges::count_if(import_text(text).nodes, [](const Node& node) { return !is_data_movement(node.op); }),
            1);
}

TEST(ConstantFolding, AppliesToActivationShapes) {
  EXPECT_THAT(evaluate_text_model(R"((float[1,2] x) => (float[] y) <int64[2] pads = {1,0}> {
      sizes = Shape(x)  floats = Cast<to = 1>(sizes)  padded = Pad(floats, pads)
      count = Size(x)  addend = Cast<to = 1>(count)  y = Add(padded, addend) })",
                                  17, {0, 0}),
              ElementsAre(2, 3, 4));
}

TEST(ConstantFolding, RejectsScatterIndexOutOfRange) {
  EXPECT_REJECTED(import_text(R"((float[2] x, float[2] D, float[1] U) => (float[] y) <int64[1,1] i = {2}> {
      c = ScatterND(D, i, U)  y = Add(x, c) })"),
                  "its index 2 is out of range for axis size 2");
}

TEST(ExporterPatterns, ConcatIgnoresEmptyInputs) {
  EXPECT_THAT(evaluate_text_model(R"((float[1,2] x) => (float[] y) <int64[1] zero = {0}> {
      constant = ConstantOfShape(zero)  activation = Slice(x, zero, zero)  y = Concat<axis = 0>(constant, x, activation, x) })",
                                  17, {1, 2}),
              ElementsAre(1, 2, 1, 2));
}

TEST(ExporterPatterns, ClassTokenCostsOneCopy) {
  const Model model =
      make_model(import_text(R"((float[1,8,4,4] x, float[8,8,1,1] W, float[1,1,8] T, float[8,8] V) => (float[] y)
      <int64[3] shape = {1,8,16}> {
      image = Conv(x, W)  flat = Reshape(image, shape)  patches = Transpose<perm = [0,2,1]>(flat)
      tokens = Concat<axis = 1>(T, patches)  y = MatMul(tokens, V) })"));
  const auto is_full_size = [&](const Layer& layer) {
    return count_elements(model.graph.values[layer.output].shape) >= 128;
  };
  EXPECT_EQ(std::ranges::count_if(model.layers, is_full_size), 4) << "the input transpose, two products and one copy";
}

TEST(ExporterPatterns, LayoutOperatorsKeepInt64Values) {
  const Graph graph =
      import_text(R"((int64[1,2] x) => (int64[] y) <int64[2] repeats = {2,1}, int64[1,1] c = {9007199254740995}> {
      left, right = Split<axis = 1>(x)  swapped = Concat<axis = 1>(right, c, left)  y = Tile(swapped, repeats) })");
  constexpr std::int64_t kLarge = (std::int64_t{1} << 53) + 1;
  Tensor input(DType::i64, {1, 2});
  std::ranges::copy(std::vector{kLarge, -kLarge}, input.values<std::int64_t>().begin());
  const Tensor output = evaluate_graph(graph, {&input, 1}).front();
  EXPECT_THAT(output.values<std::int64_t>(), ElementsAre(-kLarge, kLarge + 2, kLarge, -kLarge, kLarge + 2, kLarge));
}

TEST(ExporterPatterns, Float16ModelKeepsItsInputAndOutputTypes) {
  const Graph graph = import_text("(float16[2] x) => (float16[2] y, float[2] z) { y = Relu(x)  z = Cast<to = 1>(y) }");
  EXPECT_EQ(graph.values[graph.inputs[0].value].type, DType::f16);
  EXPECT_EQ(graph.values[graph.outputs[0].value].type, DType::f16);
  EXPECT_EQ(graph.values[graph.outputs[1].value].type, DType::f32);
}

TEST(ExporterPatterns, RepeatedOutputIsImportedOnce) {
  EXPECT_EQ(import_text("(float[2] x) => (float[2] y, float[2] y) { y = Relu(x) }").outputs.size(), 1);
}

TEST(ExporterPatterns, SizeZeroIsDynamic) {
  EXPECT_EQ(import_text("(float[0,2] x) => (float[] y) { y = Relu(x) }").inputs[0].shape, (Shape{1, 2}));
  EXPECT_REJECTED(import_text("(float[1,0] x) => (float[] y) { y = Relu(x) }"), "--shape x=1x?");
}

TEST(ExporterPatterns, FusedConvAddsBeforeItsActivation) {
  const auto evaluate_fused_conv = [](const std::string& attributes) {
    return evaluate_text_model(R"((float[1,1,1,3] x) => (float[] y) <float[1,1,1,1] w = {2.0}, float[1] b = {1.0}> {
        y = com.microsoft.FusedConv<)" +
                                   attributes + ">(x, w, b, x) }",
                               17, {-3, 1, 4});
  };
  EXPECT_THAT(evaluate_fused_conv(R"(activation = "Relu")"), ElementsAre(0, 4, 13));
  EXPECT_THAT(evaluate_fused_conv(R"(activation = "Clip", activation_params = [-1.0, 6.0])"), ElementsAre(-1, 4, 6));
  EXPECT_THAT(evaluate_fused_conv(R"(activation = "LeakyRelu", activation_params = [0.5])"), ElementsAre(-4, 4, 13));
  EXPECT_REJECTED(evaluate_fused_conv(R"(activation = "Clip")"), "needs 2 activation_params");
}

TEST(ExporterPatterns, FusedGemmReadsActivationAttributes) {
  EXPECT_THAT(evaluate_text_model(R"((float[1,2] x) => (float[] y) <float[2,2] w = {1.0,2.0,-3.0,0.0}> {
      y = com.microsoft.FusedGemm<transB = 1, alpha = 2.0, activation = "LeakyRelu", activation_alpha = 0.25>(x, w) })",
                                  17, {2, 1}),
              ElementsAre(8, -3));
}

}  // namespace
}  // namespace hone::importer
