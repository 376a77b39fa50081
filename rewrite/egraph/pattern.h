#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rewrite/egraph/analysis.h"

namespace hone::rewrite {

struct Pattern {
  TermOp op;  // The root operator. TermKind::zeros without a shape is a convolution's omitted bias.
  std::vector<Pattern> operands{};
  bool is_unshared = false;  // Whether the pattern matches only values with a single consumer in the source graph.
};

struct PatternVariable {
  std::string name;
  Sort sort = Sort::tensor;
};

// If all `lhs` patterns match and all `conditions` hold, then lhs[i] equals rhs[i] for each i.
struct Rule {
  std::string name;
  std::string text;  // The rule's source text, on one line.
  std::vector<PatternVariable> variables;
  std::vector<Pattern> lhs;
  std::vector<Pattern> rhs;
  std::vector<Pattern> conditions;
  bool is_bidirectional = false;
  bool is_exact = false;  // Whether the rule is bit-exact, and may therefore be applied to a quantized model.
  bool is_late = false;   // Whether the rule runs after the others, because it can grow the e-graph without bound.
};

// A pattern instantiated with its variables' AnalysisData. Queries are evaluated, zero-valued terms are folded, and
// no-op `enlarge` terms are removed.
struct Expression {
  TermOp op;
  std::vector<Expression> operands{};
  AnalysisData data{};
};

// Instantiates a pattern, or returns nullopt if any subterm has invalid operands.
std::optional<Expression> instantiate_pattern(const Pattern& pattern, std::span<const AnalysisData> variables);

bool evaluate_condition(const Pattern& condition, std::span<const AnalysisData> variables);

// Both sides of a rule for one binding of its variables.
struct RuleInstance {
  std::vector<Expression> lhs;
  std::vector<Expression> rhs;
};

// Instantiates a rule. Returns nullopt unless its conditions hold and its sides are valid and equal in shape and type.
std::optional<RuleInstance> instantiate_rule(const Rule& rule, std::span<const AnalysisData> variables);

}  // namespace hone::rewrite
