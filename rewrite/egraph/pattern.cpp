#include "rewrite/egraph/pattern.h"

#include <algorithm>
#include <utility>

namespace hone::rewrite {

std::optional<Expression> instantiate_pattern(const Pattern& pattern, std::span<const AnalysisData> variables) {
  if (pattern.op.kind == TermKind::variable) return Expression{pattern.op, {}, variables[pattern.op.get_index()]};

  const auto make_zeros = [](const Shape& shape) {
    return Expression{{TermKind::zeros, shape}, {}, {.shape = shape, .is_zero = true}};
  };
  Expression result{pattern.op};
  result.operands.reserve(pattern.operands.size());
  std::vector<const AnalysisData*> operands;
  for (const Pattern& operand : pattern.operands) {
    const bool is_absent_bias = operand.op.kind == TermKind::zeros;
    auto child =
        is_absent_bias ? make_zeros({1, 1, 1, operands.back()->shape[0]}) : instantiate_pattern(operand, variables);
    if (!child) return std::nullopt;
    operands.push_back(&result.operands.emplace_back(std::move(*child)).data);
  }
  auto data = analyze_term(pattern.op, operands);
  if (!data) return std::nullopt;
  if (is_query(pattern.op.kind)) return Expression{{TermKind::number, data->literal}, {}, *data};
  if (data->is_zero) return make_zeros(data->shape);
  if (pattern.op.kind == TermKind::enlarge && data->shape == operands[0]->shape) return std::move(result.operands[0]);
  result.data = std::move(*data);
  return result;
}

bool evaluate_condition(const Pattern& condition, std::span<const AnalysisData> variables) {
  const auto result = instantiate_pattern(condition, variables);
  return result && result->data.literal.front() != 0;
}

std::optional<RuleInstance> instantiate_rule(const Rule& rule, std::span<const AnalysisData> variables) {
  const auto is_true = [&](const Pattern& condition) { return evaluate_condition(condition, variables); };
  if (!std::ranges::all_of(rule.conditions, is_true)) return std::nullopt;
  RuleInstance instance;
  for (std::size_t i = 0; i < rule.lhs.size(); ++i) {
    auto lhs = instantiate_pattern(rule.lhs[i], variables);
    auto rhs = instantiate_pattern(rule.rhs[i], variables);
    if (!lhs || !rhs || lhs->data.shape != rhs->data.shape) return std::nullopt;
    if (lhs->data.type != rhs->data.type || lhs->data.is_constant != rhs->data.is_constant) return std::nullopt;
    instance.lhs.push_back(std::move(*lhs));
    instance.rhs.push_back(std::move(*rhs));
  }
  return instance;
}

}  // namespace hone::rewrite
