#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/model.h"
#include "rewrite/egraph/translation.h"
#include "rewrite/extraction/integer_program.h"
#include "rewrite/graph_variant.h"

namespace hone::rewrite {

// Estimates a fused layer's run time in seconds. The layer's constants have valid shapes but placeholder values.
using LayerCost = std::function<double(const Graph&, const Layer&)>;

// A fused layer or a view that computes one e-class from other e-classes.
struct FusionCandidate {
  std::vector<NodeId> nodes;    // The anchor op, then the elementwise nodes fused into it.
  std::vector<ClassId> inputs;  // The activation e-classes that the candidate reads, sorted.
  double seconds = 0;
  int new_node_count = 0;  // Number of `nodes` that rules created.
};

struct FusionCandidates {
  std::map<ClassId, std::vector<FusionCandidate>> by_class;
  std::map<ClassId, double> copy_seconds;  // Time to copy each e-class that is a concat operand.
};

// Returns the source graph's own candidates and the cheapest new ones for each activation e-class. Never fuses across a
// value with several consumers. Returns nullopt if `deadline` expires.
std::optional<FusionCandidates> find_fusion_candidates(const Graph& source, const Translation& translation,
                                                       const LayerCost& cost, const Deadline& deadline);

struct ExtractionResult {
  GraphVariant variant;  // The selected variant, which is the original graph if no rewrite reduces the cost.
  std::set<std::string> rules;
};

// Selects the cheapest acyclic set of `candidates` that computes the outputs. Returns nullopt if `deadline` expires
// first. The cost of a layer with a new anchor op is multiplied by `cost_penalty`.
//
// Greedy extraction would count a shared layer once per consumer, so this solves an integer program with one variable
// per candidate. A needed e-class selects at least one candidate, and a selected candidate requires its inputs. Values
// with several consumers in `source` are assumed to be needed, which splits the program into small independent parts.
std::optional<ExtractionResult> extract_variant(const Graph& source, const Translation& translation,
                                                const FusionCandidates& candidates, double cost_penalty,
                                                const Deadline& deadline);

}  // namespace hone::rewrite
