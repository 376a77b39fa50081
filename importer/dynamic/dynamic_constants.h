#pragma once

#include "importer/graph_builder.h"

// Tensors that depend on the input sizes but not on the input values, and that the library therefore computes.
namespace hone::importer {

// Returns `constant`, whose view or elements depend on symbols, as an activation.
Operand compute_dynamic_constant(GraphBuilder& builder, const Operand& constant);

// Returns an int32 activation of the integers from 0 to `count` - 1.
Operand compute_indices(GraphBuilder& builder, const Size& count);

}  // namespace hone::importer
