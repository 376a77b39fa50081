#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "rewrite/egraph/saturation.h"
#include "rewrite/extraction/extraction.h"
#include "rewrite/graph_variant.h"

namespace hone::rewrite {

struct VariantProposal {
  GraphVariant variant;
  std::vector<std::string> rules;
  Model model;
  double seconds = 0;  // Estimated run time: the sum of the layer costs.
};

// Finds equivalent variants of a graph by equality saturation.
class Rewriter {
 public:
  // Saturates with the built-in rules, then with `user_rules` added. A quantized graph uses only exact rules. `graph`
  // must be simplified and must outlive the Rewriter.
  Rewriter(const Graph& graph, std::span<const Rule> user_rules, const SaturationLimits& limits = {});

  // Returns zero or more distinct variants, cheapest first. Each is verified against the original graph and costs no
  // more than it. Extraction stops after about `seconds`.
  [[nodiscard]] std::vector<VariantProposal> propose_variants(const LayerCost& cost, double seconds = 4);

  [[nodiscard]] const SaturationReport& saturation() const { return saturation_; }
  // A message for each rule or variant that was rejected.
  [[nodiscard]] const std::set<std::string>& rejections() const { return rejections_; }

 private:
  const Graph& graph_;
  // A snapshot of the e-graph after each stage, because late rules and user rules can make it too large to extract.
  std::vector<Translation> stages_;
  SaturationReport saturation_;
  std::set<std::string> rejections_;
};

double compute_total_cost(const Model& model, const LayerCost& cost);

}  // namespace hone::rewrite
