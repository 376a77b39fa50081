// Tests the error that lists every obstacle, and the extraction of outputs that it suggests.
#include <ranges>
#include <string>
#include <vector>

#include "importer/onnx_model.h"
#include "tests/graph/helpers.h"
#include "tests/importer/helpers.h"

namespace hone::importer {
namespace {

using namespace test;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::string capture_import_error(const std::string& text) {
  return capture_user_error([&] { import_text(text); });
}

TEST(Obstacles, ListUnsupportedOperatorsAndRefusedNodesTogether) {
  EXPECT_THAT(
      capture_import_error(R"((float[1,2,4,4] x, float[2,2,1,1] W) => (float[] y, float[] z) {
      a = Atanh(x)  b = Atanh(a)  c = Conv<group = 0>(b, W)  d = Conv<group = 0>(x, W)  e = Conv(x)
      f = Add(c, d)  g = Relu(f)  y = my.Sum(g, e)  z = Relu<slope = 1>(x)  unused = LSTM(x) })"),
      AllOf(HasSubstr("for 5 reasons"), HasSubstr("node 'a' (Atanh) and 1 more: Hone does not support this operator."),
            HasSubstr("node 'c' (Conv) and 1 more: weights of shape"),
            HasSubstr("node 'e' (Conv): its input 2 is missing."), HasSubstr("node 'y' (my.Sum)"),
            HasSubstr("node 'z' (Relu): Hone does not support its attribute 'slope'."),
            HasSubstr("2 dependent nodes could not be checked"), Not(HasSubstr("LSTM")),
            Not(HasSubstr("--extract-output"))));
}

TEST(Obstacles, GroupCausesThatDifferOnlyInShapes) {
  EXPECT_THAT(
      capture_import_error(
          R"((float[2,3] a, float[4,5] b, float[6,7] c) => (float[] y, float[] z) { y = Add(a, b)  z = Add(b, c) })"),
      HasSubstr("node 'y' (Add) and 1 more: the shapes 2x3 and 4x5 do not broadcast."));
}

TEST(Obstacles, DeclaredShapesLetDependentNodesBeChecked) {
  EXPECT_THAT(
      capture_import_error(R"((float[n,2] x) => (float[] y) <float[n,5] a> { a = my.Widen(x)  y = Add(a, x) })"),
      AllOf(HasSubstr("(my.Widen)"), HasSubstr("the shapes 1x5 and 1x2 do not broadcast"), Not(HasSubstr("checked"))));
}

TEST(Obstacles, UnknownConstantsCauseNoFurtherError) {
  EXPECT_THAT(
      capture_import_error(R"((float[1,2,4,4] x, float[2,2,1,1] W) => (float[] y) { w = Atanh(W)  y = Conv(x, w) })"),
      AllOf(HasSubstr("(Atanh)"), Not(HasSubstr("(Conv)"))));
}

TEST(Obstacles, ListDynamicInputsWithUnsupportedOperators) {
  EXPECT_THAT(capture_import_error("(float[1,h] x) => (float[] y) { a = Relu(x)  y = LSTM(a) }"),
              AllOf(HasSubstr("--shape x=1x<h>"), HasSubstr("(LSTM)")));
}

class ExtractOutputTest : public TemporaryDirectoryTest {
 protected:
  fs::path model = create_file("model.onnx", serialize_text_model(R"(
      (float[1,8,4] x, double[2] image_size, float[4,4] W) => (float[] detections, float[1,8,4] features) {
        features = MatMul(x, W)  boxes = Relu(features)  scores = Sigmoid(features)
        kept = NonMaxSuppression(boxes, scores)  detections = my.Scale(kept, boxes, image_size) })"));
};

TEST_F(ExtractOutputTest, ErrorSuggestsOptionsThatRemoveTail) {
  EXPECT_THAT(capture_user_error([&] { load_onnx_model({.path = model, .extracted_outputs = {"kept", "features"}}); }),
              testing::EndsWith("add: --extract-output features --extract-output boxes --extract-output scores"));
}

TEST_F(ExtractOutputTest, SuggestionIncludesTensorsThatLoopCaptures) {
  EXPECT_THAT(capture_import_error(R"((float[2] x) => (float[] y) <int64 count = {3}> { a = Relu(x)
      y = Loop<body = step (int64 i, bool c) => (bool d, float[2] t) { d = Identity(c)  t = Neg(a) }>(count) })"),
              testing::EndsWith("add: --extract-output a"));
}

TEST_F(ExtractOutputTest, IgnoresUnneededNodesAndInputs) {
  const Graph graph = load_onnx_model({.path = model, .extracted_outputs = {"scores", "boxes", "scores"}});
  const auto get_names = [](const std::vector<GraphIo>& graph_ios) {
    return std::vector(std::from_range, graph_ios | std::views::transform(&GraphIo::name));
  };
  EXPECT_THAT(get_names(graph.inputs), ElementsAre("x"));
  EXPECT_THAT(get_names(graph.outputs), ElementsAre("scores", "boxes"));
  EXPECT_TRUE(read_declared_inputs(model, {"boxes"}).at(1).is_ignored);
  EXPECT_REJECTED(read_declared_inputs(model), "input 'image_size' is float64");
}

TEST_F(ExtractOutputTest, SuggestsSpelling) {
  EXPECT_REJECTED(read_declared_inputs(model, {"scorse"}),
                  "'scorse', which is not a tensor of the model. Did you mean 'scores'?");
}

}  // namespace
}  // namespace hone::importer
