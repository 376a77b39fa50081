#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rewrite/egraph/term.h"

namespace hone::rewrite {

// The e-class analysis: a term's static properties. None depends on weight values, so a rewrite stays valid for any
// weights of the same shapes.
struct AnalysisData {
  Shape shape{};         // A tensor's 4-D shape; empty for a literal.
  Attributes literal{};  // A literal's attributes; empty for a tensor.
  DType type = DType::f32;
  bool is_constant = true;
  std::vector<ValueId> sources{};  // Sorted IDs of the source constants that a constant is computed from.
  bool is_zero = false;
  // Whether a constant contains zero taps that a rewrite inserted. See Conv::has_absent_taps.
  bool has_absent_taps = false;

  [[nodiscard]] bool is_activation() const { return !is_constant; }
  bool operator==(const AnalysisData&) const = default;
};

AnalysisData analyze_value(const Graph& graph, ValueId value);

// Analyzes a term, or returns nullopt for invalid `operands`. `op` must not be a variable or refer to the source graph.
std::optional<AnalysisData> analyze_term(const TermOp& op, std::span<const AnalysisData* const> operands);

// Returns a cache key that is equal for operands which compile to the same kernel.
std::string make_operand_key(const AnalysisData& data);

}  // namespace hone::rewrite
