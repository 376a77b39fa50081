// Tests the depthwise and pool kernels of CPUs with seeded random windows and schedules.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <random>
#include <tuple>
#include <vector>

#include "schedules/search_space.h"
#include "tests/generators/footprint_check.h"
#include "tests/generators/model_check.h"
#include "tests/generators/random_graph.h"

namespace hone::generators {
namespace {

// Returns a model of one depthwise layer. Quantized weights alternate between their extremes and other values.
Model build_depthwise_model(DType type, const Shape& shape, const Window& window, int zero_point) {
  const bool is_quantized = type == DType::u8;
  const auto make_quantization = [&](float scale, int zero) {
    return is_quantized ? Quantization{scale, zero} : Quantization{};
  };
  const auto get_weight = [&](std::int64_t i) {
    const auto value = static_cast<double>(i % 2 == 0 ? i / 2 % 2 * 255 : i * 37 % 256);
    return is_quantized ? value : (value - 100) / 200;
  };
  Graph graph;
  const ValueId input = graph.add_input("x", type, shape, make_quantization(1, zero_point));
  const ValueId weights =
      graph.add_constant("w", generate_tensor(type, {shape[3], window.y.size, window.x.size, 1}, get_weight),
                         make_quantization(1, 255 - zero_point));
  const auto output_scale = static_cast<float>(250 * window.y.size * window.x.size);
  graph.add_output("y", graph.add_node("y", Conv{window, static_cast<int>(shape[3])}, {input, weights},
                                       make_quantization(output_scale, 128)));
  return make_model(graph);
}

class WindowSampler : public RandomSampler {
 public:
  using RandomSampler::RandomSampler;

  Model sample_model(DType type) {
    Shape shape{sample_choice({1, 2}), 0, 0, sample_choice({5, 16, 21, 64})};
    const Window window{sample_axis(shape[1]), sample_axis(shape[2])};
    return build_depthwise_model(type, shape, window, sample_choice({0, 96, 255}));
  }

  // A random walk over neighbors reaches the prefetches, which rank_schedules never lists.
  Schedule sample_schedule(const Workload& workload, const Target& target, const DeviceInfo& device) {
    const std::vector<Schedule> ranked = rank_schedules(workload, target, device, 2, MathMode::fp32);
    Schedule schedule = ranked[sample_index(ranked.size())];
    for (int step = 0; step < 3; ++step) {
      const std::vector<Schedule> neighbors = get_neighbors(workload, schedule, target, MathMode::fp32);
      schedule = neighbors[sample_index(neighbors.size())];
    }
    return schedule;
  }

 private:
  // Also sets `input_size`, so that the output is not empty.
  WindowAxis sample_axis(std::int64_t& input_size) {
    WindowAxis axis{.size = sample_choice({1, 2, 3, 3, 4, 5, 7, 11}),
                    .stride = sample_choice({1, 1, 1, 2, 2, 3}),
                    .dilation = sample_choice({1, 1, 1, 2, 5})};
    const auto dilated_size = static_cast<int>(axis.get_dilated_size());
    axis.pad_before = sample_index(dilated_size);
    axis.pad_after = sample_index(dilated_size);
    input_size = std::max(0, dilated_size - axis.pad_before - axis.pad_after - 1) + sample_choice({1, 6, 13, 30});
    return axis;
  }
};

class RandomWindows : public testing::TestWithParam<std::tuple<const char*, DType>> {};

TEST_P(RandomWindows, DepthwiseMatchesReference) {
  const auto [target_name, type] = GetParam();
  const Target target = parse_target(target_name);
  const auto device = open_test_device(target);
  const bool is_host = target.architecture == parse_target("host").architecture;
  std::mt19937 random = make_test_random({is_host ? 1 : 0, static_cast<int>(type)});
  WindowSampler sampler(random);
  for (int i = 0; i < (is_host ? 12 : 3); ++i) {
    const Model model = sampler.sample_model(type);
    const Workload workload = get_tested_workload(model);
    const aot::KernelRequest request{workload, sampler.sample_schedule(workload, target, device->info())};
    SCOPED_TRACE(describe_request(request));
    const aot::Kernel kernel = compile_plan({request}, target).front().kernel;
    EXPECT_EQ(find_kernel_error(model, find_tested_layer(model), kernel, target, *device), "");
    if (is_host) run_within_footprints(model, find_tested_layer(model), kernel.run);
  }
}

INSTANTIATE_TEST_SUITE_P(OnCpus, RandomWindows,
                         testing::Combine(testing::Values("host", "arm-64-linux-armv8a"),
                                          testing::Values(DType::f32, DType::u8)));

}  // namespace
}  // namespace hone::generators
