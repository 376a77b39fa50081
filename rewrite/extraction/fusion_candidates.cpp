#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "graph/passes/fusion.h"
#include "rewrite/extraction/extraction.h"
#include "rewrite/lowering.h"
#include "support/error.h"
#include "support/interrupt.h"

namespace hone::rewrite {
namespace {

constexpr int kMaxChainLength = 6;
constexpr std::size_t kMaxCandidates = 16;  // Candidate limit per e-class, excluding the source graph's candidates.

class CandidateEnumerator {
 public:
  CandidateEnumerator(const Graph& source, const Translation& translation, const LayerCost& cost)
      : source_(source), translation_(translation), egraph_(translation.egraph), cost_(cost) {}

  const std::vector<FusionCandidate>& get_candidates(ClassId id, int max_length) {
    if (const auto cached = candidates_.find({id, max_length}); cached != candidates_.end()) return cached->second;
    std::vector<FusionCandidate> candidates;
    const auto add_candidate = [&](std::vector<NodeId> chain, NodeId last) {
      chain.push_back(last);
      std::optional<FusionCandidate> candidate = make_candidate(std::move(chain));
      if (candidate && !std::ranges::binary_search(candidate->inputs, id)) candidates.push_back(std::move(*candidate));
    };
    for (const NodeId node : egraph_.get_class(id).nodes) {
      add_candidate({}, node);
      for (const ClassId operand : get_term(node).operands) {
        if (max_length == 1 || !can_fuse(node, operand)) continue;
        for (const FusionCandidate& prefix : get_candidates(operand, max_length - 1)) {
          if (has_epilogue(get_term(prefix.nodes.front()).op)) add_candidate(prefix.nodes, node);
        }
      }
    }
    return candidates_[{id, max_length}] = prune_candidates(std::move(candidates));
  }

  double estimate_copy_seconds(ClassId id) {
    const AnalysisData& data = egraph_.get_class(id).data;
    Graph graph;
    graph.add_node("copy", kIdentity, {graph.add_input("input", data.type, data.shape)});
    return cost_(graph, make_single_node_layer(graph, graph.nodes.front()));
  }

 private:
  [[nodiscard]] const Term& get_term(NodeId node) const { return egraph_.get_node(node).term; }
  [[nodiscard]] const Operator& get_source_op(const TermOp& op) const { return source_.nodes[op.get_index()].op; }

  [[nodiscard]] bool has_epilogue(const TermOp& op) const {
    if (op.kind == TermKind::opaque) return !is_view(get_source_op(op));
    return op.kind != TermKind::source && op.kind != TermKind::concat && op.kind != TermKind::slice;
  }

  [[nodiscard]] bool can_fuse(NodeId node, ClassId operand) const {
    const auto& [op, operands] = get_term(node);
    const bool is_fusible = op.kind == TermKind::opaque ? is_elementwise(get_source_op(op))
                                                        : op.kind == TermKind::map || is_commutative(op.kind);
    const EClass& producer = egraph_.get_class(operand);
    return is_fusible && producer.data.is_activation() && !producer.is_shared &&
           std::ranges::count(operands, operand) == 1 &&
           producer.data.shape == egraph_.get_class(egraph_.get_node(node).class_id).data.shape;
  }

  // Returns whether `operand` of node `i` is the output of the previous node in `chain`.
  [[nodiscard]] bool is_chain_operand(std::span<const NodeId> chain, std::size_t i, ClassId operand) const {
    return i > 0 && operand == egraph_.get_node(chain[i - 1]).class_id;
  }

  std::optional<FusionCandidate> make_candidate(std::vector<NodeId> chain) {
    int new_node_count = 0;
    std::set<ClassId> inputs;
    std::string key;
    for (std::size_t i = 0; i < chain.size(); ++i) {
      const auto& [op, operands] = get_term(chain[i]);
      key += fmt::format("({} {}", static_cast<int>(op.kind), fmt::join(op.attributes, " "));
      for (const ClassId operand : operands) {
        const AnalysisData& data = egraph_.get_class(operand).data;
        if (is_chain_operand(chain, i, operand)) continue;
        auto [text, is_new] = operand_keys_.try_emplace(operand);
        if (is_new) text->second = make_operand_key(data);
        key += text->second;
        if (data.is_activation()) inputs.insert(operand);
      }
      if (egraph_.get_node(chain[i]).provenance) ++new_node_count;
    }
    const auto [entry, is_new] = cached_seconds_.try_emplace(key);
    if (is_new) entry->second = estimate_seconds(chain);
    const std::optional<double> seconds = entry->second;
    if (!seconds) return std::nullopt;
    return FusionCandidate{std::move(chain), {std::from_range, inputs}, *seconds, new_node_count};
  }

  // Returns the estimated run time of `chain`, or nullopt if no layer can compute it.
  [[nodiscard]] std::optional<double> estimate_seconds(std::span<const NodeId> chain) const {
    if (get_term(chain.front()).op.kind == TermKind::source) return 0;
    TermLowering lowering(source_);
    try {
      LoweredValue last;
      for (std::size_t i = 0; i < chain.size(); ++i) {
        std::vector<LoweredValue> operands;
        for (const ClassId operand : get_term(chain[i]).operands) {
          operands.push_back(is_chain_operand(chain, i, operand) ? last : make_placeholder(lowering, operand));
        }
        last = lowering.lower_term(get_term(chain[i]).op, operands);
      }
    } catch (const UserError&) {
      return std::nullopt;
    }
    double seconds = 0;
    for (const Layer& layer : fuse_into_layers(lowering.graph)) seconds += cost_(lowering.graph, layer);
    return seconds;
  }

  LoweredValue make_placeholder(TermLowering& lowering, ClassId id) const {
    const EClass& eclass = egraph_.get_class(id);
    const TermOp& oldest_op = get_term(eclass.nodes.front()).op;
    if (eclass.data.is_activation()) {
      const std::optional<ValueId> value = translation_.find_source_value(id);
      return lowering.add_input("input", eclass.data, value ? source_.values[*value].quantization : Quantization{});
    }
    if (oldest_op.kind < TermKind::opaque) return lowering.lower_term(oldest_op, {});
    return {eclass.data, Tensor(DType::f32, eclass.data.shape)};
  }

  // Keeps the source graph's candidates, and the cheapest new one for each of the kMaxCandidates smallest input sets.
  static std::vector<FusionCandidate> prune_candidates(std::vector<FusionCandidate> candidates) {
    std::ranges::sort(candidates, {}, [](const FusionCandidate& candidate) {
      return std::make_tuple(candidate.new_node_count > 0, candidate.inputs.size(), candidate.seconds,
                             candidate.new_node_count, std::cref(candidate.nodes));
    });
    std::vector<FusionCandidate> best;
    std::set<std::vector<ClassId>> seen;
    for (FusionCandidate& candidate : candidates) {
      const bool is_original = candidate.new_node_count == 0;
      if (is_original || (seen.size() < kMaxCandidates && seen.insert(candidate.inputs).second))
        best.push_back(std::move(candidate));
    }
    return best;
  }

  const Graph& source_;
  const Translation& translation_;
  const EGraph& egraph_;
  const LayerCost& cost_;
  std::map<std::pair<ClassId, int>, std::vector<FusionCandidate>> candidates_;
  std::map<ClassId, std::string> operand_keys_;
  std::map<std::string, std::optional<double>> cached_seconds_;
};

}  // namespace

std::optional<FusionCandidates> find_fusion_candidates(const Graph& source, const Translation& translation,
                                                       const LayerCost& cost, const Deadline& deadline) {
  const EGraph& egraph = translation.egraph;
  CandidateEnumerator enumerator(source, translation, cost);
  FusionCandidates result;
  for (const ClassId id : egraph.get_activation_classes()) {
    throw_if_interrupted();
    if (deadline.is_expired()) return std::nullopt;
    for (const FusionCandidate& candidate : result.by_class[id] = enumerator.get_candidates(id, kMaxChainLength)) {
      if (egraph.get_node(candidate.nodes.front()).term.op.kind != TermKind::concat) continue;
      for (const ClassId part : candidate.inputs) result.copy_seconds[part] = enumerator.estimate_copy_seconds(part);
    }
  }
  return result;
}

}  // namespace hone::rewrite
