#pragma once

#include "generators/common/kernel_generator.h"

// The epilogue: the elementwise steps fused after a layer's anchor op. Inside a kernel, a quantized value is
// "centered": a float32 with the zero point subtracted, which is rounded when it is next used.
namespace hone::generators {

// Returns whether an epilogue step can convert NaN to an integer or to 8 bits, which the kernel then reports.
bool can_quantize_nan(const Workload& workload);

// Returns the index of the element of `tensor` that is broadcast to `pixel` and `channel` of `output`.
// `known_image`, if defined, is the image of `pixel`, which saves a division.
Expr get_broadcast_index(const KernelGenerator& kernel, const TensorDesc& tensor, const TensorDesc& output,
                         const Expr& pixel, const Expr& channel, const Expr& known_image = {});

// Loads `element` of a constant of `type`, which starts at word `first` of the parameter buffer.
Expr load_constant(const KernelGenerator& kernel, DType type, int first, const Expr& element);

// Clamps a centered `value` to the range of the quantized type.
Expr clamp_quantized(const KernelGenerator& kernel, const Expr& value, const QuantizationOffsets& quantization);

// Returns the centered value of a loaded byte. A wider value is returned unchanged.
Expr subtract_zero_point(const KernelGenerator& kernel, const Expr& stored, const QuantizationOffsets& quantization);

// Adds the bias of `column` to `sum`. A quantized sum also gets `correction`, if defined, and is then requantized.
Expr apply_bias(const KernelGenerator& kernel, const Expr& sum, const Expr& column, const Expr& correction = {});

// Applies the epilogue to `anchor_result` and stores the result at `pixel` and `channel`. `anchor_result` is centered
// if it is quantized, is a number of any type if it is a bool, and otherwise has the type in which it would be stored.
// A float `anchor_result` must come from a load or a strict operation (see strict_math.h).
void store_result(const KernelGenerator& kernel, Func& output, const Expr& anchor_result, const Expr& pixel,
                  const Expr& channel, const Expr& known_image = {});

}  // namespace hone::generators
