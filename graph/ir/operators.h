#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/ir/elementwise.h"
#include "graph/ir/strided_copy.h"
#include "graph/ir/tensor_operators.h"

namespace hone {

// The geometry of a convolution or pooling window along one spatial axis.
struct WindowAxis {
  int size = 1;
  int stride = 1;
  int pad_before = 0;
  int pad_after = 0;
  int dilation = 1;

  // Returns the number of input positions from the first tap to the last, inclusive.
  [[nodiscard]] std::int64_t get_dilated_size() const { return ((size - std::int64_t{1}) * dilation) + 1; }
  auto operator<=>(const WindowAxis&) const = default;
};

struct Window {
  WindowAxis y;
  WindowAxis x;
  auto operator<=>(const Window&) const = default;
};

// Activations are N,H,W,C and weights O,H,W,I. Unless stated otherwise, an operator takes float32 with a float32 bias,
// or quantized uint8 with an int32 bias. Weights and biases may be quantized per output channel.

// Convolves an activation with weights and adds an optional bias. Taps outside the image contribute 0. Each of the
// group_count groups of consecutive filters reads its own range of input channels.
//
// A quantized Conv or Dense with an int32 result returns the sums of (x - zx) * (w - zw), whatever the scales. It has
// no bias; its optional operand 2 is instead a uint8 activation with one element, which replaces zx at run time.
struct Conv {
  Window window;
  int group_count = 1;
  // Whether a rewrite has padded the weights. A weight of -0 then marks a padding tap, which contributes 0 even if its
  // input is NaN or infinite.
  bool has_absent_taps = false;
  // Whether the input is the result of Gelu. Its tiny but nonzero values would fail the guard of a paired product.
  bool follows_gelu = false;
  bool operator==(const Conv&) const = default;
};

// A transposed Conv, without dilation. Input pixel i adds tap t to output pixel i * stride + t - pad_before, so padding
// crops the result. With a bias of shape stride x stride x O, output pixel p uses entry p % stride.
struct ConvTranspose {
  Window window;
  bool operator==(const ConvTranspose&) const = default;
};

// A fully connected layer, whose inputs are an N,1,1,I activation, O,1,1,I weights and an optional bias.
struct Dense {
  bool operator==(const Dense&) const = default;
};

// Normalizes a float activation. The other inputs are the scale, offset, mean and variance per channel.
struct BatchNorm {
  float epsilon = 1e-5F;
  bool operator==(const BatchNorm&) const = default;
};

// In a dynamic model, a pool with `is_global` covers the whole image, and its window is the nominal image.
struct MaxPool {
  Window window;
  bool is_global = false;
  bool operator==(const MaxPool&) const = default;
};

// The padding before and after each axis that AveragePool includes in its divisor.
struct CountedPadding {
  std::array<int, 2> y{};
  std::array<int, 2> x{};
  bool operator==(const CountedPadding&) const = default;
};

// The divisor is the number of taps inside the image or its counted_padding.
struct AveragePool {
  Window window;
  CountedPadding counted_padding{};
  bool is_global = false;  // See MaxPool.
  bool operator==(const AveragePool&) const = default;
};

// The source of one output row or column of a Resample: (1 - fraction) * input[first] + fraction * input[second].
struct InterpolationTap {
  static constexpr int kFill = -1;  // first == kFill selects Resample::fill, and requires every fraction to be 0.
  int first = 0;
  int second = 0;
  float fraction = 0;
  bool operator==(const InterpolationTap&) const = default;
};

// How the taps of one axis of a Resample follow from its sizes. The fields are those of hone_axis_mapping, in
// runtime/resampling.h. The default copies the axis.
struct AxisMapping {
  int coordinate_mode = 0;
  int rounding_mode = 0;
  float scale = 0;
  Size output_size = 1;
  Size pad_before = 0;
  bool operator==(const AxisMapping&) const = default;
};

// Resizes or pads each image. Only float32 can be interpolated; quantized values are copied unchanged.
struct Resample {
  std::vector<InterpolationTap> rows;
  std::vector<InterpolationTap> columns;
  float fill = 0;  // The padding value, already quantized.
  // The mappings of the rows and the columns, if the input's or the result's height or width is dynamic. `rows` and
  // `columns` are then the taps at the nominal shape.
  std::optional<std::array<AxisMapping, 2>> mappings{};

  [[nodiscard]] bool is_interpolating() const;
  bool operator==(const Resample&) const = default;
};

// Computes the softmax of a float activation along the channel axis.
struct Softmax {
  bool operator==(const Softmax&) const = default;
};

// Concat, Slice and Reshape are views: they preserve quantization, and copy only if they cannot alias their operands.

// Concatenates activations along the channel axis. Their type, quantization and other axes must match.
struct Concat {
  bool operator==(const Concat&) const = default;
};

// Selects the channels [first, first + count).
struct Slice {
  std::int64_t first = 0;
  std::int64_t count = 1;
  bool operator==(const Slice&) const = default;
};

struct Reshape {
  SymbolicShape shape;  // The result's 4-D shape.
  bool operator==(const Reshape&) const = default;
};

// Fingerprints, which are stored, contain the index of the alternative.
using Operator = std::variant<Conv, ConvTranspose, Dense, BatchNorm, MaxPool, AveragePool, Elementwise, StridedCopy,
                              Resample, Softmax, Concat, Slice, Reshape, MatMul, Attention, Reduce, Normalize,
                              LocalSquareSum, CumulativeSum, TopK, Gather, GridSample, AxisFilter>;

template <class... Kinds>
bool is_any_of(const Operator& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

inline bool has_weights(const Operator& op) { return is_any_of<Conv, ConvTranspose, Dense>(op); }
inline bool is_elementwise(const Operator& op) { return is_any_of<Elementwise, BatchNorm>(op); }
inline bool is_view(const Operator& op) { return is_any_of<Concat, Slice, Reshape>(op); }
// Whether `op` only moves elements, so that its result has the quantization of its first operand.
inline bool is_data_movement(const Operator& op) { return is_view(op) || is_any_of<StridedCopy, Resample>(op); }

// Returns `op` as a TensorOperator, which holds std::monostate if `op` is another kind.
TensorOperator to_tensor_operator(const Operator& op);
inline bool is_tensor_operator(const Operator& op) { return to_tensor_operator(op).index() != 0; }

bool is_elementwise_op(const Operator& op, ElementwiseOp kind);

// Returns the window of `op`, or a 1x1 window if it has none.
Window get_window(const Operator& op);

// Serializes the kind and attributes of `op`, for hashing.
std::string compute_fingerprint(const Operator& op);

inline bool has_absent_taps(const Operator& op) {
  const auto* conv = std::get_if<Conv>(&op);
  return conv != nullptr && conv->has_absent_taps;
}

}  // namespace hone
