#include "importer/onnx_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <ranges>
#include <set>
#include <utility>

#include "importer/constant_folding.h"
#include "importer/dynamic/symbolic_import.h"
#include "importer/graph_analysis.h"
#include "importer/input_shapes.h"
#include "importer/obstacles.h"
#include "support/interrupt.h"

namespace hone::importer {
namespace {

// Returns whether `node` has a float32 output whose rounding depends on the target or the schedule.
bool is_float_fallback(const Graph& graph, const Node& node) {
  if (graph.values[node.output].type != DType::f32) return false;
  if (const auto* op = std::get_if<Elementwise>(&node.op)) return !get_traits(op->kind).is_exact;
  if (const auto* op = std::get_if<Reduce>(&node.op)) return op->kind != ReduceOp::max && op->kind != ReduceOp::min;
  if (is_tensor_operator(node.op)) return !is_any_of<Gather>(node.op);
  return has_weights(node.op) || is_any_of<MaxPool, AveragePool, Resample, Softmax>(node.op);
}

bool are_all_constants(const NodeContext::Inputs& inputs) {
  return std::ranges::all_of(inputs,
                             [](const std::optional<Operand>& input) { return !input || input->is_constant(); });
}

bool are_all_static_constants(const NodeContext::Inputs& inputs) {
  return std::ranges::all_of(inputs,
                             [](const std::optional<Operand>& input) { return !input || input->is_static_constant(); });
}

// Imports a file once. If `pass` has symbols, the first obstacle throws DynamicSizeError with its subject as the
// message.
class OnnxImporter {
 public:
  OnnxImporter(OnnxFile file, ImportPass& pass) : file_(std::move(file)), pass_(pass) {
    builder_.graph().symbols = pass.symbols;
    if (pass.hard_coded.batch_symbol) builder_.set_independent_symbol(*pass.hard_coded.batch_symbol);
  }

  Graph import_graph(const OnnxRequest& request) {
    const NodeOrder order = sort_nodes(file_);
    count_uses(order);

    for (const ResolvedNode& resolved : order.constant_nodes) import_node(resolved);
    use_analysis_ = {order.runtime_nodes, file_.outputs, std::bind_front(&OnnxImporter::make_partial_context, this)};
    has_inputs_ = try_import("input", "", [&] { add_inputs(request); });
    for (const TensorDeclaration& input : file_.inputs) {
      if (!tensors_.contains(input.name)) add_unknown_tensor(input.name, true);
    }
    for (const ResolvedNode& resolved : order.runtime_nodes) import_node(resolved);
    add_outputs();
    obstacles_.throw_if_any(request.path, has_inputs_ ? tail_analysis_.find_cut(file_) : std::vector<std::string>());
    if (pass_.is_check_only) return {};

    Graph graph = builder_.finalize_graph();
    for (const Node& node : graph.nodes) {
      if (is_quantized_ && is_float_fallback(graph, node))
        graph.float_fallbacks.push_back(graph.values[node.output].name);
    }
    return graph;
  }

 private:
  // Calls `action`, and records its error as an obstacle. Returns whether it succeeded.
  bool try_import(const std::string& kind, const std::string& subject, const std::function<void()>& action,
                  const NodeContext::Inputs& inputs = {}) {
    if (!pass_.symbols.empty()) {
      with_size_errors(subject, inputs, action);
      return true;
    }
    try {
      action();
      return true;
    } catch (const ImportError& error) {
      obstacles_.add_obstacle(kind, subject, error.what());
    } catch (const UserError& error) {
      obstacles_.add_obstacle(kind, "", error.what());
    }
    return false;
  }

  void count_uses(const NodeOrder& order) {
    for (const auto* nodes : {&order.constant_nodes, &order.runtime_nodes}) {
      for (const ResolvedNode& resolved : *nodes) {
        for (const std::string& input : list_dependencies(*resolved.node)) ++remaining_uses_[input];
        is_quantized_ = is_quantized_ || resolved.entry->has_trait(kQuantizes | kReadsQuantized);
      }
    }
    for (const std::string& output : file_.outputs) ++remaining_uses_[output];
  }

  void add_unknown_tensor(const std::string& name, bool is_activation) {
    unknown_tensors_[name] = is_activation;
    tail_analysis_.add_failed_tensor(name);
  }

  // Initializers are loaded on first use and released after their last, so only one copy of the weights is in memory.
  // Returns nullopt for an omitted input, an unknown tensor, and a tensor of a branch that is not selected.
  std::optional<Operand> find_operand(const std::string& name) {
    if (name.empty()) return std::nullopt;
    if (const auto initializer = file_.initializers.extract(name)) {
      const auto load_tensor = [&] { tensors_[name] = initializer.mapped()(); };
      if (!try_import("initializer", fmt::format("initializer '{}'", name), load_tensor))
        add_unknown_tensor(name, false);
    }
    const auto found = tensors_.find(name);
    return found == tensors_.end() ? std::nullopt : std::optional(found->second);
  }

  void release_operand(const std::string& name) {
    if (--remaining_uses_[name] == 0) tensors_.erase(name);
  }

  std::optional<NodeContext> make_partial_context(const OnnxNode& node, std::size_t first) {
    NodeContext::Inputs inputs(std::min(node.inputs.size(), first + 2));
    for (std::size_t i = first; i < inputs.size(); ++i) {
      inputs[i] = find_operand(node.inputs[i]);
      if (!inputs[i] && !node.inputs[i].empty()) return std::nullopt;
    }
    return NodeContext(builder_, node, file_.dialect, std::move(inputs));
  }

  void add_inputs(const OnnxRequest& request) {
    const std::vector types(std::from_range, file_.inputs | std::views::transform(get_input_type));
    std::vector<SymbolicShape> shapes = pass_.input_shapes;
    if (shapes.empty()) shapes.append_range(resolve_input_shapes(file_.inputs, request));
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const TensorDeclaration& input = file_.inputs[i];
      const Quantization quantization =
          is_8_bit(input.type) ? use_analysis_.get_input_quantization(input.name, input.type) : Quantization{};
      tensors_[input.name] = with_error_context(fmt::format("input '{}'", input.name), [&] {
        return builder_.add_input(input.name, types[i], shapes[i], quantization, use_analysis_.is_image(input.name));
      });
      if (!input.sizes) continue;
      for (const auto& [dimension, size] : std::views::zip(*input.sizes, shapes[i])) {
        if (!dimension.symbol.empty()) symbols_.emplace(dimension.symbol, size.nominal());
      }
    }
  }

  void add_outputs() {
    std::set<std::string_view> names;
    for (const std::string& name : file_.outputs) {
      const std::optional<Operand> operand = find_operand(name);
      if (!names.insert(name).second || unknown_tensors_.contains(name) || !has_inputs_) continue;
      const bool is_added = try_import("output", fmt::format("output '{}'", name), [&] {
        if (!operand) reject_model("it is in a branch of an If node that is not selected");
        if (operand->type == kSequenceType) reject_model("it is a sequence, but must be a tensor");
        if (operand->size() == 0) reject_model("it is empty, with the shape {}", format_shape(operand->shape()));
        const auto declaration = file_.declarations.find(name);
        builder_.add_output(name, *operand,
                            declaration != file_.declarations.end() && declaration->second.type == ElementType::f16);
      });
      if (!is_added) tail_analysis_.add_failed_tensor(name);
    }
  }

  // Returns whether `node` is outside the selected branches. An If node rejects a condition that is not a constant.
  bool is_skipped(const OnnxNode& node) {
    for (const auto& [name, is_then] : node.conditions) {
      const std::optional<Operand> condition = find_operand(name);
      if (!condition || !condition->is_static_constant() || condition->size() != 1) return true;
      if ((get_element(*condition, 0) != 0) != is_then) return true;
    }
    return false;
  }

  void import_node(const ResolvedNode& resolved) {
    throw_if_interrupted();
    if (!is_skipped(*resolved.node)) import_selected_node(resolved);
    for (const std::string& name : list_dependencies(*resolved.node)) release_operand(name);
    // A small file can request arbitrarily large constants, so the importer does not continue after this error.
    if (folded_bytes_ > kMaxWeightBytes) {
      throw UserError(format_node(*resolved.node) + ": the folded constants exceed the limit of 1.5 GiB of weights.");
    }
  }

  void import_selected_node(const ResolvedNode& resolved) {
    const OnnxNode& node = *resolved.node;
    NodeContext::Inputs inputs;
    for (const std::string& input : node.inputs) inputs.push_back(find_operand(input));
    bool is_imported = false;
    if (resolved.entry->handler == nullptr) {
      if (!pass_.symbols.empty()) throw DynamicSizeError(format_node(node), {});
      obstacles_.add_unsupported_node(node);
    } else if (std::ranges::none_of(node.inputs,
                                    [&](const std::string& name) { return unknown_tensors_.contains(name); })) {
      is_imported =
          try_import(node.type, format_node(node), [&] { store_results(node, run_node(resolved, inputs)); }, inputs);
    } else if (has_inputs_ && has_activation_input(node, inputs)) {
      obstacles_.count_unchecked_node();
    }
    tail_analysis_.add_node(resolved, inputs, !is_imported);
    if (!is_imported) add_placeholders(resolved, inputs);
  }

  NodeOutputs run_node(const ResolvedNode& resolved, NodeContext::Inputs inputs) {
    const OnnxNode& node = *resolved.node;
    const bool takes_sequence = resolved.entry->has_trait(kTakesSequence);
    for (const std::optional<Operand>& input : inputs) {
      if (input && input->type == kSequenceType && !takes_sequence)
        reject_model("its inputs must be tensors, not sequences");
    }
    builder_.set_name(node.name);
    adapt_hard_coded_sizes(builder_, node, pass_.hard_coded, pass_.overrides, inputs);
    const bool is_folded = are_all_static_constants(inputs);
    const auto run_handler = [&](GraphBuilder& builder) {
      NodeContext context(builder, node, file_.dialect, inputs);
      if (takes_sequence) context.sequence_store = &sequence_store_;
      if (node.outputs.size() == 1 && !is_folded) {
        context.output_quantization = use_analysis_.get_output_quantization(node.outputs[0]);
      }
      NodeOutputs outputs = resolved.entry->handler(context);
      context.reject_unread_fields();
      return outputs;
    };
    NodeOutputs results = is_folded ? fold_node(node.name, run_handler) : run_handler(builder_);
    if (!resolved.entry->has_trait(kReadsShapeOnly)) check_independent_images(node, pass_.hard_coded, inputs, results);
    if (!results.empty()) count_folded_bytes(inputs, results.front());
    return results;
  }

  void store_results(const OnnxNode& node, const NodeOutputs& results) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const std::string& name = node.outputs[i];
      if (!remaining_uses_.contains(name)) continue;
      if (i >= results.size()) reject_model("Hone does not compute its output {}, '{}'", i + 1, name);
      tensors_[name] = convert_result(name, results[i]);
    }
  }

  [[nodiscard]] bool has_activation_input(const OnnxNode& node, const NodeContext::Inputs& inputs) const {
    return !are_all_constants(inputs) || std::ranges::any_of(node.inputs, [&](const std::string& name) {
      return unknown_tensors_.contains(name) && unknown_tensors_.at(name);
    });
  }

  // Replaces each output of a node that was not imported with a graph input, if it is an activation of a known type
  // and shape, so that its consumers can be checked.
  void add_placeholders(const ResolvedNode& resolved, const NodeContext::Inputs& inputs) {
    const OnnxNode& node = *resolved.node;
    const bool is_activation = has_activation_input(node, inputs) && !resolved.entry->has_trait(kReadsShapeOnly);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const std::string& name = node.outputs[i];
      if (!remaining_uses_.contains(name) || tensors_.contains(name)) continue;
      const auto type = is_activation ? infer_output_type(file_, symbols_, node, inputs, i) : std::nullopt;
      try {
        if (type) tensors_[name] = builder_.add_input(name, type->type, type->shape, {}, false);
      } catch (const UserError&) {  // NOLINT(bugprone-empty-catch): an invalid declaration leaves the tensor unknown.
      }
      if (!tensors_.contains(name)) add_unknown_tensor(name, is_activation);
    }
  }

  // Counts the size of `result` if it is a constant that shares its data with no other operand.
  void count_folded_bytes(const NodeContext::Inputs& inputs, const Operand& result) {
    if (!result.is_constant() || result.storage.use_count() > 1) return;
    const auto bytes = result.storage->data.bytes();
    const auto is_source = [&](const std::optional<Operand>& input) {
      return input && input->is_constant() && input->storage->data.bytes().data() == bytes.data();
    };
    if (std::ranges::none_of(inputs, is_source)) folded_bytes_ += bytes.size();
  }

  // Converts an empty activation to a constant. Quantizes a float32 activation now if all its uses quantize it later,
  // so that the nodes in between operate on uint8.
  Operand convert_result(const std::string& name, const Operand& result) {
    for (const Size& size : result.shape()) {
      if (!size.is_constant() && !builder_.constrain_at_least(size, 1)) reject_dynamic_sizes({size});
    }
    if (result.is_constant() || result.type == kSequenceType) return result;
    if (result.size() == 0)
      return make_constant(result.type, result.shape(), allocate_tensor(result.type, result.shape().nominal()));
    const std::optional<Quantization> quantization = use_analysis_.get_output_quantization(name);
    if (!quantization || result.type != ElementType::f32 || builder_.get_quantization(result)) return result;
    return builder_.to_quantized_storage(result, *quantization);
  }

  OnnxFile file_;
  ImportPass& pass_;
  GraphBuilder builder_;
  UseAnalysis use_analysis_;
  ObstacleList obstacles_;
  TailAnalysis tail_analysis_;
  SequenceStore sequence_store_;
  std::map<std::string, Operand> tensors_;
  std::map<std::string, bool> unknown_tensors_;  // Whether each tensor that an obstacle left unknown is an activation.
  std::map<std::string, std::int64_t> symbols_;  // The size of each symbolic dimension of the graph inputs.
  std::map<std::string, int> remaining_uses_;
  std::size_t folded_bytes_ = 0;
  bool has_inputs_ = false;  // Whether the graph inputs have been imported without an obstacle.
  bool is_quantized_ = false;
};

}  // namespace

std::vector<DeclaredInput> read_declared_inputs(const std::filesystem::path& path,
                                                const std::vector<std::string>& extracted_outputs) {
  OnnxFile file = read_onnx_file(path);
  const std::vector<TensorDeclaration> declarations = file.inputs;
  extract_outputs(file, extracted_outputs);
  std::vector<DeclaredInput> inputs;
  for (const TensorDeclaration& declaration : declarations) {
    const bool is_ignored = !std::ranges::contains(file.inputs, declaration.name, &TensorDeclaration::name);
    const DType type = is_ignored ? DType::f32 : get_input_type(declaration);
    auto& sizes = inputs.emplace_back(DeclaredInput{declaration.name, type, {}, !declaration.sizes, is_ignored}).sizes;
    if (declaration.sizes)
      sizes.append_range(*declaration.sizes | std::views::transform(&TensorDeclaration::Dimension::value));
  }
  return inputs;
}

Graph load_onnx_model(const OnnxRequest& request) {
  OnnxFile file = read_onnx_file(request.path);
  extract_outputs(file, request.extracted_outputs);
  const auto run_pass = [&](OnnxFile source, ImportPass& pass) {
    return OnnxImporter(std::move(source), pass).import_graph(request);
  };
  if (request.is_dynamic || replaces_static_size(file.inputs, request))
    return import_with_symbols(std::move(file), request, run_pass);
  ImportPass pass;
  return run_pass(std::move(file), pass);
}

}  // namespace hone::importer
