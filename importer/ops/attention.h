#pragma once

#include <optional>

#include "importer/graph_builder.h"

namespace hone::importer {

// Multiplies `a` [..., M, K] by the activation `b` [..., K, N], broadcasting the leading axes. A product that completes
// an attention becomes one Attention node.
Operand multiply_activations(GraphBuilder& builder, Operand a, Operand b);

// The operands of an Attention node, as batches of matrices.
struct AttentionOperands {
  Operand queries;  // B x heads x Tq x D
  Operand keys;     // B x key heads x Tk x D
  Operand values;   // B x key heads x Tk x Dv
  float scale = 1;
  std::optional<Operand> bias{};  // The bias, broadcast to B x heads x Tq x Tk.
};

// Adds an Attention with the flags of `op`, and returns its B x heads x Tq x Dv result.
Operand add_attention(GraphBuilder& builder, Attention op, const AttentionOperands& operands);

}  // namespace hone::importer
