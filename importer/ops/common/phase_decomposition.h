#pragma once

#include <functional>

#include "importer/graph_builder.h"

namespace hone::importer {

// Adds a convolution of `image` with `window` and the OHWI `weights`, and returns its result.
using ConvolutionAdder = std::function<ValueId(ValueId image, const Window& window, const Operand& weights)>;

// Computes a transposed convolution with `window` and the OHWI `weights` as one stride-1 convolution for each phase of
// the stride, with only that phase's taps. The window may be dilated, and its `pad_after` may be negative. Returns the
// NCHW view that interleaves the phases.
Operand add_phase_convolutions(GraphBuilder& builder, ValueId image, const Window& window, const Operand& weights,
                               const ConvolutionAdder& add_convolution);

}  // namespace hone::importer
