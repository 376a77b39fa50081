#include "rewrite/rewriter.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "rewrite/equivalence_check.h"
#include "rewrite/rules/rule_parser.h"
#include "support/error.h"
#include "support/machine_lock.h"

namespace hone::rewrite {
namespace {

// Multipliers for the cost of new layers. The k cheapest variants would differ in only one layer, whereas varying this
// multiplier gives variants that differ where the cost estimates are close, which are the ones worth measuring.
constexpr std::array kCostPenalties{1.02, 1.2, 0.92};

// A dynamic graph cannot use a term that only some image sizes allow.
bool needs_divisible_size(const Pattern& pattern) {
  return pattern.op.kind == TermKind::space_to_depth || std::ranges::any_of(pattern.operands, needs_divisible_size);
}

}  // namespace

Rewriter::Rewriter(const Graph& graph, std::span<const Rule> user_rules, const SaturationLimits& limits)
    : graph_(graph) {
  const MachineLock lock(MachineLock::Mode::shared);
  const bool is_graph_quantized = is_quantized(graph);
  Translation translation = translate_graph(graph);
  std::vector<const Rule*> rules;
  const auto add_rules = [&](std::span<const Rule> new_rules, const RuleFilter& filter) {
    for (const bool is_late : {false, true}) {
      const std::size_t previous_count = rules.size();
      for (const Rule& rule : new_rules) {
        if (graph.is_dynamic() && std::ranges::any_of(rule.rhs, needs_divisible_size)) continue;
        if (rule.is_late == is_late && (rule.is_exact || !is_graph_quantized)) rules.push_back(&rule);
      }
      if (rules.size() == previous_count) continue;
      const bool has_previous_stage = is_late && saturation_.rewrite_count > 0;
      const int previous_iterations = saturation_.iteration_count;
      saturation_ = saturate_egraph(translation.egraph, rules, limits, filter);
      saturation_.iteration_count += previous_iterations;
      if (saturation_.rewrite_count == 0) continue;
      if (has_previous_stage && saturation_.stop_reason == StopReason::saturated) stages_.pop_back();
      stages_.push_back(translation);
    }
  };
  add_rules(get_builtin_rules(), {});

  // Each application of a user rule is tested on its actual shapes before it is added to the e-graph.
  const std::set<const Rule*> trusted(std::from_range, rules);
  std::map<std::pair<const Rule*, std::string>, bool> cached_results;
  add_rules(user_rules, [&](const Rule& rule, const RuleInstance& instance, std::span<const AnalysisData> variables) {
    if (trusted.contains(&rule)) return true;
    std::string operand_keys;
    for (const AnalysisData& data : variables) operand_keys += make_operand_key(data);
    const auto [cached, is_new] = cached_results.try_emplace({&rule, operand_keys}, false);
    if (!is_new) return cached->second;
    try {
      cached->second = is_sound_instance(graph, instance, variables);
    } catch (const UserError&) {  // No layer can compute one side of `instance`.
      return false;
    }
    if (!cached->second)
      rejections_.insert(fmt::format("rule '{}' was skipped where it gives wrong values", rule.name));
    return cached->second;
  });
}

std::vector<VariantProposal> Rewriter::propose_variants(const LayerCost& cost, double seconds) {
  std::vector<VariantProposal> proposals;
  if (stages_.empty()) return proposals;
  const MachineLock lock(MachineLock::Mode::shared);
  const Model original = make_model(graph_);
  const double original_seconds = compute_total_cost(original, cost);
  std::vector<GraphVariant> variants{{}};
  std::set<std::string> hashes{hash_structure(original.graph)};

  const auto add_proposal = [&](const ExtractionResult& extracted) {
    const RewrittenGraph rewritten = apply_variant(extracted.variant, graph_);
    VariantProposal proposal{extracted.variant, {std::from_range, extracted.rules}, make_model(rewritten.graph)};
    proposal.seconds = compute_total_cost(proposal.model, cost);
    if (proposal.seconds > original_seconds || !hashes.insert(hash_structure(proposal.model.graph)).second) return;
    if (const auto mismatch = find_mismatch(graph_, rewritten)) {
      rejections_.insert(fmt::format("the variant from rules {} was rejected because it changes '{}'",
                                     fmt::join(extracted.rules, ", "), graph_.values[*mismatch].name));
    } else {
      proposals.push_back(std::move(proposal));
    }
  };

  const Deadline deadline{seconds};
  for (const Translation& stage : stages_) {
    const std::optional<FusionCandidates> candidates = find_fusion_candidates(graph_, stage, cost, deadline);
    if (!candidates) continue;
    for (const double cost_penalty : kCostPenalties) {
      const auto extracted = extract_variant(graph_, stage, *candidates, cost_penalty, deadline);
      if (!extracted || std::ranges::contains(variants, extracted->variant)) continue;
      variants.push_back(extracted->variant);
      try {
        add_proposal(*extracted);
      } catch (const UserError& error) {  // The variant exceeds a model limit, or restricts a dynamic size.
        rejections_.insert(fmt::format("a graph variant was rejected: {}", error.what()));
      }
    }
  }
  std::ranges::sort(proposals, {}, [](const auto& entry) { return std::tie(entry.seconds, entry.variant.steps); });
  return proposals;
}

double compute_total_cost(const Model& model, const LayerCost& cost) {
  double seconds = 0;
  for (const Layer& layer : model.layers) seconds += cost(model.graph, layer);
  return seconds;
}

}  // namespace hone::rewrite
