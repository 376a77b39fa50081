// These tests compare the Gather, TopK and resampling kernels with the reference evaluator.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "aot/library.h"
#include "graph/reference/evaluator.h"
#include "harness/benchmark/model_benchmark.h"
#include "schedules/search_space.h"
#include "support/files.h"
#include "tests/generators/model_check.h"
#include "tests/generators/special_floats.h"

namespace hone::generators {
namespace {

// A graph under construction with its inputs, for one target.
class GraphCase {
 public:
  explicit GraphCase(Target target) : target_(std::move(target)), device_(open_test_device(target_)) {}

  Graph graph;

  // Returns a tensor of uniform values in [low, high), which are rounded down unless `type` is float32.
  Tensor make_random_tensor(DType type, const Shape& shape, double low, double high) {
    std::uniform_real_distribution<double> distribution(low, high);
    return generate_tensor(type, shape, [&](std::int64_t) {
      return type == DType::f32 ? distribution(random_) : std::floor(distribution(random_));
    });
  }

  ValueId add_input(const Tensor& tensor) {
    inputs_.push_back(tensor);
    const Quantization quantization = tensor.type() == DType::u8 ? Quantization{0.5F, 7} : Quantization{};
    return graph.add_input(get_next_name(), tensor.type(), tensor.shape(), quantization);
  }
  ValueId add_image(const Shape& shape) { return add_input(make_random_tensor(DType::f32, shape, -1, 1)); }
  ValueId add_constant(const Tensor& tensor) { return graph.add_constant(get_next_name(), tensor); }
  ValueId add_node(const Operator& op, const std::vector<ValueId>& operands) {
    return graph.add_node(get_next_name(), op, operands);
  }
  void add_output(ValueId value) { graph.add_output(get_next_name() + "_output", value); }

  void check_graph() { check_model(graph, inputs_, target_, *device_, random_); }

  // Runs the graph as a library with the default schedules, and compares every output element with the reference's.
  harness::LibraryResult check_library() {
    const Model model = make_model(graph);
    const auto requests = make_requests(model, [&](const Layer&, const Workload& workload) -> Schedule {
      return rank_schedules(workload, target_, device_->info(), 1, MathMode::fp32).front();
    });
    const TemporaryDirectory directory;
    const aot::EmittedLibrary library =
        aot::emit_library(model, {{{target_, compile_plan(requests, target_)}}}, {"net"}, directory.path());
    harness::LibraryResult result = harness::run_library({model, target_, *device_, 1, inputs_}, library, {0, 0});
    const Tensor expected = evaluate_graph(graph, inputs_).front();
    for (std::int64_t i = 0; i < count_elements(expected.shape()); ++i) {
      const float value = result.outputs.front().get_float(i);
      const float reference = expected.get_float(i);
      EXPECT_TRUE(value == reference || std::abs(value - reference) < 1e-5 ||
                  (std::isnan(value) && std::isnan(reference)))
          << "element " << i << " is " << value << ", expected " << reference;
    }
    return result;
  }

 private:
  [[nodiscard]] std::string get_next_name() const { return "value" + std::to_string(graph.values.size()); }

  Target target_;
  std::unique_ptr<harness::Device> device_;
  std::vector<Tensor> inputs_;
  std::mt19937 random_{1};
};

// Calls define_graph(graph_case, test_case) for each of `cases` and checks the graph. The cases rotate over the test
// targets, beginning with the GPUs.
void check_cases(const auto& cases, const auto& define_graph) {
  std::vector<Target> targets = get_test_targets();
  std::ranges::rotate(targets, std::ranges::find_if(targets, &Target::is_gpu));
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const Target& target = targets[i % targets.size()];
    SCOPED_TRACE("case " + std::to_string(i) + " on " + target.name);
    GraphCase graph_case(target);
    graph_case.add_output(define_graph(graph_case, cases[i]));
    graph_case.check_graph();
  }
}

TEST(GatherKernel, MatchesReference) {
  struct Case {
    Gather op;
    DType index_type;
    Shape indices;
    DType data_type;
    Shape data;
    bool is_constant = false;
  };
  const std::vector<Case> cases{
      {{2}, DType::i64, {2, 1, 5, 1}, DType::f32, {2, 3, 7, 12}},
      {{2}, DType::i64, {1, 2, 5, 1}, DType::u8, {1, 1, 9, 8}},
      {{3}, DType::i32, {1, 1, 3, 19}, DType::i64, {1, 2, 3, 5}},
      {{2}, DType::i64, {1, 1, 6, 1}, DType::i64, {1, 1, 4, 3}, true},
      {{2, {3, 4}}, DType::i64, {1, 2, 5, 2}, DType::f32, {1, 2, 12, 21}},
      {{2}, DType::i32, {1, 2, 4, 5}, DType::boolean, {1, 2, 6, 5}},
      {{3}, DType::i64, {1, 1, 2, 9}, DType::f32, {1, 1, 1, 30}, true},
  };
  check_cases(cases, [](GraphCase& graph, const Case& c) {
    const auto size = static_cast<double>(c.op.coordinate_sizes.empty() ? c.data[c.op.axis] : c.op.coordinate_sizes[0]);
    const double limit = c.data_type == DType::i64 ? 0x1p52 : c.data_type == DType::boolean ? 2 : 256;
    const Tensor data = graph.make_random_tensor(c.data_type, c.data, 0, limit);
    return graph.add_node(c.op, {graph.add_input(graph.make_random_tensor(c.index_type, c.indices, -size, size)),
                                 c.is_constant ? graph.add_constant(data) : graph.add_input(data)});
  });
}

TEST(TopKKernel, MatchesReferenceWithTies) {
  struct Case {
    TopK op;
    DType type;
    Shape shape;
  };
  const std::vector<Case> cases{
      {{300}, DType::f32, {1, 1, 2, 4500}},      {{20, false}, DType::i64, {1, 1, 2, 300}},
      {{300}, DType::f32, {1, 1, 1, 24000}},     {{37, false}, DType::i64, {1, 1, 3, 37}},
      {{5, false}, DType::i32, {1, 1, 2, 1000}}, {{1}, DType::f32, {2, 5, 7, 3}},
  };
  check_cases(cases, [](GraphCase& graph, const Case& c) {
    // The values repeat, and those of int64 differ in both halves.
    const Tensor levels = graph.make_random_tensor(DType::i32, c.shape, -40, 40);
    const double step = c.type == DType::i64 ? 0x1p30 : 1;
    const Tensor values = generate_tensor(c.type, c.shape, [&](std::int64_t i) { return step * levels.get_float(i); });
    const ValueId indices = graph.add_node(c.op, {graph.add_input(values)});
    if (c.op.is_largest) return indices;
    return graph.add_node(kAdd,
                          {indices, graph.add_constant(graph.make_random_tensor(DType::i64, {c.op.count}, 0, 9))});
  });
}

TEST(GridSampleKernel, MatchesReference) {
  using enum SampleMode;
  using enum SamplePadding;
  const std::vector<std::pair<GridSample, Shape>> cases{
      {{cubic, reflection}, {2, 4, 5, 8}}, {{nearest, border, true}, {2, 4, 5, 4}},
      {{linear, zeros}, {2, 6, 5, 32}},    {{linear, reflection, true}, {2, 1, 3, 21}},
      {{nearest, zeros}, {2, 3, 4, 3}},    {{cubic, border, true}, {2, 5, 4, 9}},
  };
  check_cases(cases, [](GraphCase& graph, const auto& c) {
    const Tensor grid = graph.make_random_tensor(DType::f32, {2, 7, 9, 2}, -2, 2);
    return graph.add_node(c.first, {graph.add_image(c.second),
                                    c.first.aligns_corners ? graph.add_constant(grid) : graph.add_input(grid)});
  });
}

TEST(AxisFilterKernel, MatchesReference) {
  struct Case {
    int axis;
    std::int64_t tap_count;
    Shape shape;
  };
  const std::vector<Case> cases{
      {1, 4, {2, 5, 3, 8}}, {2, 11, {1, 2, 12, 3}}, {2, 4, {2, 3, 5, 37}}, {1, 13, {2, 9, 4, 5}}};
  check_cases(cases, [](GraphCase& graph, const Case& c) {
    const Shape table{7, c.tap_count};
    const auto size = static_cast<double>(c.shape[c.axis]);
    const ValueId indices = graph.add_constant(graph.make_random_tensor(DType::i32, table, 0, size));
    const ValueId weights = graph.add_constant(graph.make_random_tensor(DType::f32, table, -1, 1));
    return graph.add_node(kRelu, {graph.add_node(AxisFilter{c.axis}, {graph.add_image(c.shape), indices, weights})});
  });
}

// These tests cover the code that differs between CPUs and GPUs, on values that random inputs lack.
class IndexingLibrary : public testing::TestWithParam<const char*> {
 protected:
  GraphCase graph_{parse_target(GetParam())};
};

TEST_P(IndexingLibrary, ReportsIndexOutOfRange) {
  for (const double index : {-5.0, 4.0, -6.0, 5.0, 0x1p32}) {
    GraphCase graph(parse_target(GetParam()));
    const Tensor indices =
        generate_tensor(DType::i64, {1, 1, 3, 1}, [&](std::int64_t i) { return i == 1 ? index : 2; });
    graph.add_output(graph.add_node(Gather{2}, {graph.add_input(indices), graph.add_image({1, 1, 5, 4})}));
    EXPECT_EQ(graph.check_library().has_invalid_index, index < -5 || index > 4) << index;
  }
}

TEST_P(IndexingLibrary, SortsNanAndSignedZeros) {
  constexpr std::array kValues{0.0F, -kNan, -0.0F, kInfinity, 1e-40F, kNan, 0.0F, -kInfinity, -1.0F, -0.0F};
  const Tensor values = generate_tensor(DType::f32, {1, 1, 1, 10}, [&](std::int64_t i) { return kValues.at(i); });
  graph_.add_output(graph_.add_node(TopK{10}, {graph_.add_input(values)}));
  const Tensor indices = graph_.check_library().outputs.front();
  EXPECT_TRUE(std::ranges::equal(indices.values<std::int64_t>(), std::array{1, 5, 3, 4, 0, 2, 6, 9, 8, 7}));
}

TEST_P(IndexingLibrary, SamplesZeroPaddingBesideNonFiniteValues) {
  constexpr std::array kCoordinates{kNan, kInfinity, -kInfinity, 1e20F, -3e9F, 2.0F, -0.9F, 0.9F};
  const Tensor grid = generate_tensor(DType::f32, {1, 8, 8, 2},
                                      [&](std::int64_t i) { return kCoordinates.at(i % 2 == 0 ? i / 2 % 8 : i / 16); });
  const Tensor image = generate_tensor(DType::f32, {1, 2, 2, 3},
                                       [](std::int64_t i) { return std::array{kNan, kInfinity, 2.0F}.at(i % 3); });
  graph_.add_output(graph_.add_node(GridSample{}, {graph_.add_input(image), graph_.add_input(grid)}));
  const Tensor result = graph_.check_library().outputs.front();
  constexpr std::int64_t kPaddingElement = std::int64_t{3} * ((6 * 8) + 5);  // This is the point x = 2, y = -0.9.
  EXPECT_EQ(result.get_float(kPaddingElement), 0);
}

TEST_P(IndexingLibrary, UpsamplesBilinearly) {
  const auto make_taps = [](int input_size, int output_size) {
    std::vector<InterpolationTap> taps(output_size);
    for (int i = 0; i < output_size; ++i) {
      const float position = static_cast<float>(i * (input_size - 1)) / static_cast<float>(output_size);
      taps[i] = {static_cast<int>(position), static_cast<int>(position) + 1, position - std::floor(position)};
    }
    return taps;
  };
  graph_.add_output(graph_.add_node(Resample{make_taps(4, 13), make_taps(5, 11)}, {graph_.add_image({2, 4, 5, 21})}));
  graph_.check_library();
}

INSTANTIATE_TEST_SUITE_P(Targets, IndexingLibrary, testing::Values("host", "host-cuda"));

}  // namespace
}  // namespace hone::generators
