#include "harness/verify/verify.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <variant>

#include "graph/reference/evaluator.h"
#include "harness/verify/comparison.h"
#include "harness/verify/sampling.h"
#include "harness/verify/tensor_dump.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "support/machine_lock.h"

namespace hone::harness {
namespace {

// The reference evaluator's budget for sampling a whole model.
constexpr double kSampleMultiplyAdds = 8e9;
// The amount of reference work between two checks for an interrupt.
constexpr double kChunkMultiplyAdds = 2e9;
// Once a dump reaches this size, the remaining layers are dumped by a further run, which bounds disk usage.
constexpr std::uint64_t kMaxDumpBytes = std::uint64_t{256} << 20;

using PixelIndices = TensorDump::PixelIndices;

// The tensors to read from the dump in order to check one layer.
struct LayerTensors {
  const Layer& layer;
  PixelIndices pixels;
  std::vector<std::variant<TensorDump::RequestId, Tensor>> inputs{};  // A model input is held as a Tensor.
  TensorDump::RequestId output = 0;
};

LayerTensors request_layer_tensors(const ModelRun& run, const Layer& layer, Coverage coverage, TensorDump& dump) {
  const Graph& graph = run.model.graph;
  LayerTensors tensors{.layer = layer};
  std::vector<PixelIndices> input_pixels(layer.inputs.size());
  if (coverage == Coverage::sample) {
    const double multiply_adds = kSampleMultiplyAdds / static_cast<double>(run.model.layers.size());
    tensors.pixels = sample_pixels(graph, layer, multiply_adds, LineSampling::segments);
    std::ranges::copy(find_input_pixels(graph, layer, *tensors.pixels), input_pixels.begin());
  }
  for (std::size_t i = 0; i < layer.inputs.size(); ++i) {
    const ValueId input = layer.inputs[i];
    if (const auto io = std::ranges::find(graph.inputs, input, &GraphIo::value); io != graph.inputs.end()) {
      tensors.inputs.emplace_back(run.inputs[io - graph.inputs.begin()].reshape(graph.values[input].shape));
    } else {
      tensors.inputs.emplace_back(dump.request_value(input, input_pixels[i]));
    }
  }
  tensors.output = dump.request_value(layer.output, tensors.pixels);
  return tensors;
}

LayerCheck check_layer(const Graph& graph, const LayerTensors& tensors, const aot::Kernel& kernel, TensorDump& dump) {
  std::vector<Tensor> inputs;
  inputs.reserve(tensors.inputs.size());
  for (const auto& input : tensors.inputs) {
    const auto* id = std::get_if<TensorDump::RequestId>(&input);
    inputs.push_back(id != nullptr ? dump.read_tensor(*id) : std::get<Tensor>(input));
  }
  const Tensor actual = dump.read_tensor(tensors.output);
  const Value& output = graph.values[tensors.layer.output];
  const std::int64_t count = tensors.pixels ? std::ssize(*tensors.pixels) : count_pixels(output);
  const std::int64_t chunk_size = compute_pixel_budget(graph, tensors.layer, kChunkMultiplyAdds);
  const std::int64_t pixel_bytes = get_pixel_bytes(output);

  error_stats errors{};
  for (std::int64_t first = 0; first < count; first += chunk_size) {
    throw_if_interrupted();
    std::vector<std::int64_t> pixels = make_pixel_range(first, std::min(first + chunk_size, count));
    if (tensors.pixels) std::copy_n(tensors.pixels->begin() + first, pixels.size(), pixels.begin());
    const Tensor expected = evaluate_pixels(graph, tensors.layer, inputs, pixels);
    for (std::size_t i = 0; i < pixels.size(); ++i) {
      compare_values(&errors, &actual.bytes()[pixels[i] * pixel_bytes], &expected.bytes()[i * pixel_bytes],
                     pixels[i] * output.shape.back(), output.shape.back(), to_element_type(output.type));
    }
  }
  const double tolerance = get_layer_tolerance(output.type, {&kernel, 1});
  const bool has_passed = get_relative_error(&errors) <= tolerance;
  return {has_passed, to_comparison(errors), has_passed ? "" : describe_mismatch(errors, output, tolerance)};
}

}  // namespace

std::vector<LayerCheck> verify_layers(const ModelRun& run, const aot::Plan& plan, Coverage coverage) {
  const std::vector<Layer>& layers = run.model.layers;
  TensorDump dump(run, plan);
  std::vector<LayerCheck> checks;
  while (checks.size() < layers.size()) {
    std::vector<LayerTensors> group;
    for (std::size_t next = checks.size(); next < layers.size() && dump.requested_bytes() < kMaxDumpBytes; ++next) {
      group.push_back(request_layer_tensors(run, layers[next], coverage, dump));
    }
    dump.run_plan();
    const MachineLock lock(MachineLock::Mode::shared);
    for (const LayerTensors& tensors : group)
      checks.push_back(check_layer(run.model.graph, tensors, plan[checks.size()].kernel, dump));
    dump.clear_requests();
  }
  return checks;
}

TensorComparison require_layers_passed(std::span<const LayerCheck> checks, const Model& model, const aot::Plan& plan) {
  TensorComparison total;
  for (std::size_t i = 0; i < checks.size(); ++i) {
    const auto& [has_passed, comparison, message] = checks[i];
    if (!has_passed) {
      throw CheckError(fmt::format("the layer '{}' differs from the reference: {}\nIts schedule is {}, {}.",
                                   model.layers[i].name, message, get_algorithm_name(plan[i].schedule),
                                   describe_schedule(plan[i].schedule)));
    }
    total.element_count += comparison.element_count;
    total.equal_count += comparison.equal_count;
    total.relative_error = std::max(total.relative_error, comparison.relative_error);
  }
  return total;
}

TensorComparison verify_plan(const ModelRun& run, const aot::Plan& plan, Coverage coverage) {
  return require_layers_passed(verify_layers(run, plan, coverage), run.model, plan);
}

}  // namespace hone::harness
