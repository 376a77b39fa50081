#include <fmt/format.h>

#include <ranges>

#include "importer/onnx_model.h"
#include "tests/graph/helpers.h"
#include "tests/importer/helpers.h"

namespace hone::importer {
namespace {

using namespace test;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Graph import_nodes(std::string_view nodes, std::string_view constants = "float one = {1.0}") {
  const std::string_view signature = "(float[1,2,4,4] x, float[2,2,3,3] W) => (float[] y)";
  return import_text(fmt::format("{} <{}> {{ {} }}", signature, constants, nodes), 19);
}

TEST(ImportErrors, RejectUnreadAttributesInputsAndOutputs) {
  EXPECT_REJECTED(import_nodes("y = Relu<slope = 2>(x)"),
                  "node 'y' (Relu): Hone does not support its attribute 'slope'.");
  EXPECT_REJECTED(import_nodes("y = Add<axis = 1>(x, x)"), "attribute 'axis'");
  EXPECT_REJECTED(import_nodes("y = Relu(x, one)"), "does not support its input 2");
  EXPECT_REJECTED(import_nodes("a, y = MaxPool<kernel_shape = [2,2]>(x)"), "does not compute its output 2, 'y'");
}

TEST(ImportErrors, RejectInvalidOrUnsupportedAttributes) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"Conv<group = 1.0>(x, W)", "'group' has the wrong type"},
      {"Conv<group = 0>(x, W)", "in 0 groups"},
      {"Conv<strides = [0,1]>(x, W)", "strides must be at least 1"},
      {"Conv<strides = [4294967297,1]>(x, W)", "limit of 2^29"},
      {"Conv<pads = [1,1]>(x, W)", "pads must have 4 values"},
      {"Conv<kernel_shape = [1,1]>(x, W)", "differs from that of its weights"},
      {R"(Conv<auto_pad = "SAME_UPPER", pads = [1,1,1,1]>(x, W))", "both pads and"},
      {R"(Conv<auto_pad = "SAME">(x, W))", "supports only NOTSET, VALID"},
      {"Conv(x, x)", "must be a constant"},
      {"Conv(x)", "its input 2 is missing"},
      {"MaxPool(x)", "attribute 'kernel_shape' is missing"},
      {"Transpose<perm = [0,1,1,2]>(x)", "axis 1 twice"},
      {"Softmax<axis = 4>(x)", "axis 4 is out of range for a tensor of rank 4"},
      {"DepthToSpace<blocksize = 2>(x)", "cannot be reshaped to"},
      {"Add(x, W)", "do not broadcast"},
      {"QuantizeLinear(x, halves)", "4 scales for axis 1"},
  };
  const std::string_view constants = "float one = {1.0}, float[4] halves = {1.0,1.0,0.5,0.5}";
  for (const auto& test_case : cases) {
    EXPECT_REJECTED(import_nodes("y = " + test_case.first, constants), test_case.second) << test_case.first;
  }
}

TEST(ImportErrors, RejectMalformedGraphs) {
  EXPECT_REJECTED(import_nodes("y = Relu(a)  a = Add(x, b)  b = Relu(b)"), "node 'b' depends on its own result");
  EXPECT_REJECTED(import_nodes("y = Relu(a)"), "tensor 'a' is used, but nothing defines it");
  EXPECT_REJECTED(import_nodes("y = Relu(x)  y = Tanh(x)"), "tensor 'y' is defined twice");
  EXPECT_EQ(import_nodes("y = Relu(a)  a = Tanh(x)").nodes.size(), 2) << "unsorted nodes are valid";
}

TEST(ImportErrors, RejectEmptyActivation) {
  const std::string_view sizes = "int64[1] zero = {0}";
  EXPECT_REJECTED(import_nodes("y = Slice(x, zero, zero)", sizes), "is empty");
  EXPECT_REJECTED(import_nodes("a = GlobalMaxPool(x)  b = ConstantOfShape(zero)  y = Add(a, b)", sizes), "is empty");
}
std::string make_chain(std::string_view op, std::size_t node_count) {
  std::string chain = "t0 = Relu(x) ";
  for (std::size_t i = 1; i < node_count; ++i) chain += fmt::format("t{} = {}(t{}) ", i, op, i - 1);
  return chain;
}

TEST(ImportErrors, RejectExceededLimits) {
  EXPECT_REJECTED(import_nodes("y = Expand(x, s)", "int64[4] s = {100000000,1,1,1}"), "under 2^31 elements");
  EXPECT_REJECTED(import_nodes("a = ConstantOfShape(s)  y = Add(a, a)", "int64[1] s = {1000000000}"), "1.5 GiB");
  EXPECT_REJECTED(import_nodes("y = Pad(x, p)", "int64[8] p = {0,0,0,0,0,0,0,100000000}"), "from 1 to 2^22");
  EXPECT_REJECTED(import_nodes("a = Pad(x, p)  y = Pad(a, p)", "int64[8] p = {0,0,0,0,0,0,0,2000000}"),
                  "2^22 rows and columns");
  EXPECT_REJECTED(import_nodes(make_chain("Identity", kMaxNodeCount) + "y = Relu(t0)"), "limit of 20,000");
}

TEST(ImportErrors, NodeLimitExcludesInsertedNodes) {
  const std::string pool = fmt::format("y = MaxPool<kernel_shape = [2,2]>(t{})", kMaxNodeCount - 2);
  EXPECT_GT(import_nodes(make_chain("Neg", kMaxNodeCount - 1) + pool).nodes.size(), kMaxNodeCount);
}

class InputShapeTest : public TemporaryDirectoryTest {
 protected:
  std::vector<Shape> resolve_shapes(std::optional<int> batch, std::map<std::string, Shape> shapes = {}) {
    const Graph graph = load_onnx_model({model, batch, std::move(shapes)});
    return graph.inputs | std::views::transform(&GraphIo::shape) | std::ranges::to<std::vector>();
  }

  std::filesystem::path model = create_file(
      "model.onnx",
      serialize_text_model("(float[n,3,h] a, float[n,1,h] b, float[1] C) => (float[] y) { y = Sum(a, b, C) }"));
};

TEST_F(InputShapeTest, DeclaredInputsExcludeInitializers) {
  const std::vector<DeclaredInput> inputs = read_declared_inputs(model);
  ASSERT_EQ(inputs.size(), 2);
  EXPECT_EQ(inputs[0].name, "a");
  EXPECT_THAT(inputs[0].sizes, ElementsAre(std::nullopt, 3, std::nullopt));
}

TEST_F(InputShapeTest, ResolvesSharedSymbolsTogether) {
  EXPECT_THAT(resolve_shapes({}, {{"b", {2, 1, 5}}}), ElementsAre(Shape{2, 3, 5}, Shape{2, 1, 5}));
  model = create_file("batch.onnx", serialize_text_model("(float[n,3] a) => (float[] y) { y = Relu(a) }"));
  EXPECT_THAT(resolve_shapes({}), ElementsAre(Shape{1, 3}));
  EXPECT_THAT(resolve_shapes(4), ElementsAre(Shape{4, 3}));
  EXPECT_THAT(resolve_shapes({}, {{"", {5, 3}}}), ElementsAre(Shape{5, 3}));
}

TEST_F(InputShapeTest, ErrorsNameInputAndOption) {
  EXPECT_THAT(capture_user_error([&] { resolve_shapes(2); }),
              AllOf(HasSubstr("input 'a'"), HasSubstr("--shape a=2x3x<h>")));
  EXPECT_REJECTED(resolve_shapes({}, {{"a", {1, 4, 5}}}),
                  "input 'a' is declared as <n>x3x<h>, which conflicts with --shape 1x4x5");
  EXPECT_REJECTED(resolve_shapes(2, {{"a", {1, 3, 5}}}), "--batch 2 and --shape 1x3x5 disagree");
  EXPECT_REJECTED(resolve_shapes({}, {{"", {1, 3, 5}}}), "--shape must name its input");
  EXPECT_REJECTED(resolve_shapes({}, {{"c", {1, 3, 5}}}), "The model's inputs are 'a', 'b'.");
  EXPECT_REJECTED(resolve_shapes({}, {{"a", {1, 3, 1 << 30}}}), "under 2^31 elements");
}

}  // namespace
}  // namespace hone::importer
