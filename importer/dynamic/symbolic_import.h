#pragma once

#include <functional>
#include <string>
#include <vector>

#include "importer/dynamic/hard_coded_sizes.h"
#include "importer/onnx_model.h"

namespace hone::importer {

// The parameters of one pass over a file's nodes. The default is a static import at the requested shapes.
struct ImportPass {
  std::vector<SizeSymbol> symbols;
  std::vector<SymbolicShape> input_shapes;
  HardCodedSymbols hard_coded;
  SizeOverrides overrides;
  // Whether the pass only checks that the file's graph is valid for any value of the symbols, and returns no graph.
  bool is_check_only = false;
};

using PassRunner = std::function<Graph(OnnxFile, ImportPass&)>;

// Imports `file` for a `request` that is dynamic or replaces a static size. A pass that depends on the value of a
// symbol is repeated with that value as a constant.
Graph import_with_symbols(OnnxFile file, const OnnxRequest& request, const PassRunner& run_pass);

// Calls `action`, and rethrows any UserError as a DynamicSizeError whose message is `subject`. An error that has no
// symbols gets those of `inputs`.
void with_size_errors(const std::string& subject, const NodeContext::Inputs& inputs,
                      const std::function<void()>& action);

}  // namespace hone::importer
