// Tests local functions, If nodes and sequences.
#include <fmt/format.h>
#include <google/protobuf/unknown_field_set.h>
#include <onnx/onnx_pb.h>

#include <string>
#include <string_view>
#include <vector>

#include "graph/reference/evaluator.h"
#include "importer/onnx_model.h"
#include "tests/graph/helpers.h"
#include "tests/importer/helpers.h"

namespace hone::importer {
namespace {

using namespace test;
using testing::ElementsAre;

std::string make_function(std::string_view definition) {
  return fmt::format(R"( <domain: "local", opset_import: ["": 17]> {})", definition);
}

const std::string kLeakyFunction =
    make_function("Leaky <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }");

TEST(LocalFunctions, InlineNestedCallsWithAttributeReferences) {
  const std::string text = "(float[2] x) => (float[] y) { t = local.Twice<k = 0.5>(x)  y = local.Twice<k = 3.0>(t) }" +
                           make_function(R"(Twice <k> (x) => (y) {
                             two = Constant<value = float {2.0}>()
                             t = local.Leaky<slope: float = @k>(x)  y = Mul(t, two) })") +
                           kLeakyFunction;
  EXPECT_THAT(evaluate_text_model(text, 17, {-1, 5}), ElementsAre(-6, 20));
}

TEST(LocalFunctions, AcceptOmittedArgumentsAndForwardedInputs) {
  const std::string text = "(float[2] x) => (float[] y) { a, b = local.Bound(x)  c = local.Leaky(b)  y = Add(a, c) }" +
                           make_function("Bound (x, low) => (clipped, x) { clipped = Clip(x, low) }") + kLeakyFunction;
  EXPECT_THAT(evaluate_text_model(text, 17, {-100, 5}), ElementsAre(-101, 10));
}

class LocalFunctionFileTest : public TemporaryDirectoryTest {};

TEST_F(LocalFunctionFileTest, AppliesDefaultsAndSelectsOverloads) {
  onnx::ModelProto model;
  ASSERT_TRUE(model.ParseFromString(serialize_text_model(
      "(float[1] x) => (float[] y) { a = local.Leaky(x)  b = local.Leaky<slope = 3.0>(a)  y = local.Leaky(b) }" +
      kLeakyFunction + make_function("Leaky (a) => (b) { b = Add(a, a) }"))));
  const auto add_field = [](google::protobuf::Message& message, int number, const std::string& bytes) {
    message.GetReflection()->MutableUnknownFields(&message)->AddLengthDelimited(number, bytes);
  };
  onnx::AttributeProto slope;
  slope.set_name("slope");
  slope.set_f(5);
  add_field(*model.mutable_functions(0), 11, slope.SerializeAsString());  // FunctionProto.attribute_proto
  add_field(*model.mutable_functions(1), 13, "doubling");                 // FunctionProto.overload
  add_field(*model.mutable_graph()->mutable_node(2), 8, "doubling");      // NodeProto.overload
  const Graph graph = load_onnx_model({create_file("model.onnx", model.SerializeAsString())});
  const Tensor input = make_tensor<float>({1}, {-1});
  EXPECT_THAT(to_doubles(evaluate_graph(graph, {&input, 1}).front()), ElementsAre(-30));
}

TEST(LocalFunctions, RejectRecursionAndExponentialSize) {
  const std::string graph = "(float[2] x) => (float[] y) { y = local.F0(x) }";
  EXPECT_REJECTED(import_text(graph + make_function("F0 (a) => (b) { b = local.F1(a) }") +
                              make_function("F1 (a) => (b) { b = local.F0(a) }")),
                  "a function that calls itself, 'local.F0'");
  const auto make_chain = [&](int depth, std::string_view body) {
    std::string text = graph;
    for (int i = 0; i < depth; ++i) {
      text += make_function(fmt::format("F{} (a) => (b) {{ {} }}", i, fmt::format(fmt::runtime(body), i + 1)));
    }
    return text + make_function(fmt::format("F{} (a) => (b) {{ b = Relu(a) }}", depth));
  };
  EXPECT_REJECTED(import_text(make_chain(30, "t = local.F{0}(a)  b = local.F{0}(t)")), "limit of 20,000");
  EXPECT_REJECTED(import_text(make_chain(70, "b = local.F{0}(a)")), "over 64 levels deep");
}

// The outer then-branch is valid only for one column, and the inner else-branch has an unsupported operator.
std::string make_if_model(int column_count) {
  return fmt::format(R"((float[2,{}] x) => (float[] y) <int64[1] one = {{1}}> {{
    r = Relu(x)  columns = Shape<start = 1>(r)  is_column = Equal(columns, one)
    y = If<then_branch = squeeze () => (float[] t) {{
             t = If<then_branch = a () => (float[] u) {{ u = Squeeze(r, one) }},
                    else_branch = b () => (float[] u) {{ u = LSTM(r) }}>(is_column) }},
           else_branch = negate () => (float[] t) {{ t = Neg(r) }}>(is_column) }})",
                     column_count);
}

TEST(IfNodes, ImportOnlyBranchThatShapesSelect) {
  EXPECT_EQ(import_text(make_if_model(1)).outputs[0].shape, Shape{2});
  EXPECT_THAT(evaluate_text_model(make_if_model(1), 17, {-1, 2}), ElementsAre(0, 2));
  EXPECT_THAT(evaluate_text_model(make_if_model(2), 17, {1, 2, 3, -4}), ElementsAre(-1, -2, -3, 0));
}

TEST(IfNodes, RejectRunTimeConditionAndMissingBranch) {
  const std::string then_branch = "then_branch = a () => (float[] t) { t = Relu(x) }";
  const auto make_text = [](const std::string& branches) {
    return "(float[2] x, bool c) => (float[] y) { y = If<" + branches + ">(c) }";
  };
  EXPECT_REJECTED(import_text(make_text(then_branch + ", else_branch = b () => (float[] t) { t = Neg(x) }")),
                  "node 'y' (If): its condition depends on the values of the model's input");
  EXPECT_REJECTED(import_text(make_text(then_branch)), "two branches");
}

std::vector<double> evaluate_sequence_nodes(std::string_view nodes) {
  const std::string text = fmt::format(
      "(float[2,3] x) => (float[] y) <int64 zero = {{0}}, int64 two = {{2}}, int64 last = {{-1}}, int64[2] parts = "
      "{{1,2}}> {{ {} }}",
      nodes);
  return evaluate_text_model(text, 17, {1, 2, 3, 4, 5, 6});
}

TEST(Sequences, SplitBySizeOrList) {
  EXPECT_THAT(evaluate_sequence_nodes("s = SplitToSequence<axis = 1>(x, two)  y = SequenceAt(s, last)"),
              ElementsAre(3, 6));
  EXPECT_THAT(evaluate_sequence_nodes("s = SplitToSequence<axis = -1>(x, parts)  y = SequenceAt(s, last)"),
              ElementsAre(2, 3, 5, 6));
  EXPECT_THAT(evaluate_sequence_nodes("s = SplitToSequence<axis = 1, keepdims = 0>(x)  t = Identity(s)"
                                      "y = ConcatFromSequence<axis = 0, new_axis = 1>(t)"),
              ElementsAre(1, 4, 2, 5, 3, 6));
}

TEST(Sequences, InsertEraseAndCount) {
  EXPECT_THAT(evaluate_sequence_nodes(
                  "n = Neg(x)  a = SequenceEmpty()  b = SequenceInsert(a, x)  c = SequenceInsert(b, n, last)"
                  "y = ConcatFromSequence<axis = 1>(c)"),
              ElementsAre(-1, -2, -3, 1, 2, 3, -4, -5, -6, 4, 5, 6));
  EXPECT_THAT(
      evaluate_sequence_nodes("n = Neg(x)  a = SequenceConstruct(x, n, x)  b = SequenceErase(a, zero)"
                              "c = SequenceLength(b)  d = Cast<to = 1>(c)  e = SequenceAt(b, zero)  y = Mul(d, e)"),
      ElementsAre(-2, -4, -6, -8, -10, -12));
}

TEST(Sequences, RejectInvalidUse) {
  EXPECT_REJECTED(evaluate_sequence_nodes("s = SplitToSequence(x)  y = SequenceAt(s, two)"),
                  "position 2 is out of range for a sequence of length 2");
  EXPECT_REJECTED(evaluate_sequence_nodes("s = SplitToSequence(x)  y = Relu(s)"), "not sequences");
  EXPECT_REJECTED(evaluate_sequence_nodes("y = SplitToSequence(x)"), "output 'y': it is a sequence");
  EXPECT_REJECTED(evaluate_sequence_nodes("y = SequenceAt(x, zero)"), "must be a sequence");
  EXPECT_REJECTED(evaluate_sequence_nodes("y = SplitToSequence(x, parts)"), "does not split");
  EXPECT_REJECTED(import_text("(float[2000000] x) => (float[] y) { y = SplitToSequence(x) }"), "2^20 tensors");
}

}  // namespace
}  // namespace hone::importer
