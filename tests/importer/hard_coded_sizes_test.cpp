// Files with static dimensions, at other shapes. Each image must get the result that the file gives it.
#include <fmt/format.h>

#include <ranges>
#include <string>
#include <vector>

#include "tests/importer/dynamic_helpers.h"

namespace hone::importer {
namespace {

using namespace test;
using testing::AllOf;
using testing::HasSubstr;

// Returns a model whose constant `t` is `list`.
std::string make_model(std::string_view nodes, const Shape& list = {0}, std::string_view sizes = "1,4,6,8") {
  return fmt::format(
      "(float[{}] x, float[4,4,3,3] K, float[1,1,4] P) => (float[1,2,3] y) "
      "<int64[{}] t = {{{}}}, int64[1] l0 = {{0}}, int64[1] l2 = {{2}}, int64[3] tokens = {{1, 4, -1}}> {{ {} }}",
      sizes, list.size(), fmt::join(list, ", "), nodes);
}

void expect_independent_images(const std::string& text) {
  SCOPED_TRACE(text);
  const Graph declared = import_with_request(text, {});
  Shape shape = declared.inputs[0].shape;
  const std::int64_t declared_count = count_elements(shape);
  shape[0] *= 3;
  const std::vector<double> input = make_noise_values(shape);
  std::vector<double> expected;
  for (const auto images : input | std::views::chunk(declared_count))
    expected.append_range(evaluate_outputs(declared, {std::vector<double>(std::from_range, images)})[0]);

  const int batch = static_cast<int>(shape[0]);
  for (const Graph& graph : {import_with_request(text, {.path = {}, .batch = batch}),
                             import_with_request(text, {.path = {}, .batch = batch, .is_dynamic = true}),
                             resize_input(import_with_request(text, {.path = {}, .is_dynamic = true}), shape)}) {
    expect_near(evaluate_outputs(graph, {input})[0], expected);
  }
}

TEST(HardCodedSizes, ConstantsFollowTheBatch) {
  expect_independent_images(make_model("a = GlobalAveragePool(x) y = Reshape(a, t)", {1, 4}));
  expect_independent_images(make_model("a = GlobalAveragePool(x) y = Reshape(a, t)", {2, 4}, "2,4,6,8"));
  expect_independent_images(make_model("a = Reshape(x, t) y = Softmax(a)", {1, -1}));
  expect_independent_images(make_model("a = Reshape(x, t) y = Softmax<axis = 1>(a)", {-1, 2, 24}));
  expect_independent_images(make_model("a = Reshape(x, t) y = Softmax<axis = 1>(a)", {4, 6, 8}));
  expect_independent_images(make_model("y = Resize(x, , , t)", {1, 4, 9, 9}));
  expect_independent_images(make_model(
      "a = GlobalMaxPool(x) b = Reshape(a, t) c = Constant<value = int64[1,4] {0,1,2,3}>() y = Gather(b, c)", {-1}));
  expect_independent_images(
      make_model("a = Reshape(x, tokens) b = Transpose<perm = [0,2,1]>(a) y = Concat<axis = 1>(P, b)"));
}

TEST(HardCodedSizes, AnotherBatchNeedsNoDynamicKernel) {
  expect_independent_images(make_model("a = Reshape(x, t) b = Transpose<perm = [0,2,1]>(a) y = Mul(b, P)", {1, 4, 48}));
  for (const char* nodes : {"a = Reshape(x, tokens) b = Transpose<perm = [0,2,1]>(a) y = MatMul(a, b)",
                            R"(y = Resize<mode = "cubic">(x, , , t))"}) {
    const std::string text = make_model(nodes, {1, 4, 9, 9});
    EXPECT_EQ(import_with_request(text, {.path = {}, .batch = 3}).outputs[0].shape[0], 3);
  }
}

TEST(HardCodedSizes, RejectsABatchWhoseImagesWouldMix) {
  for (const std::string& text : {
           make_model("a = Reshape(x, t) y = Softmax<axis = 0>(a)", {4, 48}),
           make_model("a = Reshape(x, t) y = ReduceMean(a, l0)", {4, 48}),
           make_model("a = Reshape(x, t) y = Concat<axis = 0>(a, a)", {4, 48}),
           make_model("a = Reshape(x, t) y = Gather(a, l2)", {4, 48}),
           make_model("a = GlobalMaxPool(x) b = Reshape(a, t) c = Constant<value = int64[4] {1,0,2,3}>() "
                      "y = Gather(b, c)",
                      {-1}),
           make_model("a = Reshape(x, t) b = Transpose(a) y = MatMul(a, b)", {4, 48}),
           make_model("a = Transpose<perm = [1,0,2,3]>(x) y = Flatten<axis = 2>(a)"),
       }) {
    EXPECT_THAT(capture_user_error([&] { import_with_request(text, {.path = {}, .batch = 2}); }),
                AllOf(HasSubstr("conflicts with --batch 2: node 'y'"), HasSubstr("needs a batch of 1")))
        << text;
  }
}

TEST(HardCodedSizes, AnotherShapeEqualsAnExportAtThatShape) {
  const Shape shape{2, 4, 5, 3};
  const std::vector<double> input = make_noise_values(shape);
  const std::string nodes = "a = Conv<pads = [1,1,1,1]>(x, K) y = Reshape(a, t)";
  const std::vector<double> expected =
      evaluate_outputs(import_with_request(make_model(nodes, {2, 4, -1}, "2,4,5,3"), {}), {input})[0];
  const std::string text = make_model(nodes, {1, 4, -1});
  for (const Graph& graph : {import_with_request(text, {.path = {}, .shapes = {{"x", shape}}}),
                             resize_input(import_with_request(text, {.path = {}, .is_dynamic = true}), shape)}) {
    EXPECT_EQ(graph.outputs[0].shape, (Shape{2, 4, 15}));
    expect_near(evaluate_outputs(graph, {input})[0], expected);
  }
}

TEST(HardCodedSizes, ConstantsThatMayHoldTheImageSizeFixIt) {
  for (const std::string& text : {
           make_model("y = Resize(x, , , t)", {1, 4, 12, 16}),
           make_model("y = Reshape(x, t)", {1, 4, 48}),
           make_model("y = Reshape(x, t)", {1, -1, 16}),
           make_model("y = Slice(x, l0, t, l2)", {3}),
           make_model("y = Gather<axis = 2>(x, t)", {5}),
           make_model("y = AveragePool<kernel_shape = [6,8]>(x)"),
           make_model("y = MaxPool<kernel_shape = [6,8], strides = [6,8]>(x)"),
       }) {
    SCOPED_TRACE(text);
    EXPECT_THAT(capture_user_error([&] { import_with_request(text, {.path = {}, .shapes = {{"x", {1, 4, 12, 8}}}}); }),
                AllOf(HasSubstr("conflicts with --shape 1x4x12x8: node 'y'"), HasSubstr("needs a height of 6")));
    const Graph graph = import_with_request(text, {.path = {}, .is_dynamic = true});
    EXPECT_EQ(graph.symbols.front().name, "batch");
    EXPECT_THAT(list_fixed_axes(graph), testing::Contains(testing::StartsWith("2: node 'y'")));
  }
}

TEST(HardCodedSizes, ReportsObstaclesThatNoSizeCauses) {
  EXPECT_REJECTED(import_with_request(make_model("y = Atanh(x)"), {.path = {}, .batch = 2}),
                  "node 'y' (Atanh): Hone does not support this operator");
  EXPECT_REJECTED(import_with_request(make_model("y = Conv(x, K)"), {.path = {}, .shapes = {{"x", {1, 5, 6, 8}}}}),
                  "input 'x' is declared as 1x4x6x8, which conflicts with --shape 1x5x6x8.");
}

}  // namespace
}  // namespace hone::importer
