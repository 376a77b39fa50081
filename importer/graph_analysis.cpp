#include "importer/graph_analysis.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

#include "importer/ops/handlers.h"
#include "support/text.h"

namespace hone::importer {
namespace {

// Maps a tensor name to the index of its producer node, or to nullopt for a graph input or an initializer.
using ProducerMap = std::map<std::string_view, std::optional<std::size_t>>;

ProducerMap find_producers(const OnnxFile& file) {
  ProducerMap producers;
  const auto define_tensor = [&](const std::string& name, std::optional<std::size_t> node) {
    if (!name.empty() && !producers.emplace(name, node).second) {
      throw UserError(fmt::format("tensor '{}' is defined twice. Export the model again.", name));
    }
  };
  for (const TensorDeclaration& input : file.inputs) define_tensor(input.name, std::nullopt);
  for (const auto& [name, reader] : file.initializers) define_tensor(name, std::nullopt);
  for (std::size_t i = 0; i < file.nodes.size(); ++i) {
    for (const std::string& output : file.nodes[i].outputs) define_tensor(output, i);
  }
  return producers;
}

// Maps each node that the graph outputs depend on to the producers of its inputs.
std::map<std::size_t, std::set<std::size_t>> find_dependencies(const OnnxFile& file, const ProducerMap& producers) {
  std::map<std::size_t, std::set<std::size_t>> needed;
  std::vector<std::size_t> unvisited;
  const auto require_tensor = [&](const std::string& tensor) {
    const auto producer = producers.find(tensor);
    if (producer == producers.end()) {
      throw UserError(fmt::format("tensor '{}' is used, but nothing defines it. Export the model again.", tensor));
    }
    const std::optional<std::size_t> node = producer->second;
    if (node && needed.try_emplace(*node).second) unvisited.push_back(*node);
    return node;
  };
  for (const std::string& output : file.outputs) require_tensor(output);
  while (!unvisited.empty()) {
    const std::size_t consumer = unvisited.back();
    unvisited.pop_back();
    for (const std::string& input : list_dependencies(file.nodes[consumer])) {
      if (const auto node = require_tensor(input)) needed[consumer].insert(*node);
    }
  }
  return needed;
}

// Returns nullopt on an ImportError, which is raised again with the node's name when that node is imported.
std::optional<Quantization> try_read_quantization(std::optional<NodeContext> context, const auto& read) {
  try {
    return context ? read(*context) : std::nullopt;
  } catch (const ImportError&) {
    return std::nullopt;
  }
}

[[noreturn]] void reject_tensor_name(const OnnxFile& file, const std::string& name) {
  std::vector<std::string> names;
  for (const OnnxNode& node : file.nodes) names.append_range(node.outputs);
  const auto node = std::ranges::find(file.nodes, name, &OnnxNode::name);
  const std::string suggestion = node != file.nodes.end() && !node->outputs.empty()
                                     ? fmt::format(" It is a node, whose output is '{}'.", node->outputs.front())
                                     : suggest_spelling(name, names);
  throw UserError(fmt::format("--extract-output names '{}', which is not a tensor of the model.{}", name, suggestion));
}

bool is_transpose_to_nchw(const OnnxNode& node) {
  const auto attribute = node.attributes.find("perm");
  const Shape* order = attribute == node.attributes.end() ? nullptr : std::get_if<Shape>(&attribute->second);
  return node.type == "Transpose" && order != nullptr && *order == Shape{0, 3, 1, 2};
}

ResolvedNode resolve_node(const OnnxNode& node) {
  static constexpr OperatorEntry kUnsupportedOperator;
  const OperatorEntry* entry = find_operator(node.type);
  return {&node, entry != nullptr ? entry : &kUnsupportedOperator};
}

}  // namespace

std::vector<std::string> list_dependencies(const OnnxNode& node) {
  std::vector<std::string> names = node.inputs;
  names.append_range(node.conditions | std::views::transform(&BranchCondition::tensor));
  std::erase(names, "");
  return names;
}

void extract_outputs(OnnxFile& file, const std::vector<std::string>& tensors) {
  if (tensors.empty()) return;
  const ProducerMap producers = find_producers(file);
  for (const std::string& name : tensors) {
    if (!producers.contains(name)) reject_tensor_name(file, name);
  }
  file.outputs = tensors;
  std::set<std::string> used_tensors(std::from_range, tensors);
  for (const auto& [node, dependencies] : find_dependencies(file, producers)) {
    used_tensors.insert_range(list_dependencies(file.nodes[node]));
  }
  std::erase_if(file.inputs, [&](const TensorDeclaration& input) { return !used_tensors.contains(input.name); });
}

NodeOrder sort_nodes(const OnnxFile& file) {
  auto pending = find_dependencies(file, find_producers(file));
  std::map<std::size_t, std::vector<std::size_t>> consumers;
  std::set<std::size_t> ready;  // Taking the lowest index preserves the order of an already sorted file.
  for (const auto& [node, producers] : pending) {
    if (producers.empty()) ready.insert(node);
    for (const std::size_t producer : producers) consumers[producer].push_back(node);
  }

  NodeOrder order;
  std::set<std::string_view> runtime_tensors;
  for (const TensorDeclaration& input : file.inputs) runtime_tensors.insert(input.name);
  const auto is_runtime_tensor = [&](const std::string& name) { return runtime_tensors.contains(name); };
  while (!ready.empty()) {
    const std::size_t index = ready.extract(ready.begin()).value();
    const OnnxNode& node = file.nodes[index];
    if (std::ranges::any_of(list_dependencies(node), is_runtime_tensor)) {
      runtime_tensors.insert_range(node.outputs);
      runtime_tensors.erase("");
      order.runtime_nodes.push_back(resolve_node(node));
    } else {
      order.constant_nodes.push_back(resolve_node(node));
    }
    pending.erase(index);
    for (const std::size_t consumer : consumers[index]) {
      pending[consumer].erase(index);
      if (pending[consumer].empty()) ready.insert(consumer);
    }
  }
  if (!pending.empty()) {
    std::size_t node = pending.begin()->first;
    for (std::size_t step = 0; step < pending.size(); ++step) node = *pending[node].begin();
    throw UserError(fmt::format("node '{}' depends on its own result, which forms a cycle.", file.nodes[node].name));
  }
  return order;
}

UseAnalysis::UseAnalysis(std::span<const ResolvedNode> nodes, std::span<const std::string> outputs,
                         ContextFactory make_context)
    : make_context_(std::move(make_context)) {
  for (const std::string& output : outputs) output_quantizations_[output] = std::nullopt;
  for (const ResolvedNode& resolved : std::views::reverse(nodes)) {
    if (resolved.entry->has_trait(kReadsShapeOnly)) continue;
    propagate_quantization(resolved);
    propagate_layout_and_readers(resolved);
  }
}

void UseAnalysis::propagate_quantization(const ResolvedNode& resolved) {
  std::vector<std::optional<Quantization>> uses;
  if (resolved.entry->has_trait(kQuantizes)) {
    uses.push_back(try_read_quantization(make_context_(*resolved.node, 1), [](NodeContext& context) {
      return read_uint8_quantization(context, 1, get_quantized_type(context));
    }));
  } else if (resolved.entry->has_trait(kSelectsValues)) {
    for (const std::string& output : resolved.node->outputs) {
      if (output_quantizations_.contains(output)) uses.push_back(output_quantizations_[output]);
    }
  } else {
    uses.emplace_back();
  }
  for (const std::string& input : resolved.node->inputs) {
    if (input.empty()) continue;
    for (const auto& use : uses) {
      auto& common = output_quantizations_.try_emplace(input, use).first->second;
      if (common != use) common.reset();
    }
  }
}

void UseAnalysis::propagate_layout_and_readers(const ResolvedNode& resolved) {
  const OnnxNode& node = *resolved.node;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const std::string& input = node.inputs[i];
    if (input.empty()) continue;
    if (resolved.entry->has_trait(kTakesImage)) images_.insert(input);
    if (is_transpose_to_nchw(node)) channels_last_.insert(input);
    if (resolved.entry->has_trait(kReadsQuantized)) quantized_readers_[input] = {&node, i};
    for (const std::string& output : node.outputs) {
      if (resolved.entry->has_trait(kKeepsAxes) && images_.contains(output)) images_.insert(input);
      if (resolved.entry->has_trait(kKeepsAxes) && channels_last_.contains(output)) channels_last_.insert(input);
      if (resolved.entry->has_trait(kSelectsValues) && quantized_readers_.contains(output))
        quantized_readers_[input] = quantized_readers_[output];
    }
  }
}

std::optional<Quantization> UseAnalysis::get_output_quantization(const std::string& tensor) const {
  const auto found = output_quantizations_.find(tensor);
  return found == output_quantizations_.end() ? std::nullopt : found->second;
}

Quantization UseAnalysis::get_input_quantization(const std::string& tensor, ElementType type) const {
  const auto found = quantized_readers_.find(tensor);
  if (found == quantized_readers_.end()) return make_unit_quantization(type);
  const auto [reader, index] = found->second;
  const auto read_params = [&](NodeContext& context) { return read_uint8_quantization(context, index + 1, type); };
  return try_read_quantization(make_context_(*reader, index + 1), read_params).value_or(make_unit_quantization(type));
}

}  // namespace hone::importer
