#pragma once

#include <map>
#include <span>
#include <string>
#include <utility>

#include "rewrite/egraph/pattern.h"

namespace hone::rewrite {

// The result of lowering a term: a literal, a constant, or a value in the graph under construction.
struct LoweredValue {
  AnalysisData analysis;
  Tensor data{};                    // A constant's elements, as a 4-D tensor.
  const Value* original = nullptr;  // The source constant, if this value is an unmodified source constant.
  ValueId value = 0;                // An activation's ID in the new graph.
  Tensor tap_mask{};                // A constant's mask, 0 at each absent tap; empty if no tap is known to be absent.
};

using LoweredSpan = std::span<const LoweredValue>;

LoweredValue make_lowered_constant(Tensor data);

// Builds a Graph from terms, folding every term whose operands are all constant.
class TermLowering {
 public:
  // Terms refer to the nodes and constants of `source`.
  explicit TermLowering(const Graph& source) : source_(source) {}

  LoweredValue add_input(std::string name, const AnalysisData& data, Quantization quantization = {});
  // Lowers one term. Throws UserError if no node can compute it, such as a convolution with non-constant weights.
  LoweredValue lower_term(const TermOp& op, LoweredSpan operands, const std::string& name = "term");
  LoweredValue lower_term(const Expression& expression, LoweredSpan variables);

  Graph graph;

 private:
  [[nodiscard]] LoweredValue lower_leaf(const TermOp& op) const;
  [[nodiscard]] Tensor compute_constant(const TermOp& op, const AnalysisData& data, LoweredSpan operands) const;
  [[nodiscard]] Tensor compute_tap_mask(const TermOp& op, const AnalysisData& data, LoweredSpan operands) const;
  ValueId add_node(const TermOp& op, const AnalysisData& data, LoweredSpan operands, const std::string& name);
  ValueId materialize_operand(const LoweredValue& operand, const Shape& shape, const std::string& name);

  const Graph& source_;
  std::map<std::pair<const Value*, Shape>, ValueId> copies_;  // The source constants copied so far.
};

}  // namespace hone::rewrite
