#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "rewrite/graph_variant.h"
#include "rewrite/lowering.h"

namespace hone::rewrite {

// Returns the literal `data`, or a constant of its shape with floats in [-1, 1] that depend only on `seed`.
LoweredValue make_noise_operand(const AnalysisData& data, std::uint64_t seed);

// Returns the first index where `a` and `b` differ: exactly if `is_exact`, else by more than reassociation error.
std::optional<std::size_t> find_first_difference(const Tensor& a, const Tensor& b, bool is_exact);

// Compares the two sides of `instance` on random tensors of the shapes in `variables`, exactly if `source` is
// quantized. Throws UserError if no layer can compute one of them.
bool is_sound_instance(const Graph& source, const RuleInstance& instance, std::span<const AnalysisData> variables);

// Compares each rewritten subgraph with its original on random activations and the actual weights, independently of the
// rules and the e-graph. Returns the first value of `source` that mismatches.
std::optional<ValueId> find_mismatch(const Graph& source, const RewrittenGraph& rewritten);

}  // namespace hone::rewrite
