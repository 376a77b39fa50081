#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "graph/ir/graph.h"

// The conditions that a caller's input shapes must meet. Here the axes of all inputs are numbered consecutively, in the
// order of Graph::inputs and GraphIo::shape, and symbol k of a rule is the size that the caller gives for axis k.
namespace hone {

struct ShapeRule {
  Size left;
  Size right;
  bool is_equality = true;  // Whether the rule is left == right, rather than left >= right.
  std::string message;      // A clause such as "height must be a multiple of 16, for node 'concat_3'".
};

// Returns the rules in the order in which to check them. A rule that has arithmetic follows those that limit each of
// its symbols to between 1 and 2^31 - 1. Products may still exceed int64, so they must saturate.
std::vector<ShapeRule> list_shape_rules(const Graph& graph);

// Returns, for each of Graph::symbols, the first axis that gives its value.
std::vector<std::size_t> list_symbol_axes(const Graph& graph);

}  // namespace hone
