// Tests the import of the Gather operators, TopK, GridSample and Resize. Interpolated values are ONNX Runtime's.
#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "graph/reference/evaluator.h"
#include "tests/graph/helpers.h"
#include "tests/importer/helpers.h"

namespace hone::importer {
namespace {

using namespace test;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;
using Values = std::vector<double>;

// Evaluates the model `text` on `inputs`, and returns the concatenation of its outputs.
Values evaluate_text(const std::string& text, const std::vector<Values>& inputs, int opset = 20) {
  return {std::from_range, evaluate_outputs(import_text(text, opset), inputs) | std::views::join};
}

const Node& find_gather(const Graph& graph) {
  const auto is_gather = [](const Node& node) { return is_any_of<Gather>(node.op); };
  return graph.nodes.at(std::ranges::find_if(graph.nodes, is_gather) - graph.nodes.begin());
}

TEST(ImportedGather, SelectsComputedIndices) {
  const std::string text = "(float[2,3] x, int64[2] i) => (float[2,2] y) { y = Gather<axis = -1>(x, i) }";
  EXPECT_THAT(evaluate_text(text, {{1, 2, 3, 4, 5, 6}, {-1, 0}}), ElementsAre(3, 1, 6, 4));
  EXPECT_THAT(evaluate_text("(int32[1,2] i) => (int64[1,2,2] y) <int64[3,2] t = {1,2,3,4,5,1099511627777}>"
                            "{ y = Gather(t, i) }",
                            {{2, -3}}),
              ElementsAre(5, 1099511627777, 1, 2));
}

TEST(ImportedGather, SelectsElementsOfPartOfTheData) {
  const Values data{1, 2, 3, 4, 5, 6, 7, 8, 9};
  EXPECT_THAT(evaluate_text("(int8[3,3] x, int64[2,2] i) => (int8[2,2] y) { y = GatherElements(x, i) }",
                            {data, {2, 0, -2, -1}}),
              ElementsAre(7, 2, 4, 8));
  EXPECT_THAT(evaluate_text("(float[3,3] x) => (float[2,2] y) <int64[2,2] i = {2,0,-2,-1}>"
                            "{ y = GatherElements<axis = 1>(x, i) }",
                            {data}),
              ElementsAre(3, 1, 5, 6));
}

TEST(ImportedGather, SelectsCoordinatesWithinEachBatch) {
  const Values data{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  EXPECT_THAT(evaluate_text("(float[2,2,3] x, int64[2,2,2] i) => (float[2,2] y) { y = GatherND<batch_dims = 1>(x, i) }",
                            {data, {1, 2, 0, -2, -1, 0, 0, 2}}),
              ElementsAre(5, 1, 9, 8));
  EXPECT_THAT(evaluate_text("(int32[2,3,2] x) => (int32[3,2] y) <int64[3,2] i = {1,-1,0,0,1,0}> { y = GatherND(x, i) }",
                            {data}),
              ElementsAre(10, 11, 0, 1, 6, 7));
}

TEST(ImportedGather, KeepsTiledIndicesBroadcast) {
  const Graph graph = import_text(R"((float[2,9,16] x, int64[2,4,1] i) => (float[2,4,16] y) <int64[3] r = {1,1,16}>
      { t = Tile(i, r)  y = GatherElements<axis = 1>(x, t) })");
  EXPECT_EQ(graph.values[find_gather(graph).inputs[0]].shape, (Shape{1, 2, 4, 1}));
}

TEST(ImportedGather, KeepsQuantizationOfDataButDoesNotQuantizeIndices) {
  const std::string text = R"((uint8[3] x, int64[2] i) => (uint8[2] y) <float s = {0.5}, uint8 z = {9}>
      { d = DequantizeLinear(x, s, z)  j = Neg(i)  g = Gather(d, j)  y = QuantizeLinear(g, s, z) })";
  const Graph graph = import_text(text);
  EXPECT_EQ(graph.values[find_gather(graph).output].type, DType::u8);
  EXPECT_THAT(evaluate_text(text, {{3, 200, 77}, {1, -1}}), ElementsAre(77, 200));
}

TEST(ImportedTopK, SortsAlongAnyAxisAndOrdersTiesByIndex) {
  const Values data{4, 1, 9, 7, 4, 1};
  EXPECT_THAT(
      evaluate_text("(float[3,2] x) => (float[2,2] y, int64[2,2] i) { y, i = TopK<k = 2, axis = 0>(x) }", {data}, 9),
      ElementsAre(9, 7, 4, 1, 1, 1, 0, 0));
  EXPECT_THAT(evaluate_text("(uint8[6] x) => (uint8[3] y, int64[3] i) <int64[1] k = {3}>"
                            "{ y, i = TopK<largest = 0>(x, k) }",
                            {data}),
              ElementsAre(1, 1, 4, 1, 5, 0));
}

TEST(ImportedGridSample, MatchesOnnxRuntime) {
  const std::vector<std::pair<std::string, Values>> cases{
      {R"(mode = "nearest", padding_mode = "zeros", align_corners = 0)", {5, 0, 0, 0}},
      {R"(mode = "linear", padding_mode = "zeros", align_corners = 0)", {4.24, 1.68, 0.31, 0}},
      {R"(mode = "linear", padding_mode = "border", align_corners = 1)", {4.33, 7.65, 5.85, 8}},
      {R"(mode = "linear", padding_mode = "reflection", align_corners = 0)", {4.24, 8, 6.2, 2.3}},
      {R"(mode = "cubic", padding_mode = "zeros", align_corners = 1)", {5.3041, 7.6337, 5.2931, 0.055296}},
      {R"(mode = "cubic", padding_mode = "border", align_corners = 0)", {4.5193, 9.1126, 6.2885, 8}},
      {R"(mode = "cubic", padding_mode = "reflection", align_corners = 1)", {4.4842, 7.8043, 5.6012, 3.5265}},
  };
  for (const auto& [attributes, expected] : cases) {
    const std::string text = fmt::format(
        "(float[1,1,2,3] x, float[1,1,4,2] g) => (float[1,1,1,4] y) {{ y = GridSample<{}>(x, g) }}", attributes);
    EXPECT_THAT(evaluate_text(text, {{1, 5, 2, 8, 3, 9}, {0.2, -0.3, -1.1, 0.9, 1.3, 0.1, -2.6, 3.4}}),
                Pointwise(DoubleNear(1e-4), expected))
        << attributes;
  }
}

TEST(ImportedResize, CubicAndAntialiasMatchOnnxRuntime) {
  const std::vector<std::pair<std::string, Values>> cases{
      {R"(mode = "cubic")", {5.434, 3.0868, 2.5, 2.5, -0.43403, 1.9132}},
      {R"(mode = "cubic", cubic_coeff_a = -0.5, exclude_outside = 1)", {5.3289, 3.0658, 2.5, 2.5, -0.32895, 1.9342}},
      {R"(mode = "cubic", coordinate_transformation_mode = "align_corners")", {1, 9, 2.5, 7, 4, 5}},
      {R"(mode = "cubic", antialias = 1)", {2.9633, 6.4665, 3.3364, 5.4414, 3.7095, 4.4163}},
      {R"(mode = "linear", antialias = 1)", {3.3333, 6, 3.4444, 5.2222, 3.5556, 4.4444}},
      {R"(mode = "linear", antialias = 1, exclude_outside = 1)", {3.625, 5.625, 3.5625, 5, 3.5, 4.375}},
  };
  for (const auto& [attributes, expected] : cases) {
    const std::string text = fmt::format(
        "(float[1,1,2,6] x) => (float[1,1,3,2] y) <int64[4] s = {{1,1,3,2}}> {{ y = Resize<{}>(x, , , s) }}",
        attributes);
    EXPECT_THAT(evaluate_text(text, {{1, 5, 2, 8, 3, 9, 4, 0, 7, 6, 2, 5}}), Pointwise(DoubleNear(1e-4), expected))
        << attributes;
  }
}

TEST(ImportedResize, ResizesAndPadsIntegers) {
  EXPECT_THAT(evaluate_text("(bool[2] x) => (bool[4] y) <int64[1] s = {4}> { y = Resize(x, , , s) }", {{1, 0}}),
              ElementsAre(1, 1, 0, 0));
  EXPECT_THAT(
      evaluate_text("(int64[2] x) => (int64[5] y) <int64[2] p = {1,2}, int64 v = {16777217}> { y = Pad(x, p, v) }",
                    {{-3, 1099511627777}}),
      ElementsAre(16777217, -3, 1099511627777, 16777217, 16777217));
}

TEST(ImportedIndexing, RejectsInvalidOperands) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"Gather(x, constant)", "its index 2 is out of range for axis size 2"},
      {"GatherElements(x, constant)", "its index 2 is out of range for axis size 2"},
      {"GatherND(x, constant)", "its index 2 is out of range for axis size 2"},
      {"Gather(x, x)", "its indices must be int32 or int64, but are float32"},
      {"GatherElements(x, i)", "its indices of shape 3 do not match its data of shape 2x2"},
      {"GatherND(x, i)", "do not match its data of shape 2x2 with batch_dims 0"},
      {"TopK(x, four)", "its K must be one value from 1 to 2, but is [4]"},
      {"GridSample(x, x)", "only 2-D images"},
      {R"(Resize<mode = "linear">(i, , , four))", "resizes int64 only with 'nearest'"},
  };
  for (const auto& test_case : cases) {
    EXPECT_REJECTED(import_text("(float[2,2] x, int64[3] i) => (float[2,2] y) <int64[1,2] constant = {0,2}, "
                                "int64[1] four = {4}> { y = " +
                                test_case.first + " }"),
                    test_case.second);
  }
}

}  // namespace
}  // namespace hone::importer
