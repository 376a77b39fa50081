// Tests the kernels of the elementwise operators: their accuracy on floats, and their exactness on other types.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <random>
#include <ranges>
#include <string>
#include <vector>

#include "aot/library.h"
#include "graph/ir/integer_ops.h"
#include "graph/reference/evaluator.h"
#include "harness/benchmark/model_benchmark.h"
#include "schedules/search_space.h"
#include "support/files.h"
#include "tests/generators/model_check.h"
#include "tests/generators/special_floats.h"

namespace hone::generators {
namespace {

using enum ElementwiseOp;

// Returns a tensor of `shape` whose element i is value(i), without a conversion through double.
Tensor make_exact_tensor(DType type, const Shape& shape, const auto& value) {
  Tensor tensor(type, shape);
  visit_dtype(type, [&]<class T> {
    for (std::int64_t i = 0; i < count_elements(shape); ++i) tensor.values<T>()[i] = static_cast<T>(value(i));
  });
  return tensor;
}

class ElementwiseKernels : public testing::TestWithParam<const char*> {
 protected:
  ValueId add_input(const Tensor& tensor) {
    inputs_.push_back(tensor);
    return graph_.add_input(fmt::format("input{}", inputs_.size()), tensor.type(), tensor.shape());
  }

  void add_output(Elementwise op, const std::vector<ValueId>& operands, std::optional<DType> type = std::nullopt) {
    const std::string name = fmt::format("{}_{}", get_traits(op.kind).name, graph_.outputs.size());
    graph_.add_output(name, graph_.add_node(name, op, operands, {}, type));
  }

  [[nodiscard]] aot::Plan compile_model(const Model& model) const {
    const auto select_schedule = [&](const Layer&, const Workload& workload) -> Schedule {
      return rank_schedules(workload, target_, device_->info(), 1, MathMode::fp32_direct).front();
    };
    return compile_plan(make_requests(model, select_schedule), target_);
  }

  [[nodiscard]] std::vector<Tensor> run_graph() const {
    const Model model = make_model(graph_);
    return harness::run_plan({model, target_, *device_, 1, inputs_}, compile_model(model));
  }

  void expect_reference_bytes() const {
    for (const auto& [output, actual, expected] :
         std::views::zip(graph_.outputs, run_graph(), evaluate_graph(graph_, inputs_))) {
      const auto difference = std::ranges::mismatch(actual.bytes(), expected.bytes()).in1 - actual.bytes().begin();
      EXPECT_EQ(difference, std::ssize(actual.bytes())) << output.name << " of " << to_string(actual.type());
    }
  }

  // Returns whether this target runs case `index`. Each case runs on the host and on one other target.
  [[nodiscard]] bool is_selected(std::size_t index) const {
    if (target_.architecture == Architecture::arm64) return index % 3 == 0;
    return !target_.is_gpu() || index % 3 == (target_.gpu == GpuApi::cuda ? 1U : 2U);
  }

  const Target target_ = parse_target(GetParam());
  const std::unique_ptr<harness::Device> device_ = open_test_device(target_);
  Graph graph_;
  std::vector<Tensor> inputs_;
};

// The error of `op` at x is at most relative * |result| + absolute + slope * |x|.
struct ErrorBound {
  ElementwiseOp op;
  double relative = 0;
  double absolute = 0;
  double slope = 0;
};

TEST_P(ElementwiseKernels, AreAccurateOverTheFloatRange) {
  constexpr auto kBounds = std::to_array<ErrorBound>({
      {.op = gelu, .slope = 1.2e-6},
      {.op = gelu_tanh, .slope = 1.2e-6},
      {erf, 5e-7},
      {exp, 4e-7},
      {log, 4e-7},
      {sin, 4e-7, 1e-11},
      {cos, 4e-7, 1e-11},
      {softplus, 6e-7},
      {mish, 6e-7, 5e-8},
      {swish, 6e-7, 1e-7},
      {selu, 6e-7, 3e-7},
      {round},
      {floor},
      {ceil},
      {mod},
      {fmod},
      {sigmoid, 1e-6, 1e-9},
      {silu, 1e-6, 1e-8},
  });
  // The inputs cover every exponent and both signs, the range of exp, and densely the range where functions curve.
  const auto get_sample = [](std::int64_t i) -> float {
    const auto step = static_cast<float>(i % 2048);
    if (i < 2048) return (step - 1024) / 128;
    if (i < 4096) return 88.75F - (step * 0.095F);
    const auto bits = static_cast<std::uint32_t>(i) * 0x9E3779B1U;
    return std::isnormal(std::bit_cast<float>(bits)) ? std::bit_cast<float>(bits) : 88.72F;
  };
  const Shape shape{1, 1, 128, 64};
  const Tensor samples = make_exact_tensor(DType::f32, shape, get_sample);
  const ValueId x = add_input(samples);
  const ValueId y = add_input(make_exact_tensor(DType::f32, shape, [&](auto i) { return get_sample(i * 37 % 8192); }));
  std::vector<ErrorBound> bounds;
  for (const auto& [index, bound] : std::views::enumerate(kBounds)) {
    if (!is_selected(index)) continue;
    add_output({bound.op, 0.75F, 1.5F}, get_traits(bound.op).operand_count == 2 ? std::vector{x, y} : std::vector{x});
    bounds.push_back(bound);
  }

  for (const auto& [bound, actual, expected] : std::views::zip(bounds, run_graph(), evaluate_graph(graph_, inputs_))) {
    for (const auto& [input, value, reference] :
         std::views::zip(samples.values<float>(), actual.values<float>(), expected.values<float>())) {
      if (value == reference || (std::isnan(value) && std::isnan(reference))) continue;
      // The slope applies near 0, where it is a relative error. A GPU may flush a subnormal result to 0.
      const double slope_term = std::min(bound.slope * std::abs(input), 4e-7 * std::max(1.0F, std::abs(input)));
      const double limit =
          (bound.relative * std::abs(reference)) + bound.absolute + slope_term + std::numeric_limits<float>::min();
      if (std::isfinite(reference) && std::abs(value - reference) <= limit) continue;
      ADD_FAILURE() << fmt::format("{}({}) is {}, but should be {}", get_traits(bound.op).name, input, value,
                                   reference);
      break;
    }
  }
}

TEST_P(ElementwiseKernels, AreExactOnIntegers) {
  constexpr std::int64_t kMin = std::numeric_limits<std::int64_t>::min();
  constexpr auto kValues = std::to_array<std::int64_t>(
      {0, 1, -1, 2, -3, 7, -7, 33, 64, 0x7FFFFFFF, -0x80000000L, 0x20000000000001, -0x123456789ABCD, kMin, -1 - kMin});
  constexpr std::int64_t kCount = kValues.size();
  std::size_t case_index = 0;
  for (const DType type : {DType::i32, DType::i64}) {
    const auto get_row_value = [&](std::int64_t i) { return kValues.at(i / kCount); };
    const auto get_column_value = [&](std::int64_t i) { return kValues.at(i % kCount); };
    const ValueId x = add_input(make_exact_tensor(type, {1, 1, kCount, kCount}, get_row_value));
    const ValueId y = type == DType::i32
                          ? add_input(make_exact_tensor(type, {1, 1, 1, kCount}, get_column_value))
                          : graph_.add_constant("y", make_exact_tensor(type, {kCount}, get_column_value));
    for (const auto& [index, traits] : std::views::enumerate(kElementwiseTraits)) {
      const auto op = static_cast<ElementwiseOp>(index);
      if (!has_integer_form(op) || op == identity || !is_selected(case_index++)) continue;
      std::vector operands{x};
      if (traits.operand_count == 2)
        operands.push_back(is_masking(op) ? graph_.add_node("mask", Elementwise{less}, {x, y}) : y);
      add_output({op, -128, kInfinity}, operands);
    }
  }
  expect_reference_bytes();
}

TEST_P(ElementwiseKernels, ConvertBetweenTypesExactly) {
  constexpr auto kValues = std::to_array<double>(
      {0, -0.0, 0.5, -0.99, 1, -1, 2.5, -127.5, 255, 16777217, 2147483520, -2147483648, 3e9, -5e18, 1e19, -1e30, 9});
  const Shape shape{1, 1, 1, kValues.size()};
  const ValueId real = add_input(make_exact_tensor(DType::f32, shape, [&](auto i) { return kValues.at(i); }));
  const auto get_integer = [](std::int64_t i) { return (i - 3) * (i % 2 == 0 ? 0x100000000 : 0x7654321FEDCBA9); };
  const std::array sources{real, add_input(make_exact_tensor(DType::i64, shape, get_integer)),
                           add_input(make_exact_tensor(DType::i32, shape, get_integer)),
                           add_input(make_exact_tensor(DType::boolean, shape, [](auto i) { return i % 3 == 0; })),
                           add_input(make_exact_tensor(DType::u8, shape, [](auto i) { return i * 15; }))};
  std::size_t case_index = 0;
  for (const ValueId source : sources) {
    for (const DType type : {DType::f32, DType::i64, DType::i32, DType::boolean}) {
      if (type != graph_.values[source].type && is_selected(case_index++ / 2)) add_output(kIdentity, {source}, type);
    }
  }
  expect_reference_bytes();
}

TEST_P(ElementwiseKernels, ConvertFloat16Exactly) {
  // The codes of one sign are the finite numbers in increasing order, and then infinity.
  const auto get_half = [](std::int64_t i) {
    const std::int64_t code = std::min<std::int64_t>(i / 8 * 31, 0x7C00);
    return static_cast<std::uint16_t>(code | (i / 4 % 2 << 15));
  };
  const auto decode_half = [](int bits) { return std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits)); };
  // Each group of four floats is a float16, the tie above it, and the two floats beside that tie.
  const auto get_float = [&](std::int64_t i) {
    const auto value = static_cast<float>(decode_half(get_half(i)));
    if (i % 4 == 0 || std::isinf(value)) return i % 4 < 2 ? value : std::copysign(i % 4 == 2 ? 65520.0F : 1e30F, value);
    const float tie = (value + static_cast<float>(decode_half(get_half(i) + 1))) / 2;
    return i % 4 == 1 ? tie : std::nextafter(tie, i % 4 == 2 ? kInfinity : -kInfinity);
  };
  const Shape shape{1, 1, 257, 32};
  const ValueId halves =
      add_input(make_exact_tensor(DType::f16, shape, [&](auto i) { return decode_half(get_half(i)); }));
  add_output(kIdentity, {halves}, DType::f32);
  add_output(kIdentity, {add_input(make_exact_tensor(DType::f32, shape, get_float))}, DType::f16);
  expect_reference_bytes();
}

TEST_P(ElementwiseKernels, ReportNanInAConversionToInteger) {
  const Shape shape{1, 1, 2, 9};
  add_output(kIdentity, {add_input(Tensor(DType::f32, shape))}, DType::i64);
  const Model model = make_model(graph_);
  const TemporaryDirectory directory;
  const auto library = aot::emit_library(model, {{{target_, compile_model(model)}}}, {"cast"}, directory.path());
  for (const float value : {kInfinity, kNan}) {
    inputs_[0].values<float>()[13] = value;
    EXPECT_EQ(harness::run_library({model, target_, *device_, 1, inputs_}, library, {0, 0}).has_quantized_nan,
              std::isnan(value));
  }
}

TEST_P(ElementwiseKernels, FuseMasksAndGeluIntoAConvolution) {
  const ValueId x = add_input(generate_tensor(DType::f32, {1, 3, 5, 6}, [](auto i) { return std::sin(i); }));
  const ValueId mask = add_input(generate_tensor(DType::boolean, {1, 3, 5, 21}, [](auto i) { return i % 5 < 2; }));
  const ValueId weights =
      graph_.add_constant("w", generate_tensor(DType::f32, {21, 1, 1, 6}, [](auto i) { return std::cos(i * i); }));
  const ValueId activated = graph_.add_node("gelu", Elementwise{gelu}, {graph_.add_node("conv", Conv{}, {x, weights})});
  const ValueId filled = graph_.add_node("filled", Elementwise{masked_fill, -2}, {activated, mask});
  const ValueId limit = graph_.add_constant("limit", generate_tensor(DType::f32, {1}, [](auto) { return 0.3; }));
  const ValueId is_small = graph_.add_node("is_small", Elementwise{less}, {filled, limit});
  const ValueId either = graph_.add_node("either", Elementwise{logical_xor}, {is_small, mask});
  const ValueId indices = graph_.add_constant("indices", generate_tensor(DType::i64, {21}, [](auto i) { return i; }));
  add_output({masked_keep, -1}, {indices, graph_.add_node("not", Elementwise{logical_not}, {either})});
  // The two inputs are copied, and the comparison starts a layer because the convolution is inexact.
  ASSERT_EQ(make_model(graph_).layers.size(), 4);
  std::mt19937 random(3);
  check_model(graph_, inputs_, target_, *device_, random);
}

INSTANTIATE_TEST_SUITE_P(OnEveryBackEnd, ElementwiseKernels,
                         testing::Values("host", "arm-64-linux-armv8a", "host-opencl", "host-cuda"));

}  // namespace
}  // namespace hone::generators
