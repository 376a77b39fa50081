// These tests evaluate small quantized models, whose expected values follow from the operators' definitions.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <ranges>
#include <string>
#include <vector>

#include "graph/reference/evaluator.h"
#include "support/error.h"
#include "tests/graph/helpers.h"
#include "tests/importer/helpers.h"

namespace hone::test {
namespace {

using testing::ElementsAre;
using Values = std::vector<double>;

// Evaluates the model `text` on `inputs`, and returns the elements of each output.
std::vector<Values> evaluate_each_output(const std::string& text, const std::vector<Values>& inputs) {
  return evaluate_outputs(import_text(text, 21), inputs);
}

TEST(DynamicQuantization, RoundsHalfToEvenBeforeAddingZeroPoint) {
  const std::string text = R"((float[2, 3] x) => (uint8[2, 3] y, float scale, uint8 zero_point) {
      y, scale, zero_point = DynamicQuantizeLinear(x) })";
  EXPECT_THAT(evaluate_each_output(text, {{-6, 504, 1, 3, 5, -1}}),
              ElementsAre(Values{0, 255, 3, 5, 5, 3}, Values{2}, Values{3}));
  EXPECT_THAT(evaluate_each_output(text, {{-255, -1, -2, -3, -4, -5}}),
              ElementsAre(Values{0, 254, 253, 252, 251, 250}, Values{1}, Values{255}));
  EXPECT_THAT(evaluate_each_output(text, {Values(6, 0)}), ElementsAre(Values(6, 0), Values{1}, Values{0}));
}

TEST(ConvInteger, PadsWithRuntimeZeroPoint) {
  const std::string text = R"((int8[1, 1, 3] x, int8 zero_point) => (int32[1, 2, 3] y)
      <uint8[2, 1, 3] w = {1, 2, 3, 10, 20, 30}, uint8[2] w_zero_point = {0, 10}> {
      y = ConvInteger<pads = [1, 1]>(x, w, zero_point, w_zero_point) })";
  // The centered input is 1, 2, 4, and the centered filters are 1, 2, 3 and 0, 10, 20.
  EXPECT_THAT(evaluate_each_output(text, {{-4, -3, -1}, {-5}}), ElementsAre(Values{8, 17, 10, 50, 100, 40}));
}

TEST(MatMulInteger, SubtractsZeroPointsByRowAndColumn) {
  const std::string constants = "<int8[2, 2] b = {1, -2, 3, 4}, int8[2] b_zero_point = {1, -1}, ";
  const std::string body = "> { y = MatMulInteger(a, b, a_zero_point, b_zero_point) }";
  const std::string signature = "(uint8[2, 2] a) => (int32[2, 2] y) ";
  EXPECT_THAT(evaluate_each_output(signature + constants + "uint8 a_zero_point = {2}" + body, {{3, 4, 0, 9}}),
              ElementsAre(Values{4, 9, 14, 37}));
  EXPECT_THAT(evaluate_each_output(signature + constants + "uint8[2] a_zero_point = {2, 1}" + body, {{3, 4, 0, 9}}),
              ElementsAre(Values{4, 9, 16, 41}));
}

TEST(MatMulInteger, IsExactBeyondFloatPrecision) {
  const std::string text = "(uint8[1, 601] a, uint8[601, 1] b) => (int32[1, 1] y) { y = MatMulInteger(a, b) }";
  EXPECT_THAT(evaluate_each_output(text, {Values(601, 255), Values(601, 255)}), ElementsAre(Values{601 * 255 * 255}));
}

TEST(DynamicQuantization, ScalesSumsAndAddsBias) {
  const std::string constants = R"(<int8[2, 2] b = {1, -2, 3, 4}, float[2] b_scale = {0.5, 0.25},
      float[2] bias = {1, -1}, float a_scale = {2}, uint8 a_zero_point = {3}>)";
  // The input -6, 504 has the scale 2, and is 0, 255 with the zero point 3.
  const Values expected{754, 506};
  EXPECT_THAT(evaluate_each_output("(float[1, 2] a) => (float[1, 2] y) " + constants +
                                       R"({ y = com.microsoft.DynamicQuantizeMatMul(a, b, b_scale, , bias) })",
                                   {{-6, 504}}),
              ElementsAre(expected));
  EXPECT_THAT(evaluate_each_output(
                  "(uint8[1, 2] a) => (float[1, 2] y) " + constants +
                      R"({ y = com.microsoft.MatMulIntegerToFloat(a, b, a_scale, b_scale, a_zero_point, , bias) })",
                  {{0, 255}}),
              ElementsAre(expected));
}

TEST(QuantizeLinear, RoundsAndSaturatesSixteenBits) {
  const std::string text = R"((float[5] x) => (float[5] y, float[5] z) <float scale = {2}, uint16 zero_point = {101}> {
      q = QuantizeLinear(x, scale, zero_point)
      y = DequantizeLinear(q, scale, zero_point)
      r = QuantizeLinear<output_dtype = 5>(x, scale)
      z = DequantizeLinear(r, scale) })";
  EXPECT_THAT(evaluate_each_output(text, {{1, 3, 1001, -1e6, 1e6}}),
              ElementsAre(Values{0, 4, 1000, -202, 130868}, Values{0, 4, 1000, -65536, 65534}));
}

TEST(QuantizeLinear, SaturatesFourBitsInActivationsAndConstants) {
  const std::string text = R"((float[3] x) => (float[3] y) <float scale = {2}, float[3] w = {-100, 5, 100}> {
      q = QuantizeLinear<output_dtype = 21>(x, scale)
      real = DequantizeLinear(q, scale)
      quantized_weights = QuantizeLinear<output_dtype = 22>(w, scale)
      weights = DequantizeLinear(quantized_weights, scale)
      y = Add(real, weights) })";
  EXPECT_THAT(evaluate_each_output(text, {{-3, 7, 100}}), ElementsAre(Values{-16, 12, 44}));
}

TEST(QuantizeLinear, AppliesScalesByBlockWithPartialLastBlock) {
  const std::string text = R"((float[2, 3] x) => (int8[2, 3] q, float[2, 3] y)
      <float[2, 2] scale = {1, 2, 4, 8}, int8[2, 2] zero_point = {0, 1, -2, 3}, int8[2, 3] w = {1, 2, 3, 4, 5, 6}> {
      q = QuantizeLinear<block_size = 2>(x, scale, zero_point)
      real = DequantizeLinear<block_size = 2>(q, scale, zero_point)
      weights = DequantizeLinear<block_size = 2>(w, scale, zero_point)
      y = Add(real, weights) })";
  EXPECT_THAT(evaluate_each_output(text, {{5, 500, 5, 6, -6, 20}}),
              ElementsAre(Values{5, 127, 3, 0, -4, 5}, Values{6, 129, 8, 32, 20, 40}));
}

TEST(QuantizeLinear, TakesRuntimeScaleAndZeroPoint) {
  const std::string text = R"((float[3] x, float scale, uint8 zero_point) => (uint8[3] q, float[3] y) {
      q = QuantizeLinear(x, scale, zero_point)
      y = DequantizeLinear(q, scale, zero_point) })";
  EXPECT_THAT(evaluate_each_output(text, {{1, 7, -100}, {2}, {9}}), ElementsAre(Values{9, 13, 0}, Values{0, 8, -18}));
}

TEST(QLinearMatMul, MultipliesTwoActivations) {
  const std::string text = R"((uint8[1, 2] a, uint8[2, 2] b) => (uint8[1, 2] y)
      <float scale = {0.5}, uint8 zero_point = {4}> {
      y = QLinearMatMul(a, scale, zero_point, b, scale, zero_point, scale, zero_point) })";
  EXPECT_THAT(evaluate_each_output(text, {{6, 8}, {10, 0, 6, 5}}), ElementsAre(Values{14, 2}));
}

TEST(QLinearSoftmax, DefaultsToLastAxisInEveryOpset) {
  const std::string text = R"((uint8[1, 2, 2] x) => (uint8[1, 2, 2] y) <float scale = {0.125}, uint8 zero_point = {0}> {
      y = com.microsoft.QLinearSoftmax<opset = 11>(x, scale, zero_point, scale, zero_point) })";
  EXPECT_THAT(evaluate_each_output(text, {{7, 7, 200, 200}}), ElementsAre(Values(4, 4)));
}

TEST(QLinearWhere, RequantizesBothOperands) {
  const std::string text = R"((bool[2] condition, uint8[2] a, uint8[2] b) => (uint8[2] y)
      <float one = {1}, float two = {2}, uint8 zero = {0}, uint8 ten = {10}> {
      y = com.microsoft.QLinearWhere(condition, a, two, zero, b, one, ten, one, zero) })";
  EXPECT_THAT(evaluate_each_output(text, {{1, 0}, {3, 4}, {50, 60}}), ElementsAre(Values{6, 50}));
}

TEST(Gemm, ScalesProductOfTwoActivations) {
  const std::string text = R"((float[1, 2] a, float[2, 2] b) => (float[1, 2] y) <float[2] c = {1, 2}> {
      y = Gemm<alpha = 2.0, beta = 3.0, transB = 1>(a, b, c) })";
  EXPECT_THAT(evaluate_each_output(text, {{1, 2}, {3, 4, 5, 6}}), ElementsAre(Values{25, 40}));
}

TEST(QuantizeLinear, RejectsUnsupportedForms) {
  const auto expect_error = [](const std::string& text, const std::string& message) {
    EXPECT_THAT([&] { import_text(text, 21); }, testing::ThrowsMessage<UserError>(testing::HasSubstr(message)));
  };
  expect_error("(float[2, 4] x, float[2, 3] S) => (uint8[2, 4] y) { y = QuantizeLinear<block_size = 2>(x, S) }",
               "needs scales of shape 2x2");
  expect_error("(float[2] x, float S) => (int16[2] y) { y = QuantizeLinear<output_dtype = 5>(x, S) }", "int16");
  expect_error("(uint8[1, 1, 3] x, uint8[1, 1, 1] w) => (int32[1, 1, 3] y) { y = ConvInteger(x, w) }",
               "must be a constant");
}

}  // namespace
}  // namespace hone::test
