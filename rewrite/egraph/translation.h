#pragma once

#include <map>
#include <optional>
#include <vector>

#include "rewrite/egraph/egraph.h"

namespace hone::rewrite {

// Returns whether a node of `graph` rounds to 8 bits, so that a 1-ulp float change could change an output byte.
// The conversion of an output does not count if it follows a float convolution, whose rounding varies anyway.
bool is_quantized(const Graph& graph);

// An e-graph built from a source graph, with the mapping between their values.
struct Translation {
  EGraph egraph;
  std::vector<ClassId> value_classes;      // The e-class of each source value, indexed by ValueId.
  std::map<ClassId, ValueId> activations;  // The first source activation of each e-class.

  // Returns the source activation in e-class `id`. A merge keeps the older ID, so `activations` stays valid.
  [[nodiscard]] std::optional<ValueId> find_source_value(ClassId id) const {
    const auto found = activations.find(egraph.find_root(id));
    return found == activations.end() ? std::nullopt : std::optional(found->second);
  }
};

Translation translate_graph(const Graph& graph);

}  // namespace hone::rewrite
