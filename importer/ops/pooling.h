#pragma once

#include <optional>

#include "importer/ops/handlers.h"

namespace hone::importer {

// Reduces input 0 of `node` over `axes` with a pool, if `axes` are an image's rows and columns or if the pool is exact
// on 8-bit values. The axes remain with size 1.
std::optional<Operand> try_reduce_by_pooling(NodeContext& node, PoolKind kind, const Permutation& axes);

}  // namespace hone::importer
