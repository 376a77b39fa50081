#include "harness/verify/model_comparer.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <variant>

#include "graph/reference/evaluator.h"
#include "harness/verify/tensor_dump.h"

namespace hone::harness {

bool is_discontinuous(const Graph& graph, const Layer& layer) {
  const auto is_float_activation = [&](ValueId id) {
    return graph.values[id].type == DType::f32 && !graph.values[id].constant;
  };
  return std::ranges::any_of(layer.nodes, [&](const Node& node) {
    if (std::ranges::none_of(node.inputs, is_float_activation)) return false;
    if (graph.values[node.output].type != DType::f32) return true;
    if (const auto* sample = std::get_if<GridSample>(&node.op)) return sample->mode == SampleMode::nearest;
    const auto* op = std::get_if<Elementwise>(&node.op);
    return op != nullptr && get_traits(op->kind).is_discontinuous;
  });
}

ModelComparer ModelComparer::copy_for_model(const Model& model) const {
  ModelComparer copy(original_, {model, run_.target, run_.device, run_.thread_count, run_.inputs});
  copy.expected_outputs_ = expected_outputs_;
  return copy;
}

double ModelComparer::measure_error(const aot::Plan& plan, double tolerance) {
  if (expected_outputs_.empty()) expected_outputs_ = evaluate_graph(original_, run_.inputs);
  std::vector<double> errors;
  errors.reserve(expected_outputs_.size());
  for (const auto& [actual, expected] : std::views::zip(run_plan(run_, plan), expected_outputs_))
    errors.push_back(compare_tensors(actual, expected).relative_error);
  const double error = std::ranges::max(errors);
  return error <= tolerance ? error : measure_error_before_flips(plan, tolerance, errors).value_or(error);
}

// The reference evaluates the model's own graph, because a rewritten graph has other intermediate values.
std::map<ValueId, TensorComparison> ModelComparer::compare_intermediate_values(const aot::Plan& plan,
                                                                               const std::vector<ValueId>& values) {
  if (expected_values_.empty()) {
    Graph graph = run_.model.graph;
    graph.outputs.clear();
    for (const ValueId value : values) graph.outputs.push_back({"", value, graph.values[value].shape});
    expected_values_ = evaluate_graph(graph, run_.inputs);
  }
  TensorDump dump(run_, plan);
  std::map<ValueId, TensorDump::RequestId> requests;
  for (const ValueId value : values) requests[value] = dump.request_value(value);
  dump.run_plan();
  std::map<ValueId, TensorComparison> comparisons;
  for (const auto& [value, expected] : std::views::zip(values, expected_values_)) {
    comparisons[value] = compare_tensors(dump.read_tensor(requests.at(value)), expected);
  }
  return comparisons;
}

std::optional<double> ModelComparer::measure_error_before_flips(const aot::Plan& plan, double tolerance,
                                                                const std::vector<double>& output_errors) {
  const Graph& graph = run_.model.graph;
  std::map<ValueId, const Layer*> discontinuous_layers;  // The layers are keyed by their outputs.
  std::set<ValueId> values;
  for (const Layer& layer : run_.model.layers) {
    if (!is_discontinuous(graph, layer)) continue;
    discontinuous_layers[layer.output] = &layer;
    values.insert_range(layer.inputs);
    values.insert(layer.output);
  }
  if (discontinuous_layers.empty()) return std::nullopt;
  const std::map<ValueId, TensorComparison> comparisons =
      compare_intermediate_values(plan, {values.begin(), values.end()});

  double error = 0;
  std::set<ValueId> flipped_values;  // The flipped results, and every value that depends on one.
  for (const Node& node : graph.nodes) {
    if (std::ranges::any_of(node.inputs, [&](ValueId input) { return flipped_values.contains(input); })) {
      flipped_values.insert(node.output);
    } else if (const auto layer = discontinuous_layers.find(node.output); layer != discontinuous_layers.end()) {
      const double allowed_error = graph.values[node.output].type == DType::f32 ? tolerance : 0;
      if (comparisons.at(node.output).relative_error <= allowed_error) continue;
      flipped_values.insert(node.output);
      for (const ValueId input : layer->second->inputs) error = std::max(error, comparisons.at(input).relative_error);
    }
  }
  if (flipped_values.empty()) return std::nullopt;
  for (const auto& [output, output_error] : std::views::zip(graph.outputs, output_errors)) {
    if (!flipped_values.contains(output.value)) error = std::max(error, output_error);
  }
  return error;
}

}  // namespace hone::harness
