#include "rewrite/egraph/egraph.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace hone::rewrite {

ClassId EGraph::add_term(Term term, const AnalysisData& data, std::optional<ProvenanceId> provenance) {
  canonicalize_term(term);
  const auto [entry, is_new] = hashcons_.try_emplace(term, nodes_.size());
  if (!is_new) return find_root(nodes_[entry->second].class_id);
  const ClassId id = classes_.size();
  classes_.push_back({data, {nodes_.size()}});
  parents_.push_back(id);
  nodes_.push_back({std::move(term), id, provenance});
  return id;
}

ClassId EGraph::add_term(const Expression& expression, std::span<const ClassId> variables,
                         std::optional<ProvenanceId> provenance) {
  if (expression.op.kind == TermKind::variable) return find_root(variables[expression.op.get_index()]);
  Term term{expression.op};
  for (const Expression& operand : expression.operands)
    term.operands.push_back(add_term(operand, variables, provenance));
  return add_term(std::move(term), expression.data, provenance);
}

bool EGraph::merge_classes(ClassId a, ClassId b, std::optional<ProvenanceId> provenance) {
  const ClassId older = std::min(find_root(a), find_root(b));
  const ClassId newer = std::max(find_root(a), find_root(b));
  if (older == newer) return false;
  parents_[newer] = older;
  const EClass absorbed = std::exchange(classes_[newer], {});
  EClass& root = classes_[older];
  root.nodes.append_range(absorbed.nodes);
  root.is_shared = root.is_shared || absorbed.is_shared;
  const bool is_source_class = !absorbed.provenance && !nodes_[absorbed.nodes.front()].provenance;
  if (!root.provenance) root.provenance = is_source_class ? provenance : absorbed.provenance;
  return true;
}

// `nodes_` is in creation order, operands first, so one pass propagates most merges and few passes are needed.
void EGraph::rebuild() {
  for (bool has_merged = true; std::exchange(has_merged, false);) {
    hashcons_.clear();
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      canonicalize_term(nodes_[id].term);
      const NodeId first = hashcons_.try_emplace(nodes_[id].term, id).first->second;
      if (merge_classes(nodes_[first].class_id, nodes_[id].class_id)) has_merged = true;
    }
  }
  for (EClass& eclass : classes_) eclass.nodes.clear();
  for (ENode& node : nodes_) node.class_id = find_root(node.class_id);
  for (const auto& [term, id] : hashcons_) classes_[nodes_[id].class_id].nodes.push_back(id);
  for (EClass& eclass : classes_) std::ranges::sort(eclass.nodes);
}

ClassId EGraph::find_root(ClassId id) const {
  while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
  return id;
}

std::vector<ClassId> EGraph::get_activation_classes() const {
  const auto is_activation_root = [&](ClassId id) { return parents_[id] == id && classes_[id].data.is_activation(); };
  return {std::from_range, std::views::iota(0UZ, classes_.size()) | std::views::filter(is_activation_root)};
}

ProvenanceId EGraph::add_provenance(std::string rule, std::span<const NodeId> matched_nodes) {
  provenances_.push_back({std::move(rule), collect_provenance(matched_nodes)});
  return provenances_.size() - 1;
}

std::set<std::string> EGraph::collect_rule_names(std::span<const NodeId> nodes) const {
  std::set<std::string> rules;
  std::vector<bool> seen(provenances_.size());
  for (std::vector<ProvenanceId> worklist = collect_provenance(nodes); !worklist.empty();) {
    const ProvenanceId id = worklist.back();
    worklist.pop_back();
    if (seen[id]) continue;
    seen[id] = true;
    rules.insert(provenances_[id].rule);
    worklist.append_range(provenances_[id].premises);
  }
  return rules;
}

void EGraph::canonicalize_term(Term& term) const {
  for (ClassId& operand : term.operands) operand = find_root(operand);
  if (is_commutative(term.op.kind)) std::ranges::sort(term.operands);
}

std::vector<ProvenanceId> EGraph::collect_provenance(std::span<const NodeId> nodes) const {
  std::vector<ProvenanceId> provenances;
  for (const NodeId id : nodes) {
    for (const auto& provenance : {nodes_[id].provenance, get_class(nodes_[id].class_id).provenance}) {
      if (provenance) provenances.push_back(*provenance);
    }
  }
  return provenances;
}

}  // namespace hone::rewrite
