#include "importer/obstacles.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <string_view>
#include <utility>

#include "support/text.h"

namespace hone::importer {
namespace {

// The operators whose first output has the type and shape of their first input, and that Hone may not import.
constexpr auto kShapePreservingOperators = std::to_array<std::string_view>({"Acos",
                                                                            "Acosh",
                                                                            "Asin",
                                                                            "Asinh",
                                                                            "Atan",
                                                                            "Atanh",
                                                                            "BatchNormalization",
                                                                            "BitwiseNot",
                                                                            "Celu",
                                                                            "Clip",
                                                                            "Cos",
                                                                            "Cosh",
                                                                            "CumProd",
                                                                            "CumSum",
                                                                            "Dropout",
                                                                            "GroupNormalization",
                                                                            "Hardmax",
                                                                            "InstanceNormalization",
                                                                            "LayerNormalization",
                                                                            "LpNormalization",
                                                                            "MeanVarianceNormalization",
                                                                            "ReverseSequence",
                                                                            "RotaryEmbedding",
                                                                            "Scatter",
                                                                            "ScatterElements",
                                                                            "ScatterND",
                                                                            "Shrink",
                                                                            "Sinh",
                                                                            "Softsign",
                                                                            "Tan",
                                                                            "ThresholdedRelu",
                                                                            "Trilu"});

// Removes the shapes and the quoted names of nodes and tensors from `cause`.
std::string make_group_key(const std::string& cause, bool has_quoted_names) {
  std::string key;
  for (std::size_t i = 0; i < cause.size();) {
    const std::size_t number_end = std::min(cause.find_first_not_of("0123456789x", i), cause.size());
    const bool is_shape = std::isdigit(static_cast<unsigned char>(cause[i])) != 0 &&
                          std::string_view(cause).substr(i, number_end - i).contains('x');
    if (is_shape) {
      i = number_end;
    } else if (has_quoted_names && cause.compare(i, 2, " '") == 0) {
      i = std::min(cause.find('\'', i + 2), cause.size()) + 1;
    } else {
      key += cause[i++];
    }
  }
  return key;
}

bool is_activation(const std::optional<Operand>& operand) {
  return operand && !operand->is_constant() && operand->type != kSequenceType;
}

}  // namespace

std::string format_node(const OnnxNode& node) { return fmt::format("node '{}' ({})", node.name, node.type); }

void ObstacleList::add_obstacle(const std::string& kind, std::string subject, std::string cause) {
  // The quoted text of an error about an attribute is its name or value, which distinguishes the cause.
  const bool has_quoted_names = subject.empty() || cause.contains("its output") || cause.contains("its data");
  const auto [entry, is_new] =
      group_indices_.try_emplace(kind + ": " + make_group_key(cause, has_quoted_names), groups_.size());
  if (is_new) groups_.push_back({std::move(subject), std::move(cause)});
  ++groups_[entry->second].count;
}

void ObstacleList::add_unsupported_node(const OnnxNode& node) {
  has_unsupported_node_ = true;
  add_obstacle(node.type, format_node(node), "Hone does not support this operator");
}

void ObstacleList::throw_if_any(const std::filesystem::path& model, const std::vector<std::string>& cut) const {
  if (groups_.empty()) return;
  std::vector<std::string> lines;
  if (groups_.size() > 1)
    lines.push_back(fmt::format("'{}' cannot be imported, for {} reasons:", model.string(), groups_.size()));
  for (const auto& [subject, cause, count] : groups_) {
    const std::string others = count > 1 ? fmt::format(" and {} more", count - 1) : "";
    const std::string line = !subject.empty() ? fmt::format("{}{}: {}.", subject, others, cause)
                             : count > 1      ? fmt::format("{} The same applies to {} more.", cause, count - 1)
                                              : cause;
    lines.push_back((groups_.size() > 1 ? "  " : "") + line);
  }
  if (unchecked_count_ > 0) {
    lines.push_back(
        fmt::format("{} could not be checked, as the model does not declare the shapes of their inputs; "
                    "onnx.shape_inference.infer_shapes adds them.",
                    format_count(unchecked_count_, "dependent node")));
  }
  if (!cut.empty()) {
    std::string options;
    for (const std::string& tensor : cut) options += " --extract-output " + shell_quote(tensor);
    lines.push_back("Only the end of the model is affected. To compile the rest, add:" + options);
  } else if (has_unsupported_node_) {
    lines.emplace_back(
        "Export the model without the unsupported operators; docs/onnx.md lists those that are supported.");
  }
  throw UserError(fmt::to_string(fmt::join(lines, "\n")));
}

void TailAnalysis::add_node(const ResolvedNode& resolved, const NodeContext::Inputs& inputs, bool has_failed) {
  const OnnxNode& node = *resolved.node;
  const auto is_tail_tensor = [&](const std::string& name) { return tail_tensors_.contains(name); };
  const bool is_tail = has_failed || std::ranges::any_of(list_dependencies(node), is_tail_tensor);
  const bool is_folded = !is_tail && std::ranges::none_of(inputs, is_activation);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<Operand>& input = inputs[i];
    if (input && input->is_constant() && input->rank() > 1 && !is_folded) {
      (is_tail ? tail_weight_count_ : body_weight_count_) += input->size().nominal();
    }
    if (is_tail && is_activation(input) && !is_tail_tensor(node.inputs[i])) tail_inputs_.push_back(node.inputs[i]);
  }
  if (is_tail) tail_tensors_.insert_range(node.outputs);
}

std::vector<std::string> TailAnalysis::find_cut(const OnnxFile& file) const {
  constexpr std::int64_t kMinBodyToTailRatio = 10;
  std::set<std::string> excluded = tail_tensors_;
  for (const TensorDeclaration& input : file.inputs) excluded.insert(input.name);
  std::vector<std::string> cut;
  for (const auto* names : {&file.outputs, &tail_inputs_}) {
    for (const std::string& name : *names) {
      if (excluded.insert(name).second) cut.push_back(name);
    }
  }
  if (tail_weight_count_ * kMinBodyToTailRatio > body_weight_count_) cut.clear();
  return cut;
}

std::optional<TensorType> infer_output_type(const OnnxFile& file, const std::map<std::string, std::int64_t>& symbols,
                                            const OnnxNode& node, const NodeContext::Inputs& inputs,
                                            std::size_t index) {
  const std::optional<Operand> source = inputs.empty() ? std::nullopt : inputs[0];
  if (index == 0 && source && std::ranges::contains(kShapePreservingOperators, node.type)) {
    return to_dtype(source->type).transform([&](DType type) { return TensorType{type, source->shape().nominal()}; });
  }
  const auto found = file.declarations.find(node.outputs[index]);
  if (found == file.declarations.end()) return std::nullopt;
  const auto& [name, element_type, sizes] = found->second;
  const std::optional<DType> type = to_dtype(element_type);
  if (!type || !sizes) return std::nullopt;
  TensorType result{*type};
  for (const auto& [value, symbol] : *sizes) {
    if (!value && !symbols.contains(symbol)) return std::nullopt;
    result.shape.push_back(value ? *value : symbols.at(symbol));
  }
  return result;
}

}  // namespace hone::importer
