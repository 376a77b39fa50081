#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "importer/operator_table.h"

// An exporter that is given static input sizes writes the values that it derives from them as constants. If such a size
// becomes a symbol, a constant that holds the batch size is replaced, so that each image is computed as the file
// computes its own. A constant that may hold any other size throws DynamicSizeError.
namespace hone::importer {

// The symbols that stand for static dimensions of a file.
struct HardCodedSymbols {
  std::optional<int> batch_symbol;
  std::vector<int> other_symbols;
  Shape declared_values;  // The declared value of every symbol of the graph, or else its nominal value.
};

// A size that replaces element `index` of input `input` of a node or, in a Concat or a Gather, that input's axis
// `index`.
struct SizeOverride {
  std::size_t input = 0;
  std::size_t index = 0;
  Size size;
};
// The keys are the names of the nodes' first outputs.
using SizeOverrides = std::map<std::string, std::vector<SizeOverride>>;

// Checks the constants among the `inputs` of `node`, and applies the node's entry of `overrides` to them. If the batch
// is hard-coded, that entry is computed first.
void adapt_hard_coded_sizes(GraphBuilder& builder, const OnnxNode& node, const HardCodedSymbols& symbols,
                            SizeOverrides& overrides, NodeContext::Inputs& inputs);

// Throws DynamicSizeError if the batch is hard-coded, and the shapes of `results` show that `node` combines images.
// GraphBuilder::check_unmixed_axis() detects the nodes that combine images and keep their count.
void check_independent_images(const OnnxNode& node, const HardCodedSymbols& symbols, const NodeContext::Inputs& inputs,
                              const NodeOutputs& results);

}  // namespace hone::importer
