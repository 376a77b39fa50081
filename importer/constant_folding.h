#pragma once

#include <functional>
#include <string>

#include "importer/operator_table.h"

namespace hone::importer {

// Folds the node `name`, whose inputs are all static constants. `run_handler` receives a scratch builder, and the
// reference evaluator computes the results that are activations, so a handler needs no separate path for constants.
NodeOutputs fold_node(const std::string& name, const std::function<NodeOutputs(GraphBuilder&)>& run_handler);

}  // namespace hone::importer
