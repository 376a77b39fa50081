#include "rewrite/extraction/extraction.h"

#include <algorithm>
#include <utility>

namespace hone::rewrite {
namespace {

// Each new e-node adds this fraction of its layer's cost plus kNewNodeSeconds, so that ties keep the source graph.
constexpr double kNewNodeCostFraction = 0.002;
constexpr double kNewNodeSeconds = 1e-9;
constexpr int kMaxDependencyDepth = 6;

class VariantExtractor {
 public:
  VariantExtractor(const Graph& source, const Translation& translation, const FusionCandidates& candidates,
                   double cost_penalty)
      : translation_(translation), egraph_(translation.egraph), candidates_(candidates) {
    for (const GraphIo& io : source.outputs) outputs_.push_back(egraph_.find_root(translation.value_classes[io.value]));
    for (const auto& [id, alternatives] : candidates.by_class) {
      for (const FusionCandidate& candidate : alternatives) {
        if (candidate.new_node_count == 0) originals_.emplace(candidate.inputs, candidate.seconds);
      }
    }
    for (const auto& [id, alternatives] : candidates.by_class) {
      variables_[id] = {};
      for (const FusionCandidate& candidate : alternatives) {
        const int new_count = candidate.new_node_count;
        const double factor =
            get_cost_factor(candidate, alternatives, cost_penalty) + (new_count * kNewNodeCostFraction);
        const double cost = (candidate.seconds * factor) + (new_count * kNewNodeSeconds);
        variables_[id].push_back(add_variable(cost, new_count == 0));
        by_variable_.push_back(&candidate);
      }
    }
    find_needed_classes();
    for (const auto& [id, variables] : variables_) add_input_constraints(id, variables);
    add_copy_costs();
  }

  // Cycles are rare, so they are excluded lazily: solve, add a constraint for each cycle found, and solve again.
  std::optional<ExtractionResult> extract_variant(const Deadline& deadline) {
    if (!is_feasible_) return std::nullopt;
    IntegerSolver solver;
    while (const auto solution = solver.solve_program(program_, deadline)) {
      std::map<ClassId, std::size_t> chosen;
      for (const auto& [id, variables] : variables_) {
        const auto used = std::ranges::find_if(variables, [&](std::size_t i) { return (*solution)[i] > 0; });
        if (used != variables.end()) chosen[id] = *used;
      }
      const std::size_t constraint_count = program_.constraints.size();
      const std::vector<const FusionCandidate*> order = sort_candidates(chosen);
      if (program_.constraints.size() == constraint_count) return build_variant(order);
      if (deadline.is_expired()) break;
    }
    return std::nullopt;
  }

 private:
  // Returns `cost_penalty` for a candidate with a new anchor op, and otherwise 1. A new candidate with the same inputs
  // as an original layer, and the same output or cost, duplicates that layer and gets a factor of at least 1.
  [[nodiscard]] double get_cost_factor(const FusionCandidate& candidate, std::span<const FusionCandidate> alternatives,
                                       double cost_penalty) const {
    if (!egraph_.get_node(candidate.nodes.front()).provenance) return 1;
    const auto is_same_as_original = [&](const FusionCandidate& other) {
      return other.new_node_count == 0 && other.inputs == candidate.inputs;
    };
    const bool is_duplicate = originals_.contains({candidate.inputs, candidate.seconds}) ||
                              std::ranges::any_of(alternatives, is_same_as_original);
    return is_duplicate ? std::max(cost_penalty, 1.0) : cost_penalty;
  }

  std::size_t add_variable(double cost, bool is_original) {
    program_.fallback.push_back(is_original ? 1 : 0);
    program_.costs.push_back(cost);
    return program_.costs.size() - 1;
  }

  // Returns the e-classes that `candidate` depends on under every selection, up to `depth` candidates back.
  // Constraining only direct inputs defines the same problem, but with a weaker LP relaxation: two alternatives
  // selected at 0.5 each would pay for only half of a common dependency.
  std::set<ClassId> get_dependencies(const FusionCandidate& candidate, int depth) {
    std::set<ClassId> required(candidate.inputs.begin(), candidate.inputs.end());
    for (const ClassId input : candidate.inputs) {
      if (depth > 0 && !needed_.contains(input)) required.insert_range(get_dependencies(input, depth - 1));
    }
    return required;
  }

  const std::set<ClassId>& get_dependencies(ClassId id, int depth) {
    if (const auto cached = dependencies_.find({id, depth}); cached != dependencies_.end()) return cached->second;
    std::optional<std::set<ClassId>> common;
    for (const FusionCandidate& candidate : candidates_.by_class.at(id)) {
      std::set<ClassId> dependencies = get_dependencies(candidate, depth);
      if (common) std::erase_if(dependencies, [&](ClassId other) { return !common->contains(other); });
      common = std::move(dependencies);
    }
    return dependencies_[{id, depth}] = common.value_or(std::set<ClassId>());
  }

  void find_needed_classes() {
    needed_.insert_range(outputs_);
    for (const auto& [id, alternatives] : candidates_.by_class) {
      const EClass& eclass = egraph_.get_class(id);
      if (eclass.is_shared || egraph_.get_node(eclass.nodes.front()).term.op.kind == TermKind::source)
        needed_.insert(id);
    }
    for (std::vector worklist(needed_.begin(), needed_.end()); !worklist.empty();) {
      const ClassId id = worklist.back();
      worklist.pop_back();
      for (const ClassId required : get_dependencies(id, kMaxDependencyDepth)) {
        if (needed_.insert(required).second) worklist.push_back(required);
      }
    }
  }

  void add_input_constraints(ClassId id, const std::vector<std::size_t>& variables) {
    if (variables.empty() && needed_.contains(id)) is_feasible_ = false;
    if (needed_.contains(id)) program_.constraints.push_back({variables, {}, 1});
    std::map<ClassId, std::vector<std::size_t>> consumers;
    for (const std::size_t i : variables) {
      for (const ClassId input : get_dependencies(*by_variable_[i], kMaxDependencyDepth)) consumers[input].push_back(i);
    }
    for (const auto& [input, indices] : consumers) {
      if (!needed_.contains(input) && input != id) program_.constraints.push_back({variables_.at(input), indices});
    }
  }

  // A value can alias one concat output or the tensor that it is a slice of. Each additional concat costs a copy.
  void add_copy_costs() {
    std::map<ClassId, std::vector<std::size_t>> aliases;
    for (std::size_t i = 0; i < by_variable_.size(); ++i) {
      const ENode& node = egraph_.get_node(by_variable_[i]->nodes.front());
      if (node.term.op.kind == TermKind::slice) aliases[node.class_id].push_back(i);
      if (node.term.op.kind != TermKind::concat) continue;
      for (const ClassId part : std::span(node.term.operands).subspan(1)) aliases[part].push_back(i);
    }
    for (const auto& [id, seconds] : candidates_.copy_seconds) {
      if (aliases[id].size() > 1) program_.constraints.push_back({{add_variable(seconds, false)}, aliases[id], -1});
    }
  }

  // Returns the `chosen` candidates that the outputs need, in topological order. Adds a constraint for each cycle.
  std::vector<const FusionCandidate*> sort_candidates(const std::map<ClassId, std::size_t>& chosen) {
    std::vector<const FusionCandidate*> order;
    std::map<ClassId, bool> finished;
    using PathEntry = std::pair<ClassId, std::size_t>;  // An e-class on the DFS stack, and its visited input count.
    std::vector<PathEntry> path;
    const auto visit_class = [&](ClassId id) {
      const auto [state, is_new] = finished.try_emplace(id, false);
      if (is_new) path.emplace_back(id, 0);
      if (is_new || state->second) return;
      LinearConstraint constraint{.lower_bound = 1};
      for (auto step = std::ranges::find(path, id, &PathEntry::first); step != path.end(); ++step) {
        const ClassId next = step + 1 == path.end() ? id : step[1].first;
        const auto has_edge = [&](std::size_t i) { return std::ranges::binary_search(by_variable_[i]->inputs, next); };
        std::ranges::copy_if(variables_.at(step->first), std::back_inserter(constraint.subtracted), has_edge);
        --constraint.lower_bound;
      }
      program_.constraints.push_back(std::move(constraint));
    };
    for (const ClassId output : outputs_) {
      for (visit_class(output); !path.empty();) {
        const auto [id, visited_count] = path.back();
        const FusionCandidate* candidate = by_variable_[chosen.at(id)];
        if (visited_count < candidate->inputs.size()) {
          ++path.back().second;
          visit_class(candidate->inputs[visited_count]);
        } else {
          finished[id] = true;
          order.push_back(candidate);
          path.pop_back();
        }
      }
    }
    return order;
  }

  std::size_t add_step(VariantStep step) {
    const auto [entry, is_new] = steps_by_term_.try_emplace(step.term, variant_.steps.size());
    if (is_new) variant_.steps.push_back(std::move(step));
    return entry->second;
  }

  // Returns the step of e-class `id`. An activation already has one; a constant uses its oldest term, which is acyclic.
  std::size_t get_step_index(ClassId id) {
    if (!steps_by_class_.contains(id)) {
      Term term = egraph_.get_node(egraph_.get_class(id).nodes.front()).term;
      for (std::size_t& operand : term.operands) operand = get_step_index(operand);
      steps_by_class_[id] = add_step({std::move(term)});
    }
    return steps_by_class_[id];
  }

  ExtractionResult build_variant(std::span<const FusionCandidate* const> order) {
    std::vector<NodeId> used;
    for (const FusionCandidate* candidate : order) {
      std::optional<ClassId> chain_class;
      std::size_t last = 0;
      for (const NodeId node : candidate->nodes) {
        Term term = egraph_.get_node(node).term;
        for (std::size_t& operand : term.operands) operand = operand == chain_class ? last : get_step_index(operand);
        chain_class = egraph_.get_node(node).class_id;
        last = add_step({std::move(term), translation_.find_source_value(egraph_.get_node(node).class_id)});
        used.push_back(node);
      }
      steps_by_class_[egraph_.get_node(candidate->nodes.back()).class_id] = last;
    }
    for (const ClassId output : outputs_) variant_.outputs.push_back(get_step_index(output));
    std::set<std::string> rules = egraph_.collect_rule_names(used);
    return {rules.empty() ? GraphVariant{} : std::move(variant_), std::move(rules)};
  }

  const Translation& translation_;
  const EGraph& egraph_;
  const FusionCandidates& candidates_;
  std::vector<ClassId> outputs_;
  std::set<ClassId> needed_;
  std::set<std::pair<std::vector<ClassId>, double>> originals_;
  std::map<std::pair<ClassId, int>, std::set<ClassId>> dependencies_;

  IntegerProgram program_;
  bool is_feasible_ = true;
  std::map<ClassId, std::vector<std::size_t>> variables_;
  std::vector<const FusionCandidate*> by_variable_;  // The candidate of each program variable.

  GraphVariant variant_;
  std::map<Term, std::size_t> steps_by_term_;
  std::map<ClassId, std::size_t> steps_by_class_;
};

}  // namespace

std::optional<ExtractionResult> extract_variant(const Graph& source, const Translation& translation,
                                                const FusionCandidates& candidates, double cost_penalty,
                                                const Deadline& deadline) {
  return VariantExtractor(source, translation, candidates, cost_penalty).extract_variant(deadline);
}

}  // namespace hone::rewrite
