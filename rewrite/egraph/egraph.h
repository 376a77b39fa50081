#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "rewrite/egraph/pattern.h"

namespace hone::rewrite {

using ClassId = std::size_t;
using NodeId = std::size_t;
using ProvenanceId = std::size_t;

struct ENode {
  Term term;
  ClassId class_id = 0;
  std::optional<ProvenanceId> provenance{};  // The rule application that created the node; nullopt for a source node.
};

// An equivalence class of e-nodes, which all compute the same value.
struct EClass {
  AnalysisData data;
  std::vector<NodeId> nodes;                 // The e-nodes, oldest first. The first one's operands predate the class.
  bool is_shared = false;                    // Whether the value has several consumers in the source graph.
  std::optional<ProvenanceId> provenance{};  // The merge's provenance, if a rule proved two source values equal.
};

// Records one rule application, so that a variant can list the rules that produced it.
struct Provenance {
  std::string rule;
  std::vector<ProvenanceId> premises;  // The rule applications that created the matched nodes.
};

// An e-graph stores many equivalent graphs at once. An e-node is an operator whose operands are e-classes, and an
// e-class is a set of e-nodes that compute the same value. Applying (relu (concat a b)) => (concat (relu a) (relu b))
// removes nothing; it adds three e-nodes and merges two e-classes:
//
//   before   C0 = {a}   C1 = {b}   C2 = {concat C0 C1}   C3 = {relu C2}
//   after    C4 = {relu C0}   C5 = {relu C1}             C3 = {relu C2, concat C4 C5}
//
// Rewrites therefore never block each other, and choosing among them is left to extraction. The design follows egg:
//
//  - `hashcons_` maps a canonical term to its e-node, so equal terms are stored once. Canonical operands are
//    union-find roots (`parents_`), sorted if the operator is commutative, so commutativity needs no rule.
//  - merge_classes() defers congruence closure. Until rebuild(), e-nodes may be duplicated and may refer to merged
//    e-classes, so saturation matches first, then applies all matches, then rebuilds once per iteration.
//  - Each e-class has AnalysisData (shape, type, constness) but no tensor values. A merge does not change it.
//
// Unlike in egg, the older e-class always becomes the root. The IDs of source graph values thus stay valid, and
// following each e-class's oldest e-node never forms a cycle.
class EGraph {
 public:
  // Returns the e-class that contains `term`, creating it if necessary.
  ClassId add_term(Term term, const AnalysisData& data, std::optional<ProvenanceId> provenance = std::nullopt);
  ClassId add_term(const Expression& expression, std::span<const ClassId> variables,
                   std::optional<ProvenanceId> provenance = std::nullopt);
  // Merges the e-classes `a` and `b`. Returns false if they were already the same e-class.
  bool merge_classes(ClassId a, ClassId b, std::optional<ProvenanceId> provenance = std::nullopt);
  // Restores congruence: merges the e-classes of terms whose operands have become equal.
  void rebuild();

  [[nodiscard]] ClassId find_root(ClassId id) const;
  [[nodiscard]] const EClass& get_class(ClassId id) const { return classes_[find_root(id)]; }
  [[nodiscard]] const ENode& get_node(NodeId id) const { return nodes_[id]; }
  [[nodiscard]] std::size_t node_count() const { return nodes_.size(); }
  [[nodiscard]] std::vector<ClassId> get_activation_classes() const;

  void mark_shared(ClassId id) { classes_[find_root(id)].is_shared = true; }
  ProvenanceId add_provenance(std::string rule, std::span<const NodeId> matched_nodes);
  // Returns the rules that transitively created `nodes` or merged their e-classes.
  [[nodiscard]] std::set<std::string> collect_rule_names(std::span<const NodeId> nodes) const;

 private:
  void canonicalize_term(Term& term) const;
  [[nodiscard]] std::vector<ProvenanceId> collect_provenance(std::span<const NodeId> nodes) const;

  std::vector<ENode> nodes_;
  std::vector<EClass> classes_;
  mutable std::vector<ClassId> parents_;
  std::map<Term, NodeId> hashcons_;
  std::vector<Provenance> provenances_;
};

}  // namespace hone::rewrite
