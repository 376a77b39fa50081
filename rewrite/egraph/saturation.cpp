#include "rewrite/egraph/saturation.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <ranges>
#include <utility>

#include "support/interrupt.h"
#include "support/stopwatch.h"
#include "support/text.h"

namespace hone::rewrite {
namespace {

struct RuleMatch {
  std::vector<ClassId> variables;
  std::vector<ClassId> roots{};  // The matched root e-classes, a distinct one per pattern.
  std::vector<NodeId> nodes{};
};

constexpr ClassId kUnbound = std::numeric_limits<ClassId>::max();
constexpr std::size_t kStepsPerMatch = 20;  // Steps counted per stored match, so the step limit also bounds memory.

// A backtracking e-matcher. `goals_` is the stack of (pattern, e-class) pairs that remain to be matched.
class PatternMatcher {
 public:
  PatternMatcher(const EGraph& egraph, std::size_t variable_count, std::size_t max_steps)
      : egraph_(egraph), match_{std::vector(variable_count, kUnbound)}, max_steps_(max_steps) {}

  [[nodiscard]] bool is_exhausted() const { return step_count_ >= max_steps_; }

  // Matches all `patterns` jointly against the activations of the e-graph, which must be rebuilt.
  std::vector<RuleMatch> find_matches(std::span<const Pattern> patterns) {
    std::vector<RuleMatch> matches = match_all_classes(patterns.front());
    for (const Pattern& pattern : patterns.subspan(1)) matches = join_matches(matches, match_all_classes(pattern));
    return matches;
  }

 private:
  std::vector<RuleMatch> match_all_classes(const Pattern& pattern) {
    for (const ClassId root : egraph_.get_activation_classes()) {
      match_.roots = {root};
      match_class(pattern, root);
    }
    return std::exchange(matches_, {});
  }

  // Joins `left` and `right` on the variables that both bind.
  std::vector<RuleMatch> join_matches(const std::vector<RuleMatch>& left, const std::vector<RuleMatch>& right) {
    if (left.empty() || right.empty()) return {};
    const auto make_join_key = [&](const RuleMatch& match) {
      std::vector<ClassId> key;
      for (std::size_t i = 0; i < match.variables.size(); ++i) {
        if (left[0].variables[i] != kUnbound && right[0].variables[i] != kUnbound) key.push_back(match.variables[i]);
      }
      return key;
    };
    std::map<std::vector<ClassId>, std::vector<const RuleMatch*>> right_by_key;
    for (const RuleMatch& match : right) right_by_key[make_join_key(match)].push_back(&match);

    std::vector<RuleMatch> pairs;
    for (const RuleMatch& match : left) {
      for (const RuleMatch* other : right_by_key[make_join_key(match)]) {
        if (is_exhausted()) return pairs;
        step_count_ += kStepsPerMatch;
        if (std::ranges::contains(match.roots, other->roots[0])) continue;
        RuleMatch& combined = pairs.emplace_back(match);
        std::ranges::transform(match.variables, other->variables, combined.variables.begin(), std::ranges::min);
        combined.roots.push_back(other->roots[0]);
        combined.nodes.append_range(other->nodes);
      }
    }
    return pairs;
  }

  void match_next_goal() {
    if (goals_.empty()) {
      step_count_ += kStepsPerMatch;
      matches_.push_back(match_);
      return;
    }
    const auto goal = goals_.back();
    goals_.pop_back();
    match_class(*goal.first, goal.second);
    goals_.push_back(goal);
  }

  void match_class(const Pattern& pattern, ClassId id) {
    const EClass& eclass = egraph_.get_class(id);
    const TermKind kind = pattern.op.kind;
    if (is_exhausted() || (pattern.is_unshared && eclass.is_shared)) return;
    ++step_count_;
    if (kind == TermKind::variable) {
      const ClassId previous = std::exchange(match_.variables[pattern.op.get_index()], id);
      if (previous == kUnbound || previous == id) match_next_goal();
      match_.variables[pattern.op.get_index()] = previous;
    } else if (kind == TermKind::zeros || is_literal(kind)) {
      const bool is_match = is_literal(kind) ? eclass.data.literal == pattern.op.attributes : eclass.data.is_zero;
      if (is_match) match_next_goal();
    } else {
      for (const NodeId node : eclass.nodes) {
        const auto& [op, operands] = egraph_.get_node(node).term;
        if (op.kind != kind) continue;
        match_node(pattern, node, operands);
        if (is_commutative(kind) && operands[0] != operands[1]) match_node(pattern, node, {operands[1], operands[0]});
      }
    }
  }

  void match_node(const Pattern& pattern, NodeId node, const std::vector<ClassId>& operands) {
    match_.nodes.push_back(node);
    for (std::size_t i = operands.size(); i-- > 0;) goals_.emplace_back(&pattern.operands[i], operands[i]);
    match_next_goal();
    goals_.resize(goals_.size() - operands.size());
    match_.nodes.pop_back();
  }

  const EGraph& egraph_;
  RuleMatch match_;
  std::vector<std::pair<const Pattern*, ClassId>> goals_;
  std::vector<RuleMatch> matches_;
  std::size_t step_count_ = 0;
  std::size_t max_steps_;
};

// Whether e-class `id` contains `expression`, up to how its constants are combined. Such terms compile to the same
// kernels, and adding them all would never saturate.
bool has_equivalent_term(const EGraph& egraph, ClassId id, const Expression& expression,
                         std::span<const ClassId> variables) {
  const EClass& eclass = egraph.get_class(id);
  if (eclass.data != expression.data) return false;
  if (expression.data.is_constant) return true;
  if (expression.op.kind == TermKind::variable)
    return egraph.find_root(id) == egraph.find_root(variables[expression.op.get_index()]);
  const auto is_equivalent = [&](ClassId operand, const Expression& subexpression) {
    return has_equivalent_term(egraph, operand, subexpression, variables);
  };
  return std::ranges::any_of(eclass.nodes, [&](NodeId node) {
    const auto& [op, operands] = egraph.get_node(node).term;
    if (op != expression.op) return false;
    if (std::ranges::equal(operands, expression.operands, is_equivalent)) return true;
    return is_commutative(op.kind) &&
           std::ranges::equal(std::views::reverse(operands), expression.operands, is_equivalent);
  });
}

// A rule applied in one direction, with the matches that it has processed.
struct DirectedRule {
  const Rule* rule;
  bool is_reversed = false;
  std::vector<RuleMatch> matches{};  // The matches of the current iteration.
  std::set<std::vector<ClassId>> seen_bindings{};
  std::set<std::vector<ClassId>> applied_roots{};  // Sorted root lists: a multi-pattern rule matches in any order.
};

// Applies `match` and returns whether `egraph` changed.
bool apply_match(EGraph& egraph, DirectedRule& directed, const RuleMatch& match, const RuleFilter& filter) {
  if (!directed.seen_bindings.insert(match.variables).second) return false;
  const auto get_data = [&](ClassId id) { return egraph.get_class(id).data; };
  const auto variables = match.variables | std::views::transform(get_data) | std::ranges::to<std::vector>();
  const std::optional<RuleInstance> instance = instantiate_rule(*directed.rule, variables);
  if (!instance) return false;

  const std::vector<Expression>& results = directed.is_reversed ? instance->lhs : instance->rhs;
  const auto is_known = [&](ClassId root, const Expression& result) {
    return has_equivalent_term(egraph, root, result, match.variables);
  };
  std::vector<ClassId> roots = match.roots;
  std::ranges::sort(roots);
  if (std::ranges::equal(match.roots, results, is_known) || directed.applied_roots.contains(roots)) return false;
  if (filter && !filter(*directed.rule, *instance, variables)) return false;
  if (roots.size() > 1) directed.applied_roots.insert(roots);

  const ProvenanceId provenance = egraph.add_provenance(directed.rule->name, match.nodes);
  for (const auto& [root, result] : std::views::zip(match.roots, results)) {
    egraph.merge_classes(root, egraph.add_term(result, match.variables, provenance), provenance);
  }
  return true;
}

}  // namespace

std::string format_saturation(const SaturationReport& saturation) {
  constexpr std::array kReasons{"saturated", "stopped at the node limit", "stopped at the iteration limit",
                                "stopped at the match limit", "stopped at the time limit"};
  return fmt::format("{} after {}, with {} nodes", kReasons.at(std::to_underlying(saturation.stop_reason)),
                     format_count(saturation.iteration_count, "iteration"), saturation.node_count);
}

SaturationReport saturate_egraph(EGraph& egraph, std::span<const Rule* const> rules, const SaturationLimits& limits,
                                 const RuleFilter& filter) {
  const Stopwatch stopwatch;
  const std::size_t max_nodes = egraph.node_count() + limits.max_new_nodes;
  std::vector<DirectedRule> directed_rules;
  for (const Rule* rule : rules) {
    directed_rules.push_back({rule});
    if (rule->is_bidirectional) directed_rules.push_back({rule, true});
  }
  SaturationReport report;
  const auto finish_report = [&](StopReason reason) {
    egraph.rebuild();
    return SaturationReport{reason, report.iteration_count, egraph.node_count(), report.rewrite_count};
  };

  while (report.iteration_count < limits.max_iterations) {
    egraph.rebuild();
    ++report.iteration_count;
    bool is_exhausted = false;
    for (DirectedRule& directed : directed_rules) {
      throw_if_interrupted();
      if (stopwatch.get_elapsed_seconds() >= limits.timeout_seconds) return finish_report(StopReason::time_limit);
      PatternMatcher matcher(egraph, directed.rule->variables.size(), limits.max_match_steps);
      directed.matches = matcher.find_matches(directed.is_reversed ? directed.rule->rhs : directed.rule->lhs);
      is_exhausted = is_exhausted || matcher.is_exhausted();
      std::erase_if(directed.matches,
                    [&](const RuleMatch& match) { return directed.seen_bindings.contains(match.variables); });
    }
    const int previous_count = report.rewrite_count;
    for (DirectedRule& directed : directed_rules) {
      for (const RuleMatch& match : directed.matches) {
        if (egraph.node_count() >= max_nodes) return finish_report(StopReason::node_limit);
        if (stopwatch.get_elapsed_seconds() >= limits.timeout_seconds) return finish_report(StopReason::time_limit);
        if (apply_match(egraph, directed, match, filter)) ++report.rewrite_count;
      }
    }
    if (report.rewrite_count > previous_count) continue;
    return finish_report(is_exhausted ? StopReason::match_limit : StopReason::saturated);
  }
  return finish_report(StopReason::iteration_limit);
}

}  // namespace hone::rewrite
