#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "importer/operator_table.h"
#include "importer/proto/onnx_file.h"

namespace hone::importer {

struct ResolvedNode {
  const OnnxNode* node = nullptr;
  const OperatorEntry* entry = nullptr;  // The entry of an unsupported operator has no handler and no traits.
};

// Returns the names of the inputs that `node` has, and of the conditions of the branches that enclose it.
std::vector<std::string> list_dependencies(const OnnxNode& node);

// The nodes that the graph outputs depend on, in topological order.
struct NodeOrder {
  std::vector<ResolvedNode> constant_nodes;  // The nodes that are independent of all graph inputs.
  std::vector<ResolvedNode> runtime_nodes;
};

// Replaces the outputs of `file` with `tensors`, unless that is empty, and removes the inputs that they do not depend
// on. Throws UserError if `file` has no tensor with one of the names.
void extract_outputs(OnnxFile& file, const std::vector<std::string>& tensors);

// Throws UserError if `file` has a cycle, an undefined tensor or a tensor that is defined twice.
NodeOrder sort_nodes(const OnnxFile& file);

// Backward dataflow analysis of each tensor's consumers, which determines the tensor's layout and quantization.
class UseAnalysis {
 public:
  // Makes a context with only inputs `first` and `first + 1`. Returns nullopt unless both are constant or omitted.
  using ContextFactory = std::function<std::optional<NodeContext>(const OnnxNode&, std::size_t first)>;

  UseAnalysis() = default;
  UseAnalysis(std::span<const ResolvedNode> nodes, std::span<const std::string> outputs, ContextFactory make_context);

  // Returns the quantization in which all paths from float `tensor` end, through value-selecting operators only.
  [[nodiscard]] std::optional<Quantization> get_output_quantization(const std::string& tensor) const;
  // Returns the quantization that the first quantized consumer of the 8-bit `tensor` applies to it.
  [[nodiscard]] Quantization get_input_quantization(const std::string& tensor, ElementType type) const;
  // Returns whether `tensor` reaches an operator with kTakesImage through operators that preserve its axes.
  [[nodiscard]] bool is_image(const std::string& tensor) const { return images_.contains(tensor); }
  // Returns whether `tensor` reaches a Transpose from NHWC to NCHW through operators that preserve its axes.
  [[nodiscard]] bool is_channels_last(const std::string& tensor) const { return channels_last_.contains(tensor); }

 private:
  void propagate_quantization(const ResolvedNode& resolved);
  void propagate_layout_and_readers(const ResolvedNode& resolved);

  ContextFactory make_context_;
  std::map<std::string, std::optional<Quantization>> output_quantizations_;           // Quantization, if uses agree.
  std::map<std::string, std::pair<const OnnxNode*, std::size_t>> quantized_readers_;  // Reader node and input index.
  std::set<std::string> images_;
  std::set<std::string> channels_last_;
};

}  // namespace hone::importer
