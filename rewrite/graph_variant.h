#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "rewrite/egraph/term.h"

namespace hone::rewrite {

struct VariantStep {
  Term term;
  std::optional<ValueId> source_value{};  // The source graph value that the step computes, if any.
  auto operator<=>(const VariantStep&) const = default;
};

// An equivalent of a source graph, stored as terms over that graph's inputs, constants and nodes. Applying it needs
// neither rules nor costs, and it is valid for every graph with the same hash_structure().
struct GraphVariant {
  std::vector<VariantStep> steps;  // The variant's terms; the list is empty for the original graph.
  std::vector<std::size_t> outputs;

  [[nodiscard]] bool is_original() const { return steps.empty(); }
  bool operator==(const GraphVariant&) const = default;
};

// Hashes the operators, shapes and edges of `graph`, but not its names, weights or scales.
std::string hash_structure(const Graph& graph);

struct RewrittenGraph {
  Graph graph;
  std::vector<std::pair<ValueId, ValueId>> equivalent_pairs;  // Equal values, as (source ID, ID in `graph`) pairs.
};

// Builds the graph that `variant` describes. Throws UserError if `variant` does not match `source`.
RewrittenGraph apply_variant(const GraphVariant& variant, const Graph& source);

// The original graph serializes to the empty string.
std::string serialize_variant(const GraphVariant& variant);
GraphVariant parse_variant(std::string_view text);

}  // namespace hone::rewrite
