#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "graph/reference/evaluator.h"

// Per-node arithmetic, used by evaluator.cpp.
namespace hone::reference {

// Stored values in a row-major pixels x channels matrix. A double represents any float32 or int32 value exactly.
using PixelMatrix = std::vector<double>;

// Returns the image, y and x coordinates of `pixel` in the 4-D `shape`.
inline std::array<std::int64_t, 3> unravel_pixel(const Shape& shape, std::int64_t pixel) {
  return {pixel / shape[2] / shape[1], pixel / shape[2] % shape[1], pixel % shape[2]};
}

// Rounds `scaled` half to even, adds the zero point of `value` and saturates. NaN maps to the maximum.
float round_to_quantized(float scaled, const Value& value);
float dequantize_value(float stored, const Value& value);
float quantize_value(float real, const Value& value);

// Returns the rows `pixels` of `tensor`, which is viewed as a matrix with `channel_count` columns.
Tensor copy_rows(const Tensor& tensor, std::int64_t channel_count, PixelIndices pixels);

// Returns the flat input index of each channel of `pixel`, for a StridedCopy, Slice or Reshape.
std::vector<std::int64_t> list_source_elements(const Graph& graph, const Node& node, std::int64_t pixel);

// Returns the result of a view or a StridedCopy at `pixels`. `inputs` starts with its operands.
Tensor evaluate_copy(const Graph& graph, const Node& node, std::span<const Tensor> inputs, PixelIndices pixels);

// Returns the result of a convolution, pool, Resample or Softmax at `pixels`. `inputs` starts with its activations.
PixelMatrix evaluate_anchor(const Graph& graph, const Node& node, std::span<const Tensor> inputs, PixelIndices pixels);

// Returns the result of an elementwise `node` at `pixels`, where its operand 0 is `rows`. `other` is operand 1, if any.
Tensor apply_elementwise(const Graph& graph, const Node& node, const Tensor& rows, const Tensor& other,
                         PixelIndices pixels);

// Maps `pixel` of the shape `result` to the pixel that it reads in the broadcast shape `operand`.
std::int64_t get_broadcast_pixel(const Shape& operand, const Shape& result, std::int64_t pixel);

// Returns the pixels of operand 0 that the result's `pixel` depends on, possibly with duplicates.
std::vector<std::int64_t> list_source_pixels(const Graph& graph, const Node& node, std::int64_t pixel);

}  // namespace hone::reference
