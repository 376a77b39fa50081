#include "tests/generators/layer_cases.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <stdexcept>

#include "graph/reference/evaluator.h"
#include "harness/benchmark/layer_benchmark.h"
#include "harness/benchmark/model_benchmark.h"
#include "models/weights.h"
#include "schedules/search_space.h"
#include "tests/cuda/bounds_check.h"

namespace hone {
namespace {

using models::NormalDistribution;

class LayerModelBuilder {
 public:
  explicit LayerModelBuilder(const LayerCase& layer) : case_(layer), is_quantized_(layer.type == DType::u8) {}

  Model build_model() {
    ValueId value =
        graph_.add_input("input", case_.type, case_.input, make_quantization(kScale, case_.input_zero_point));
    if (has_weights(case_.anchor)) {
      value = add_weighted_node(value);
    } else if (!is_elementwise(case_.anchor)) {
      value = graph_.add_node("anchor", case_.anchor, {value}, make_quantization(1.1F * kScale, 80));
    }
    for (const char step : case_.epilogue) value = add_step(step, value);
    graph_.add_output("output", value);
    return make_model(std::move(graph_));
  }

 private:
  static constexpr float kScale = 0.013F;

  [[nodiscard]] Quantization make_quantization(float scale, int zero_point) const {
    return is_quantized_ ? Quantization{scale, zero_point} : Quantization{};
  }
  [[nodiscard]] std::string get_next_name() const { return "value" + std::to_string(graph_.values.size()); }

  ValueId add_random_constant(DType type, const Shape& shape, NormalDistribution distribution,
                              Quantization quantization = {}) {
    return graph_.add_constant(get_next_name(),
                               models::synthesize_weights({get_next_name(), type, shape, distribution}), quantization);
  }

  ValueId add_weighted_node(ValueId input) {
    const Window window = get_window(case_.anchor);
    const Shape shape{case_.filter_count, window.y.size, window.x.size, case_.input[3]};
    const Quantization weight_quantization = make_quantization(0.002F, case_.weight_zero_point);
    const NormalDistribution distribution =
        is_quantized_ ? NormalDistribution{1.0 * case_.weight_zero_point, 60} : NormalDistribution{0, 0.3};
    std::vector<ValueId> operands{
        input, case_.weights ? graph_.add_constant("weights", *case_.weights, weight_quantization)
                             : add_random_constant(case_.type, shape, distribution, weight_quantization)};
    const float product_scale = kScale * weight_quantization.scale;
    if (case_.has_bias) {
      operands.push_back(is_quantized_ ? add_random_constant(DType::i32, {shape[0]}, {0, 2000}, {product_scale, 0})
                                       : add_random_constant(DType::f32, {shape[0]}, {0, 0.5}));
    }
    const auto depth = static_cast<float>(shape[1] * shape[2] * shape[3]);
    return graph_.add_node("anchor", case_.anchor, operands,
                           make_quantization(product_scale * case_.output_scale.value_or(120 * std::sqrt(depth)), 121));
  }

  ValueId add_step(char step, ValueId value) {
    const Value input = graph_.values[value];
    const Shape channels{input.shape[3]};
    const Quantization result = make_quantization(input.quantization.scale * 1.3F, 107);
    if (step == 'r') return graph_.add_node(get_next_name(), kRelu, {value}, result);
    if (step == 'n') {
      std::vector<ValueId> operands{value};
      for (int i = 0; i < 4; ++i) operands.push_back(add_random_constant(DType::f32, channels, {1, 0.2}));
      return graph_.add_node(get_next_name(), BatchNorm{}, operands);
    }
    const bool is_add = step == 'a' || step == 'A';
    const Quantization operand_quantization = make_quantization(is_add ? input.quantization.scale * 0.7F : 0.011F, 93);
    const ValueId operand =
        step == 'a' || step == 'm'
            ? graph_.add_input(get_next_name(), case_.type, input.shape, operand_quantization)
            : add_random_constant(case_.type, channels,
                                  is_quantized_ ? NormalDistribution{160, 40} : NormalDistribution{1, 0.5},
                                  operand_quantization);
    return graph_.add_node(get_next_name(), is_add ? Operator{kAdd} : Operator{kMul}, {value, operand}, result);
  }

  const LayerCase& case_;
  bool is_quantized_;
  Graph graph_;
};

}  // namespace

Window make_padded_window(int size, int stride, std::optional<int> pad) {
  const WindowAxis axis{size, stride, pad.value_or(size / 2), pad.value_or(size / 2)};
  return {axis, axis};
}

Model build_model(const LayerCase& layer) { return LayerModelBuilder(layer).build_model(); }

Model build_sparse_model(const LayerCase& layer) {
  Model model = build_model(layer);
  model.graph.values[model.layers[find_tested_layer(model)].inputs.front()].is_sparse = true;
  return model;
}

std::size_t find_tested_layer(const Model& model) {
  return std::ranges::find_if(model.layers,
                              [](const Layer& layer) { return !is_any_of<StridedCopy>(layer.nodes[0].op); }) -
         model.layers.begin();
}

Workload get_tested_workload(const Model& model) {
  return make_workload(model.graph, model.layers.at(find_tested_layer(model)));
}

Tensor generate_tensor(DType type, const Shape& shape, const ElementFunction& value) {
  Tensor tensor(type, shape);
  for (std::int64_t i = 0; i < count_elements(shape); ++i) {
    visit_dtype(type, [&]<class T> { tensor.values<T>()[i] = static_cast<T>(value(i)); });
  }
  return tensor;
}

std::unique_ptr<harness::Device> open_test_device(const Target& target) {
  if (target.architecture == Architecture::arm64) return harness::open_emulator(target);
  if (target.gpu == GpuApi::cuda) setenv("LD_LIBRARY_PATH", HONE_FAKE_CUDA_DIRECTORY, 1);
  if (target.is_gpu()) return harness::open_device("local", target);
  return harness::open_device(std::nullopt, target);
}

std::vector<Target> get_test_targets() {
  std::vector<Target> targets = get_cpu_targets();
  std::erase_if(targets, [](const Target& target) {
    return target.platform == "arm-64-linux" || target.platform == "x86-64-android";
  });
  const Target avx2 = parse_target("x86-64-linux-avx2");
  for (Target& target : targets) {
    if (target.architecture != Architecture::x86_64 || get_host_cpu().find_missing_features(target).empty()) continue;
    target.halide_target = avx2.halide_target;
    target.cpu_features = avx2.cpu_features;
  }
  targets.insert(targets.end(), {get_gpu_target(GpuApi::opencl), get_gpu_target(GpuApi::cuda)});
  return targets;
}

Tensor run_with_schedule(const Model& model, const Schedule& schedule, const Target& target, harness::Device& device,
                         const std::vector<Tensor>& inputs) {
  auto requests = make_requests(model, [&](const Layer&, const Workload& workload) {
    return target.is_gpu() ? GpuElementwiseSchedule{.threads_n = 32} : make_schedule(workload, false);
  });
  aot::KernelRequest& tested = requests[find_tested_layer(model)];
  if (tested.workload.is_gemm()) tested.schedule = schedule;
  if (const auto* cpu = std::get_if<CpuGemmSchedule>(&tested.schedule); cpu != nullptr && target.is_gpu()) {
    tested.schedule = GpuGemmSchedule{.tile_rows = cpu->tile_rows, .threads_n = 32};
  }
  tested.schedule = adapt_schedule(tested.workload, tested.schedule, target);
  if (!is_legal(tested.workload, tested.schedule, target, MathMode::mixed)) {
    throw std::invalid_argument(describe_schedule(tested.schedule) + " is not legal");
  }
  return harness::run_plan({model, target, device, 1, inputs}, compile_plan(requests, target)).front();
}

harness::TensorComparison compare_with_reference(const Model& model, const Schedule& schedule, const Target& target,
                                                 harness::Device& device, const std::vector<Tensor>& inputs) {
  return harness::compare_tensors(run_with_schedule(model, schedule, target, device, inputs),
                                  evaluate_graph(model.graph, inputs).front());
}

aot::Plan compile_plan(const std::vector<aot::KernelRequest>& requests, const Target& target) {
  aot::Plan plan;
  for (const aot::CompileResult& compiled : aot::compile_kernels(requests, target)) {
    if (!compiled.kernel) throw std::runtime_error(describe_request(requests[plan.size()]) + ": " + compiled.error);
    plan.push_back({.kernel = *compiled.kernel});
  }
  return plan;
}

std::string find_kernel_error(const Model& model, std::size_t layer, const aot::Kernel& kernel, const Target& target,
                              harness::Device& device) {
  harness::LayerBenchmark benchmark(model, layer, target, device);
  const harness::Measurement result =
      benchmark.measure_kernels({&kernel, 1}, {.thread_count = 2, .seconds_per_candidate = 0, .min_rounds = 1})
          .candidates.front();
  const std::string outcome(harness::to_string(result.outcome));
  if (outcome != "ok") return outcome + ": " + result.message;
  return target.gpu == GpuApi::cuda ? find_memory_fault(model, layer, kernel) : "";
}

std::string describe_request(const aot::KernelRequest& request) {
  const auto& [workload, schedule] = request;
  return describe_workload(workload) + ": " + get_algorithm_name(schedule) + ", " + describe_schedule(schedule);
}

}  // namespace hone
