#include "graph/ir/graph.h"

#include <array>

#include "tests/graph/helpers.h"

namespace hone::test {
namespace {

using testing::ElementsAre;

TEST(Tensor, TransposesAnyRank) {
  const Tensor matrix = make_tensor<std::int32_t>({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_THAT(to_doubles(transpose_tensor(matrix, std::array{1, 0})), ElementsAre(1, 4, 2, 5, 3, 6));
  const Tensor cube = make_tensor<std::uint8_t>({2, 2, 3}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  const Tensor transposed = transpose_tensor(cube, std::array{2, 0, 1});
  EXPECT_EQ(transposed.shape(), (Shape{3, 2, 2}));
  EXPECT_THAT(to_doubles(transposed), ElementsAre(0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11));
}

class ShapeInferenceTest : public testing::Test {
 protected:
  ValueId add_zeros(const Shape& shape) { return graph.add_constant("c", Tensor(DType::f32, shape)); }
  Shape infer_output(const Operator& op, const std::vector<ValueId>& operands) {
    const ValueId value = graph.add_node("n", op, operands);
    return graph.values[value].shape;
  }

  Graph graph;
  ValueId x = graph.add_input("x", DType::f32, {2, 7, 13, 3});
};

TEST_F(ShapeInferenceTest, InfersEachWindowAxisIndependently) {
  const Window window{{3, 2, 1, 0}, {2, 3, 0, 1}};
  EXPECT_EQ(infer_output(Conv{window}, {x, add_zeros({5, 3, 2, 3})}), (Shape{2, 3, 5, 5}));
  EXPECT_EQ(infer_output(ConvTranspose{window}, {x, add_zeros({5, 3, 2, 3})}), (Shape{2, 14, 37, 5}));
  EXPECT_EQ(infer_output(MaxPool{window}, {x}), (Shape{2, 3, 5, 3}));
  EXPECT_EQ(infer_output(make_transpose({2, 7, 13, 3}, {0, 3, 1, 2}), {x}), (Shape{2, 3, 7, 13}));
}

TEST_F(ShapeInferenceTest, RejectsMismatchedWeights) {
  EXPECT_REJECTED(infer_output(Conv{}, {x, add_zeros({5, 1, 1, 4})}), "node 'n': expected a constant float32 5x1x1x3");
  const ValueId quantized = graph.add_constant("c", Tensor(DType::u8, {5, 1, 1, 3}));
  EXPECT_REJECTED(infer_output(Conv{}, {x, quantized}), "is a constant uint8");
  EXPECT_REJECTED(infer_output(Conv{}, {x, add_zeros({5, 1, 1, 3}), add_zeros({4})}), "expected a constant float32 5,");
  EXPECT_REJECTED(infer_output(Conv{make_square_window(1)}, {x, x}), "'x' is an activation");
  EXPECT_REJECTED(infer_output(Conv{}, {x}), "needs 2 inputs");
  EXPECT_REJECTED(infer_output(Dense{}, {x, add_zeros({5, 1, 1, 3})}), "Nx1x1xC");
}

TEST_F(ShapeInferenceTest, RejectsInvalidWindows) {
  EXPECT_REJECTED(infer_output(MaxPool{make_square_window(8, 2)}, {x}), "does not fit");
  EXPECT_REJECTED(infer_output(MaxPool{make_square_window(2, 0)}, {x}), "at least 1");
  EXPECT_REJECTED(infer_output(MaxPool{make_square_window(2, 1, -1)}, {x}), "negative");
  EXPECT_REJECTED(infer_output(AveragePool{make_square_window(2, 1, 2)}, {x}), "less than its window");
  EXPECT_REJECTED(infer_output(ConvTranspose{make_square_window(1, 1, 4)}, {x, add_zeros({5, 1, 1, 3})}),
                  "crops the result");
  EXPECT_REJECTED(infer_output(Conv{{}, 2}, {x, add_zeros({4, 1, 1, 1})}), "2 groups do not divide");
}

TEST_F(ShapeInferenceTest, RejectsOutOfBoundsReads) {
  EXPECT_REJECTED(infer_output(StridedCopy{{1, 1, 1, 2}, {{2, -1}}}, {x}), "outside");
  EXPECT_REJECTED(infer_output(StridedCopy{{1, 1, 1, 2}, {{2, 546}}}, {x}), "outside");
  EXPECT_REJECTED(infer_output(Resample{{{7}}, {{0}}}, {x}), "outside");
  EXPECT_REJECTED(infer_output(Slice{2, 2}, {x}), "outside");
}

TEST_F(ShapeInferenceTest, RejectsInexactOpWithQuantizedResult) {
  EXPECT_REJECTED(graph.add_node("n", Elementwise{ElementwiseOp::sigmoid}, {x}, {}, DType::u8), "must be float32");
}

TEST_F(ShapeInferenceTest, BroadcastsOnlyOneOperand) {
  EXPECT_EQ(infer_output(kAdd, {add_zeros({1, 1, 1, 3}), x}), (Shape{2, 7, 13, 3}));
  EXPECT_EQ(graph.nodes.back().inputs[0], x);
  EXPECT_EQ(infer_output(kMul, {x, add_zeros({})}), (Shape{2, 7, 13, 3}));
  const ValueId y = graph.add_input("y", DType::f32, {2, 1, 1, 3});
  EXPECT_EQ(infer_output(Elementwise{ElementwiseOp::sub}, {y, x}), (Shape{2, 7, 13, 3}));
  EXPECT_TRUE(std::get<Elementwise>(graph.nodes.back().op).is_reversed);
  EXPECT_REJECTED(infer_output(kAdd, {x, add_zeros({3, 1})}), "must broadcast");
  EXPECT_REJECTED(infer_output(kAdd, {add_zeros({3}), add_zeros({3})}), "needs an activation");
}

TEST_F(ShapeInferenceTest, RejectsNegativeVariance) {
  const ValueId variance = graph.add_constant("variance", make_tensor<float>({3}, {1, -1, 1}));
  const ValueId zeros = add_zeros({3});
  EXPECT_REJECTED(infer_output(BatchNorm{}, {x, zeros, zeros, zeros, variance}), "'variance' holds -1");
}

TEST_F(ShapeInferenceTest, RejectsInvalidInputsAndOutputs) {
  EXPECT_REJECTED(graph.add_input("y", DType::f32, {3, 3}), "four axes");
  EXPECT_REJECTED(graph.add_input("y", DType::f32, {1, 0, 1, 1}), "at least 1");
  EXPECT_REJECTED(graph.add_input("y", DType::u8, {1, 1, 1, 1}, {0, 0}), "scale 0");
  EXPECT_REJECTED(graph.add_input("y", DType::u8, {1, 1, 1, 1}, {1, 256}), "zero point 256");
  EXPECT_REJECTED(graph.add_output("y", x, {2, 1000}), "computes 2x7x13x3");
  EXPECT_REJECTED(graph.add_output("y", add_zeros({3})), "is a constant");
}

TEST(Graph, RescalesBiasToAccumulatorScale) {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::u8, {1, 1, 1, 1}, {0.5F, 0});
  const ValueId w = graph.add_constant("w", Tensor(DType::u8, {4, 1, 1, 1}), {0.5F, 0});
  const auto get_rescaled_bias = [&](float scale) {
    const ValueId bias = graph.add_constant("b", make_tensor<std::int32_t>({4}, {1, 3, -5, 100'000'000}), {scale, 0});
    graph.add_node("y", Conv{}, {x, w, bias});
    return to_doubles(graph.get_constant(graph.nodes.back().inputs[2]));
  };
  EXPECT_THAT(get_rescaled_bias(0.125F), ElementsAre(0, 2, -2, 50'000'000));
  EXPECT_THAT(get_rescaled_bias(0.2500002F), ElementsAre(1, 3, -5, 100'000'000));
  EXPECT_GT(get_rescaled_bias(0.2500004F).back(), 100'000'000);
  EXPECT_REJECTED(get_rescaled_bias(100), "does not fit int32");
}

TEST(GraphLimits, RejectsTooManyElements) {
  Graph graph;
  graph.add_input("x", DType::u8, {1, 1, kMaxTensorElements, 1});
  EXPECT_REJECTED(graph.add_input("x", DType::u8, {2, 1024, 1024, 1024}), "2^31");
  EXPECT_REJECTED(graph.add_input("x", DType::u8, {65'536, 65'536, 65'536, 65'536}), "2^31");
}

TEST(GraphLimits, RejectsTooManyWeightBytes) {
  Graph graph;
  const Tensor tensor_64_mib(DType::u8, {1 << 26});
  for (int i = 0; i < 24; ++i) graph.add_constant("w", tensor_64_mib);
  EXPECT_REJECTED(graph.add_constant("last", Tensor(DType::u8, {1})), "1.5 GiB");
}

TEST(GraphLimits, RejectsTooManyNodes) {
  Graph graph;
  ValueId x = graph.add_input("x", DType::f32, {1, 1, 1, 1});
  for (int i = 0; i < 100'000; ++i) x = graph.add_node("relu", kRelu, {x});
  EXPECT_REJECTED(graph.add_node("last", kRelu, {x}), "20,000 nodes");
}

}  // namespace
}  // namespace hone::test
