#pragma once

#include "importer/graph_builder.h"

// Arithmetic on the elements of constants that depend on symbols. These functions throw DynamicSizeError or ImportError
// if no DynamicElement equals the result at every shape.
namespace hone::importer {

// Applies `kind` to elements of `type`, of which at least one is dynamic. A unary operator ignores `y`. A comparison
// returns its outcome at the nominal shape, and records that outcome as a constraint.
SymbolicElement apply_to_sizes(GraphBuilder& builder, ElementwiseOp kind, ElementType type, const SymbolicElement& x,
                               const SymbolicElement& y);

// Converts `x` to `type`, which differs from its own type.
DynamicElement cast_size(GraphBuilder& builder, const DynamicElement& x, ElementType type);

}  // namespace hone::importer
