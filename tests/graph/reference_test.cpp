#include "graph/reference/evaluator.h"

#include <array>
#include <random>

#include "graph/passes/fusion.h"
#include "tests/graph/helpers.h"

namespace hone::test {
namespace {

using testing::ElementsAre;

struct Operand {
  Tensor tensor;
  Quantization quantization{};
};

// Returns a graph of one node, whose operands after the first are constants.
Graph make_graph(const Operator& op, const std::vector<Operand>& operands, Quantization result = {}) {
  Graph graph;
  const Tensor& x = operands[0].tensor;
  std::vector ids{graph.add_input("x", x.type(), x.shape(), operands[0].quantization)};
  for (const Operand& operand : std::span(operands).subspan(1)) {
    ids.push_back(graph.add_constant("c", operand.tensor, operand.quantization));
  }
  graph.add_output("y", graph.add_node("y", op, ids, result));
  return graph;
}

std::vector<double> evaluate_op(const Operator& op, const std::vector<Operand>& operands, Quantization result = {}) {
  return to_doubles(evaluate_graph(make_graph(op, operands, result), std::array{operands[0].tensor})[0]);
}

Tensor make_uint8_row(const std::vector<std::uint8_t>& quantized) {
  return make_tensor({1, 1, std::ssize(quantized), 1}, quantized);
}

const Window kWindow1x3{{}, {3, 1, 1, 1}};

TEST(Reference, PadsQuantizedConvolutionWithZeroPoint) {
  // After zero point subtraction, the row is 1, 2, 3 and the weights are -1, 0, 2, so the sums with the bias are 5, 6,
  // -1. The requantization multiplier is 0.5.
  const Operand x{make_uint8_row({11, 12, 13}), {0.5F, 10}};
  const Operand weights{make_uint8_row({99, 100, 102}), {2, 100}};
  const Operand bias{make_tensor<std::int32_t>({1}, {1})};
  EXPECT_THAT(evaluate_op(Conv{kWindow1x3}, {x, weights, bias}, {2, 7}), ElementsAre(7 + 2, 7 + 3, 7 - 0));
}

TEST(Reference, AccumulatesBeyondInt32Range) {
  const Tensor saturated = make_tensor({1, 1, 1, 40'000}, std::vector<std::uint8_t>(40'000, 255));
  EXPECT_THAT(evaluate_op(Dense{}, {{saturated}, {saturated}}, {255 * 255 * 200, 0}), ElementsAre(200));
}

TEST(Reference, SumsFloatsInDoublePrecision) {
  const Operand x{make_tensor<float>({1, 1, 1, 3}, {1e9F, 1, -1e9F})};
  EXPECT_THAT(evaluate_op(Dense{}, {x, {make_tensor<float>({1, 1, 1, 3}, {1, 1, 1})}}), ElementsAre(1));
}

TEST(Reference, RoundsHalfToEvenAndClamps) {
  const Operand x{make_uint8_row({0, 9, 11, 13, 15, 255}), {1, 10}};
  EXPECT_THAT(evaluate_op(kRelu, {x}, {2, 201}), ElementsAre(201, 201, 201, 203, 203, 255));
  EXPECT_THAT(evaluate_op(kAdd, {x, {make_uint8_row({5}), {2, 4}}}, {2, 3}), ElementsAre(0, 3, 5, 5, 7, 127));
  EXPECT_THAT(evaluate_op(kMul, {x, {make_uint8_row({3}), {1, 4}}}, {2, 3}), ElementsAre(8, 3, 3, 1, 1, 0));
}

TEST(Reference, PoolsOnlyTapsInsideTheImage) {
  const Operand x{make_tensor<float>({1, 1, 3, 2}, {-4, 1, -2, 2, -9, 6})};
  EXPECT_THAT(evaluate_op(MaxPool{kWindow1x3}, {x}), ElementsAre(-2, 2, -2, 6, -2, 6));
  EXPECT_THAT(evaluate_op(AveragePool{kWindow1x3}, {x}), ElementsAre(-3, 1.5, -5, 3, -5.5, 4));

  const Operand quantized{make_uint8_row({11, 14, 23}), {1, 10}};
  EXPECT_THAT(evaluate_op(MaxPool{kWindow1x3}, {quantized}, {1, 10}), ElementsAre(14, 23, 23));
  EXPECT_THAT(evaluate_op(MaxPool{kWindow1x3}, {quantized}, {2, 1}), ElementsAre(3, 7, 7));
  EXPECT_THAT(evaluate_op(AveragePool{kWindow1x3}, {quantized}, {1, 1}), ElementsAre(3, 7, 9));
}

TEST(Reference, NormalizesEachChannel) {
  const auto make_vector = [](float a, float b) { return Operand{make_tensor<float>({2}, {a, b})}; };
  const Operand x{make_tensor<float>({1, 1, 2, 2}, {1, 2, 3, 6})};
  EXPECT_THAT(
      evaluate_op(BatchNorm{1}, {x, make_vector(2, -1), make_vector(10, 20), make_vector(1, 2), make_vector(3, 15)}),
      ElementsAre(10, 20, 12, 19));
}

TEST(Reference, TransposesInEveryOrder) {
  const Tensor x = make_noise_tensor("x", DType::u8, {2, 3, 4, 5});
  std::vector order{0, 1, 2, 3};
  do {
    EXPECT_EQ(evaluate_op(make_transpose(x.shape(), order), {{x, {0.5F, 9}}}), to_doubles(transpose_tensor(x, order)));
  } while (std::ranges::next_permutation(order).found);
}

TEST(Reference, RejectsInputWithMismatchedShape) {
  const Graph graph = make_graph(kRelu, {{Tensor(DType::f32, {1, 2, 3, 1})}});
  EXPECT_REJECTED(evaluate_graph(graph, std::array{Tensor(DType::f32, {1, 3, 2, 1})}), "'x' must be float32 1x2x3x1");
}

std::array<std::int64_t, 4> unravel_index(std::int64_t element, const Shape& shape) {
  return {element / shape[3] / shape[2] / shape[1], element / shape[3] / shape[2] % shape[1],
          element / shape[3] % shape[2], element % shape[3]};
}

// An independent formulation of convolution, which scatters each input * weight product to its output element.
std::vector<double> convolve_by_scatter(const Operator& op, const Tensor& x, const Tensor& w, const Shape& shape) {
  const auto find_destination = [&](const WindowAxis& axis, std::int64_t i, std::int64_t tap) -> std::int64_t {
    if (is_any_of<ConvTranspose>(op)) return i * axis.stride + tap - axis.pad_before;
    const std::int64_t start = i + axis.pad_before - tap;
    return start % axis.stride == 0 ? start / axis.stride : -1;
  };
  const Window window = get_window(op);
  std::vector<double> sums(count_elements(shape));
  for (std::int64_t i = 0; i < count_elements(x.shape()); ++i) {
    const auto [image, row, column, channel] = unravel_index(i, x.shape());
    for (std::int64_t j = channel; j < count_elements(w.shape()); j += x.shape()[3]) {
      const auto tap = unravel_index(j, w.shape());
      const std::int64_t output_row = find_destination(window.y, row, tap[1]);
      const std::int64_t output_column = find_destination(window.x, column, tap[2]);
      if (output_row < 0 || output_row >= shape[1] || output_column < 0 || output_column >= shape[2]) continue;
      sums[((image * shape[1] + output_row) * shape[2] + output_column) * shape[3] + tap[0]] +=
          static_cast<double>(x.values<float>()[i]) * w.values<float>()[j];
    }
  }
  return sums;
}

TEST(Reference, ConvolutionMatchesScatterFormulation) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto draw_int = [&](int min, int max) { return min + static_cast<int>(random() % (max - min + 1)); };
    const auto draw_axis = [&] { return WindowAxis{draw_int(1, 4), draw_int(1, 3), draw_int(0, 2), draw_int(0, 2)}; };
    const Window window{draw_axis(), draw_axis()};
    const Operator op = seed % 2 == 0 ? Operator(Conv{window}) : Operator(ConvTranspose{window});
    const Tensor x =
        make_noise_tensor("x", DType::f32, {draw_int(1, 2), draw_int(5, 7), draw_int(5, 7), draw_int(1, 17)});
    const Tensor w = make_noise_tensor("w", DType::f32, {draw_int(1, 3), window.y.size, window.x.size, x.shape()[3]});
    const Tensor y = evaluate_graph(make_graph(op, {{x}, {w}}), std::array{x})[0];
    EXPECT_THAT(to_doubles(y), testing::Pointwise(testing::DoubleNear(1e-5), convolve_by_scatter(op, x, w, y.shape())));
  }
}

TEST(Reference, FindInputPixelsMatchesActualDependencies) {
  const Tensor x = make_noise_tensor("x", DType::f32, {2, 5, 4, 3});
  const Tensor w = make_noise_tensor("w", DType::f32, {2, 3, 3, 3});
  const std::vector<std::int64_t> pixels{11, 0, 7};
  for (const Operator& op :
       std::vector<Operator>{Conv{make_square_window(3, 2, 1)}, ConvTranspose{make_square_window(3, 2, 1)},
                             AveragePool{make_square_window(2)}, make_transpose(x.shape(), {0, 2, 3, 1}), kRelu,
                             Resample{{{0, 4, 0.5F}, {2, 3, 0}}, {{1, 2, 0.25F}, {3, 0, 1}, {0, 0, 0}}}}) {
    SCOPED_TRACE(op.index());
    std::vector<Operand> operands{{x}};
    if (has_weights(op)) operands.push_back({w});
    const Graph graph = make_graph(op, operands);
    const Layer layer = make_single_node_layer(graph, graph.nodes[0]);
    const std::vector<double> baseline = to_doubles(evaluate_pixels(graph, layer, std::array{x}, pixels));
    std::vector<std::int64_t> expected_pixels;
    for (std::int64_t pixel = 0; pixel < 40; ++pixel) {
      Tensor changed = make_noise_tensor("x", DType::f32, x.shape());
      std::ranges::fill(changed.values<float>().subspan(pixel * 3, 3), 100);
      if (to_doubles(evaluate_pixels(graph, layer, std::array{changed}, pixels)) != baseline)
        expected_pixels.push_back(pixel);
    }
    EXPECT_THAT(find_input_pixels(graph, layer, pixels), ElementsAre(expected_pixels));
  }
}

TEST(Reference, CountsOpsAndFindsEpilogueInputPixels) {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::f32, {1, 1, 9, 2});
  const ValueId w = graph.add_constant("w", Tensor(DType::f32, {2, 1, 3, 2}));
  const ValueId sum = graph.add_node("sum", kAdd, {x, graph.add_node("conv", Conv{kWindow1x3}, {x, w})});
  graph.add_output("y", graph.add_node("pool", MaxPool{kWindow1x3}, {sum}));
  const std::vector<Layer> layers = fuse_into_layers(graph);
  EXPECT_THAT(find_input_pixels(graph, layers[0], std::array<std::int64_t, 2>{8, 2}),
              ElementsAre(ElementsAre(1, 2, 3, 7, 8), ElementsAre(2, 8)));
  EXPECT_EQ(count_ops_per_pixel(graph, layers[0]), 12);
  EXPECT_EQ(count_ops_per_pixel(graph, layers[1]), 6);
}

}  // namespace
}  // namespace hone::test
