#pragma once

#include "generators/common/gemm_indexing.h"
#include "generators/common/kernel_generator.h"

// The parts of the run-time guard of float layers that CPUs and GPUs have in common.
//
// Winograd's transforms mix the pixels of a tile, an inner product may mix channels, and an absent weight is a zero
// that multiplies an unrelated input. In each case a huge value or a NaN would corrupt outputs that do not depend on
// it. A guarded kernel therefore tests the inputs of each GEMM row, and recomputes the rows that fail by direct
// convolution. The decision depends only on that row's image, not on the thread count or the rest of the batch.
//
// A "magnitude" is |input * depth scale| in the form that get_magnitude_bits returns. The difference of two magnitudes
// approximates the logarithm of their ratio.
namespace hone::generators {

// Returns the magnitude of the input `value`, scaled for row `depth` of the weight matrix.
Expr get_scaled_magnitude(const KernelGenerator& kernel, const Expr& value, const Expr& depth);

// Tests whether a row whose largest magnitude is `max_abs` contains NaN or infinity, or may overflow.
Expr exceeds_guard_limit(const KernelGenerator& kernel, const Expr& max_abs);

// Tests whether the sum of squares of a row whose largest magnitude is `max_abs` may overflow or underflow.
Expr exceeds_square_range(const Expr& max_abs);

// Tests whether a Winograd tile's pixels differ too much. A pixel's magnitude is the maximum over its channels, and
// `max_abs` and `min_abs` are the largest and smallest pixel magnitudes.
Expr exceeds_pixel_range(const KernelGenerator& kernel, const Expr& max_abs, const Expr& min_abs);

// A row fails the channel test if the sum of its channels' scores is negative: a few channels dominate.
// A channel's `magnitude` is its maximum over a Winograd tile. Without Winograd, each input counts as a channel.
Expr score_channel(const KernelGenerator& kernel, const Expr& magnitude, const Expr& max_abs);
Expr exceeds_channel_range(const KernelGenerator& kernel, const Expr& score_sum, const Expr& max_abs);
// Returns false only if exceeds_channel_range is false for all possible scores.
Expr may_exceed_channel_range(const KernelGenerator& kernel, const Expr& max_abs);

// Returns whether some output can depend only on padding. If none can, the guard ignores the padding.
bool has_empty_windows(const ConvShape& shape);

// Returns the reduction domain of the direct convolution fallback: input channel, tap x, tap y.
inline RDom make_tap_domain(const ConvShape& shape) {
  return make_rdom({shape.input_channels, shape.x.window.size, shape.y.window.size});
}

// Returns the fallback's term at `taps` for `column` and pixel (x, y) of `row`, with load_weight(tap, channel) as the
// weight. An absent weight contributes 0 for any input.
Expr compute_direct_term(const KernelGenerator& kernel, const GemmShape& gemm, const RDom& taps, const GemmRow& row,
                         const Expr& x, const Expr& y, const Expr& filter_group, const ColumnCoordinates& column,
                         const BinaryFunction& load_weight);

}  // namespace hone::generators
