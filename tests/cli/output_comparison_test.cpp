// Tests how `tune run --expected` compares outputs.
#include <cmath>
#include <limits>

#include "graph/passes/passes.h"
#include "graph/reference/evaluator.h"
#include "harness/verify/output_check.h"
#include "importer/onnx_model.h"
#include "io/npy.h"
#include "models/weights.h"
#include "tests/cli/command_fixture.h"
#include "tests/cli/onnx_text.h"

namespace hone::cli {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The model has two heads, of 16 and 4 anchors. Each anchor has 2 coordinates of up to 640, and then 2 scores.
constexpr const char* kDetectorModel = R"((float[1,4,4,4] x) => (float[1,20,4] y)
  <float size = {640.0}, int64[3] rows = {1, 4, -1}> {
    coarse = MaxPool<kernel_shape = [2,2], strides = [2,2]>(x)
    p = Sigmoid(x)  p_xy, scores = Split<axis = 1>(p)  boxes = Mul(p_xy, size)
    q = Sigmoid(coarse)  q_xy, q_scores = Split<axis = 1>(q)  q_boxes = Mul(q_xy, size)
    p_head = Concat<axis = 1>(boxes, scores)  q_head = Concat<axis = 1>(q_boxes, q_scores)
    p_rows = Reshape(p_head, rows)  q_rows = Reshape(q_head, rows)
    heads = Concat<axis = 2>(p_rows, q_rows)
    y = Transpose<perm = [0,2,1]>(heads) })";

// Makes a model in which `nodes` can read `logits`, a tensor that is dequantized with a step of 0.125.
std::string make_quantized_model(const std::string& nodes) {
  return R"((float[1,64] x) => (float[] y) <float step = {0.125}, float fine = {0.03125}, int8 zero = {3},
                                           float[2,1] gains = {1.0, -10.0}, int64[2] halves = {2, 32}> {
    levels = QuantizeLinear(x, step, zero)  logits = DequantizeLinear(levels, step, zero) )" +
         nodes + "}";
}

class OutputComparisonTest : public CommandTest {
 protected:
  void load_model(const std::string& text) {
    write_onnx(get_path("net.onnx"), text);
    graph = simplify_graph(importer::load_onnx_model({get_path("net.onnx")}));
    input = models::synthesize_weights({"x", DType::f32, graph.inputs.front().shape, {0, 1}});
    actual = evaluate_graph(graph, {&input, 1}).front();
  }

  // Returns a copy of the output, with `offset` added to `count` elements starting at index `first`.
  [[nodiscard]] Tensor add_offset(float offset, int first, int count = 1) const {
    Tensor expected(DType::f32, graph.outputs.front().shape);
    std::ranges::copy(actual.bytes(), expected.bytes().begin());
    for (float& value : expected.values<float>().subspan(first, count)) value += offset;
    return expected;
  }

  // Returns "passed", or the difference followed by "(rounding)" if rounding is its likely cause.
  [[nodiscard]] std::string compare_output(const Tensor& expected, std::optional<double> tolerance = {}) const {
    const auto mismatch = harness::check_output(graph, 0, actual, expected, tolerance).mismatch;
    if (!mismatch) return "passed";
    return mismatch->difference + (mismatch->cause == harness::MismatchCause::rounding ? " (rounding)" : "");
  }

  [[nodiscard]] ProcessResult run_with_expected_output(const Tensor& expected, const Args& options = {}) const {
    io::write_npy(get_path("x.npy"), input);
    io::write_npy(get_path("y.npy"), expected);
    return run_hone(Args{"run", "--model", "net.onnx", "--input", "x.npy", "--expected", "y.npy"} + options);
  }

  Graph graph;
  Tensor input;
  Tensor actual;
};

TEST_F(OutputComparisonTest, NestedAndTransposedConcatInputsHaveSeparateScales) {
  load_model(kDetectorModel);
  for (int index = 0; index < 80; ++index) {
    const bool is_score = index % 4 >= 2;
    EXPECT_EQ(compare_output(add_offset(0.01F, index)) == "passed", !is_score) << index;
    EXPECT_EQ(compare_output(add_offset(1e-5F, index)), "passed") << index;
    EXPECT_THAT(compare_output(add_offset(1, index)), HasSubstr("at element " + std::to_string(index) + ",")) << index;
  }
  EXPECT_EQ(compare_output(add_offset(0.04F, 2), 0.1), "passed");
}

TEST_F(OutputComparisonTest, TracesConcatInputsThroughPerChannelFactor) {
  load_model(R"((float[8,1] x) => (float[8,2] y) <float[2] sizes = {640.0, 1.0}> {
    boxes = Tanh(x)  scores = Sigmoid(x)  both = Concat<axis = 1>(boxes, scores)  y = Mul(both, sizes) })");
  EXPECT_EQ(compare_output(add_offset(0.01F, 0)), "passed");
  EXPECT_THAT(compare_output(add_offset(0.01F, 1)), HasSubstr("in its part 'scores'"));
}

TEST_F(OutputComparisonTest, NearZeroConcatInputUsesMinimumScale) {
  load_model(R"((float[1,8] x) => (float[1,9] y) <float[1,1] zero = {0.0}> {y = Concat<axis = 1>(x, zero)})");
  EXPECT_EQ(compare_output(add_offset(5e-7F, 8)), "passed");
  EXPECT_THAT(compare_output(add_offset(2e-6F, 8)),
              AllOf(HasSubstr("by 0.0002 at element 8"), Not(HasSubstr("rounding"))));
}

TEST_F(OutputComparisonTest, DequantizedValuesMayDifferByEightQuantizationSteps) {
  load_model(make_quantized_model("y = Identity(logits)"));
  EXPECT_EQ(compare_output(add_offset(0.125F, 0, 64)), "passed");
  EXPECT_EQ(compare_output(add_offset(-1, 5)), "passed");
  EXPECT_EQ(compare_output(add_offset(1.125F, 5)),
            "by 9 quantization steps at element 5, beyond the 8 that rounding explains");
  EXPECT_EQ(compare_output(add_offset(0.5F, 0, 64)),
            "by a mean offset of 4 quantization steps, beyond the 3 that rounding explains");
  EXPECT_THAT(compare_output(add_offset(0.125F, 5), 0),
              HasSubstr("at element 5, beyond the tolerance of 0 (rounding)"));
}

TEST_F(OutputComparisonTest, ConcatInputsUseSeparateQuantizationScales) {
  load_model(make_quantized_model(R"(b = QuantizeLinear(x, fine, zero)  c = DequantizeLinear(b, fine, zero)
                                     real = Tanh(x)  y = Concat<axis = 1>(logits, c, real))"));
  EXPECT_EQ(compare_output(add_offset(0.5F, 0)), "passed");
  EXPECT_EQ(compare_output(add_offset(0.25F, 64)), "passed");
  EXPECT_THAT(compare_output(add_offset(0.5F, 64)), HasSubstr("by 16 quantization steps at element 64"));
  EXPECT_THAT(compare_output(add_offset(0.01F, 128)), AllOf(HasSubstr("part 'real'"), Not(HasSubstr("rounding"))));
}

TEST_F(OutputComparisonTest, ConstantFactorScalesQuantizationStep) {
  load_model(make_quantized_model("rows = Reshape(logits, halves)  y = Mul(rows, gains)"));
  EXPECT_THAT(compare_output(add_offset(1.25F, 31)), HasSubstr("by 10 quantization steps"));
  EXPECT_EQ(compare_output(add_offset(10, 32)), "passed");
}

TEST_F(OutputComparisonTest, SmallErrorAfterQuantizationIsAttributedToRounding) {
  load_model(make_quantized_model("y = Softmax(logits)"));
  EXPECT_THAT(compare_output(add_offset(0.001F, 0)), HasSubstr("(rounding)"));
  EXPECT_THAT(compare_output(add_offset(1, 0)), AllOf(HasSubstr("at element 0"), Not(HasSubstr("rounding"))));
}

TEST_F(OutputComparisonTest, NonFiniteValuesMatchOnlyThemselvesAndSetNoScale) {
  for (const char* nodes : {"y = Tanh(x)", "y = Identity(logits)"}) {
    load_model(make_quantized_model(nodes));
    std::ranges::copy(std::vector{std::nanf(""), kInfinity, -kInfinity}, actual.values<float>().begin());
    EXPECT_EQ(compare_output(add_offset(1e-6F, 3)), "passed");
    EXPECT_THAT(compare_output(add_offset(2, 3)), HasSubstr("at element 3,"));
    EXPECT_THAT(compare_output(add_offset(std::nanf(""), 3)),
                AllOf(HasSubstr("at element 3,"), HasSubstr("should be nan")));
    Tensor expected = add_offset(0, 0);
    expected.values<float>()[1] = -kInfinity;
    EXPECT_EQ(compare_output(expected), "at element 1, which is inf and should be -inf");
    expected.values<float>()[0] = 0;
    EXPECT_EQ(compare_output(expected, 1), "at element 0, which is nan and should be 0");
  }
}

TEST_F(OutputComparisonTest, RunRejectsDetectorWithOffsetScores) {
  load_model(kDetectorModel);
  EXPECT_TRUE(run_with_expected_output(add_offset(0.01F, 0, 2)).is_success());
  expect_failure(run_with_expected_output(add_offset(0.04F, 2, 2)), 1, {"in its part '", "Check --input"});
}

TEST_F(OutputComparisonTest, RunAttributesOneStepErrorToRounding) {
  load_model(make_quantized_model("y = Identity(logits)"));
  const ProcessResult result = run_with_expected_output(add_offset(0.125F, 5));
  EXPECT_TRUE(result.is_success()) << result.err;
  EXPECT_THAT(result.out, HasSubstr("largest error 1 quantization step; rounding is the likely cause"));
  EXPECT_THAT(run_with_expected_output(add_offset(0.125F, 5), {"--tolerance", "0"}).err,
              AllOf(HasSubstr("Rounding is the likely cause"), Not(HasSubstr("--input"))));
}

}  // namespace
}  // namespace hone::cli
