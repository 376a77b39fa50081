// Tests the import of reductions and normalizations of channels-last tensors, against direct float64 formulas.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "graph/model.h"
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
using GroupFunction = std::function<Values(const Values&)>;

Tensor make_input(const Shape& shape) {
  Tensor x(DType::f32, shape);
  std::minstd_rand random(1);
  for (float& value : x.values<float>()) value = (static_cast<float>(random() % 65'536) / 16'384) - 2;
  return x;
}

// Imports `body`, which computes y from `image`, a channels-last tensor that equals the input.
Graph import_image_model(const Shape& shape, const std::string& body, int opset = 17) {
  return import_text(fmt::format("(float[{}] x) => (float[] y) {{ image = MaxPool<kernel_shape = [1,1]>(x) {} }}",
                                 fmt::join(shape, ","), body),
                     opset);
}

// Applies `function` to each group of elements of `x` that differ only along `axes`. If it returns one value, the
// result has one element for each group; otherwise it has the shape of `x`.
Values map_groups(const Tensor& x, const std::vector<int>& axes, const GroupFunction& function) {
  const Shape strides = compute_strides(x.shape());
  std::map<std::int64_t, std::vector<std::int64_t>> groups;
  for (std::int64_t i = 0; i < count_elements(x.shape()); ++i) {
    std::int64_t first = i;
    for (const int axis : axes) first -= i / strides[axis] % x.shape()[axis] * strides[axis];
    groups[first].push_back(i);
  }
  Values result;
  for (const auto& [first, elements] : groups) {
    Values values(elements.size());
    std::ranges::transform(elements, values.begin(), [&](std::int64_t i) { return x.get_float(i); });
    values = function(values);
    if (values.size() == 1) {
      result.push_back(values[0]);
      continue;
    }
    result.resize(count_elements(x.shape()));
    for (std::size_t i = 0; i < elements.size(); ++i) result[elements[i]] = values[i];
  }
  return result;
}

double compute_sum(const Values& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

Values normalize_rms(Values values) {
  const double mean_square =
      std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / static_cast<double>(values.size());
  for (double& x : values) x /= std::sqrt(mean_square + 0.25);
  return values;
}

Values normalize_layer(Values values) {
  const double mean = compute_sum(values) / static_cast<double>(values.size());
  for (double& x : values) x -= mean;
  return normalize_rms(values);
}

// Returns the output of `graph` after the passes.
Values evaluate_model(const Graph& graph, const Tensor& x) {
  return to_doubles(evaluate_graph(make_model(graph).graph, {&x, 1}).front());
}

// Counts the layers, other than elementwise ones, that are of one of `Kinds` and have at least `size` results.
template <class... Kinds>
std::int64_t count_layers(const Graph& graph, std::int64_t size = 1) {
  const Model model = make_model(graph);
  return std::ranges::count_if(model.layers, [&](const Layer& layer) {
    return is_any_of<Kinds...>(layer.nodes[0].op) && count_elements(model.graph.values[layer.output].shape) >= size;
  });
}

TEST(ImportedReductions, SumEverySetOfAxesWithoutTransposing) {
  const Tensor x = make_input({2, 5, 3, 4});
  for (unsigned mask = 1; mask < 16; ++mask) {
    std::vector<int> axes;
    for (int axis = 0; axis < 4; ++axis) {
      if ((mask >> axis) % 2 == 1) axes.push_back(axis);
    }
    const Graph graph =
        import_image_model(x.shape(), fmt::format("y = ReduceSum<axes = [{}]>(image)", fmt::join(axes, ",")), 11);
    const Values expected = map_groups(x, axes, [](const Values& values) { return Values{compute_sum(values)}; });
    EXPECT_THAT(evaluate_model(graph, x), Pointwise(DoubleNear(1e-5), expected)) << mask;
    EXPECT_EQ(count_layers<StridedCopy>(graph, count_elements(x.shape())), 1) << "only the input is copied";
  }
}

TEST(ImportedReductions, DivideAWholeTensorAmongTasks) {
  const Tensor x = make_input({1, 4, 64, 80});
  const Graph graph = import_image_model(x.shape(), "y = ReduceMin(image)");
  EXPECT_THAT(evaluate_model(graph, x), ElementsAre(std::ranges::min(x.values<float>())));
  EXPECT_EQ(count_layers<Reduce>(graph, 64), 1);
}

TEST(ImportedReductions, IndexAnAxisThatIsNotContiguousInMemory) {
  const Tensor x = make_input({2, 5, 3, 4});
  const auto find_maximum = [](const Values& values) {
    return Values{static_cast<double>(std::ranges::max_element(values) - values.begin())};
  };
  EXPECT_EQ(evaluate_model(import_image_model(x.shape(), "flat = Flatten(image) y = ArgMax<axis = 1>(flat)"), x),
            map_groups(x, {1, 2, 3}, find_maximum));
  EXPECT_EQ(evaluate_model(import_image_model(x.shape(), "y = ArgMax<axis = 2>(image)"), x),
            map_groups(x, {2}, find_maximum));
}

TEST(ImportedReductions, AccumulateAlongEachAxis) {
  const Tensor x = make_input({2, 5, 3, 4});
  const auto accumulate = [](Values values) {
    std::exclusive_scan(values.rbegin(), values.rend(), values.rbegin(), 0.0);
    return values;
  };
  for (int axis = 0; axis < 4; ++axis) {
    const Graph graph = import_image_model(
        x.shape(),
        fmt::format("axis = Constant<value_int = {}>() y = CumSum<exclusive = 1, reverse = 1>(image, axis)", axis));
    EXPECT_THAT(evaluate_model(graph, x), Pointwise(DoubleNear(1e-5), map_groups(x, {axis}, accumulate))) << axis;
  }
}

TEST(ImportedReductions, HandleInfinityAndNan) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Tensor x = make_tensor<float>({4, 2}, {-kInfinity, -kInfinity, 0, kInfinity, 1000, 1000, 1, std::nanf("")});
  const auto evaluate_node = [&](const std::string& node) {
    return evaluate_model(import_text(fmt::format("(float[4,2] x) => (float[] y) {{ y = {}(x) }}", node)), x);
  };
  EXPECT_THAT(evaluate_node("ReduceLogSumExp<axes = [1]>"),
              ElementsAre(-kInfinity, kInfinity, DoubleNear(1000 + std::log(2), 1e-4), testing::IsNan()));
  EXPECT_THAT(evaluate_node("ReduceMin<axes = [1]>"), ElementsAre(-kInfinity, 0, 1000, testing::IsNan()));
  EXPECT_THAT(evaluate_node("ArgMax<axis = 1>"), ElementsAre(0, 1, 0, 1));
  EXPECT_THAT(evaluate_node("ArgMin<axis = 1, select_last_index = 1>"), ElementsAre(1, 0, 1, 1));
}

TEST(ImportedReductions, TruncateTheMeanOfIntegersOnce) {
  const Graph graph = import_text("(int32[2,2,2] x) => (int32[] y) { y = ReduceMean<axes = [0,2]>(x) }");
  EXPECT_THAT(evaluate_model(graph, make_tensor<int>({2, 2, 2}, {1, 2, -1, -2, 0, 1, -3, -5})), ElementsAre(1, -2));
}

TEST(ImportedNorms, KeepPyTorchGroupNormChannelsLast) {
  const Tensor x = make_input({2, 6, 64, 48});
  const Graph graph = import_image_model(x.shape(), R"(
      groups = Constant<value_ints = [0, 2, -1]>()  shape = Shape(image)  grouped = Reshape(image, groups)
      scale = Constant<value_floats = [3.0, 3.0]>()  offset = Constant<value_floats = [1.0, 1.0]>()
      normalized = InstanceNormalization<epsilon = 0.25>(grouped, scale, offset)
      restored = Reshape(normalized, shape)  y = Relu(restored))");
  Values expected = map_groups(x.reshape({2, 2, 3, 64, 48}), {2, 3, 4}, normalize_layer);
  for (double& y : expected) y = std::max((3 * y) + 1, 0.0);
  EXPECT_THAT(evaluate_model(graph, x), Pointwise(DoubleNear(1e-5), expected));
  EXPECT_EQ(count_layers<StridedCopy>(graph, 1000), 2) << "only the input and the output are copied";
  EXPECT_EQ(count_layers<Elementwise>(graph, 1000), 1);
}

TEST(ImportedNorms, SumNeighboringChannelsOfAnEvenWindow) {
  const Tensor x = make_tensor<float>({1, 3, 1, 1}, {1, 2, 3});
  const Graph graph = import_image_model(x.shape(), "y = LRN<size = 2, alpha = 2.0, beta = 1.0, bias = 0.0>(image)");
  EXPECT_THAT(evaluate_model(graph, x), Pointwise(DoubleNear(1e-6), Values{1.0 / 5, 2.0 / 13, 3.0 / 9}));
}

TEST(ImportedNorms, RecognizeDecomposedForms) {
  const Tensor x = make_input({2, 5, 3, 5});
  const auto check_form = [&](const std::string& body, const GroupFunction& normalize, int reduce_count) {
    SCOPED_TRACE(body);
    const Graph graph = import_image_model(x.shape(), R"(
        two = Constant<value_float = 2.0>()  epsilon = Constant<value_float = 0.25>()
        mean = ReduceMean<axes = [1]>(image)  centered = Sub(image, mean)  )" +
                                                          body);
    EXPECT_THAT(evaluate_model(graph, x), Pointwise(DoubleNear(1e-5), map_groups(x, {1}, normalize)));
    EXPECT_EQ(count_layers<Reduce>(graph), reduce_count);
  };
  const std::string deviation =
      " variance = ReduceMean<axes = [1]>(squares)  sum = Add(variance, epsilon)  deviation = Sqrt(sum) ";
  check_form("squares = Pow(centered, two)" + deviation + "y = Div(centered, deviation)", normalize_layer, 0);
  check_form("squares = Mul(centered, centered)" + deviation +
                 "again = Sub(image, mean)  scale = Reciprocal(deviation)  y = Mul(scale, again)",
             normalize_layer, 0);
  check_form("squares = Pow(image, two)" + deviation + "y = Div(image, deviation)", normalize_rms, 0);
  // The numerator is not the value whose squares are averaged, so this form is not a norm.
  const auto divide_by_deviation = [](Values values) {
    const Values normalized = normalize_layer(values);
    const double scale = (normalized[1] - normalized[0]) / (values[1] - values[0]);
    for (double& value : values) value *= scale;
    return values;
  };
  check_form("squares = Pow(centered, two)" + deviation + "y = Div(image, deviation)", divide_by_deviation, 2);
}

TEST(ImportedNorms, RejectInvalidAttributes) {
  const auto import_node = [](const std::string& node) {
    return import_text(fmt::format("(float[1,6,2,2] x, float[3] S) => (float[] y) {{ y = {} }}", node), 21);
  };
  EXPECT_REJECTED(import_node("GroupNormalization<num_groups = 4>(x, S, S)"), "does not divide its 6 channels");
  EXPECT_REJECTED(import_node("GroupNormalization<num_groups = 3>(x, S, S)"), "must have 6 elements");
  EXPECT_REJECTED(import_node("LpNormalization<p = 3>(x)"), "must be 1 or 2");
  EXPECT_REJECTED(import_node("LRN<size = 0>(x)"), "must be at least 1");
}

}  // namespace
}  // namespace hone::importer
