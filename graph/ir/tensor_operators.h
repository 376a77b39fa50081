#pragma once

#include <cstdint>
#include <variant>

#include "graph/ir/tensor.h"

// The operators without weights or a sliding window: products of activations, reductions and indexing. Their attributes
// all determine a kernel's code, so a Workload holds them unchanged; a number such as an epsilon is a constant operand.
// Operand 0 is an activation. The others are activations or constants, of up to four axes. An `axis` is 2 (W) or 3 (C).
namespace hone {

// Multiplies float32 matrices: 1,1,M,G*K by 1,1,K,G*N gives 1,1,M,G*N, where G is `group_count`. Both operands are
// activations. The result equals that of a grouped 1x1 Conv whose weight matrix is operand 1.
struct MatMul {
  int group_count = 1;
  bool operator==(const MatMul&) const = default;
};

// Computes softmax(scale * Q K^T + bias) V for each image and head, without storing the scores. The operands are
//   0: the queries, N,1,Tq,head_count*D
//   1: the keys, N,1,Tk,key_head_count*D
//   2: the values, N,1,Tk,key_head_count*Dv
//   3: the scale, a constant with one element
//   4: an optional bias, B,head_count,Tk,Tq. Its last three axes may be 1, and image n reads entry n % B.
// The result is N,1,Tq,head_count*Dv. Consecutive query heads share a key head if there are fewer of those.
struct Attention {
  static constexpr float kMaxMaskBias = -1e18F;
  int head_count = 1;
  int key_head_count = 1;
  bool is_causal = false;           // Whether query i attends only to the keys up to i.
  bool zeroes_masked_rows = false;  // Whether a row of scores that are all -infinity has probabilities of 0, not NaN.
  bool zeroes_nan = false;          // Whether every probability that is NaN is replaced by 0.
  bool selects_mask = false;        // Whether a bias of at most kMaxMaskBias replaces its score, even a NaN.
  bool operator==(const Attention&) const = default;
};

enum class ReduceOp : std::uint8_t {
  sum,
  mean,
  sum_of_squares,
  variance,  // Computes the mean of (x - y)^2, where operand 1, y, is broadcast to the result's shape.
  product,
  max,
  min,
  arg_max,  // The index of the first maximum. NaN counts as the maximum and as the minimum.
  arg_min,
};

// Reduces `axis` to size 1. The input is float32, int32 or int64. The result has the same type, or is an int64 index.
struct Reduce {
  ReduceOp kind = ReduceOp::sum;
  int axis = 3;
  bool selects_last = false;  // Whether arg_max and arg_min return the last index among equal values.

  [[nodiscard]] bool is_index() const { return kind == ReduceOp::arg_max || kind == ReduceOp::arg_min; }
  bool operator==(const Reduce&) const = default;
};

enum class NormKind : std::uint8_t {
  layer,        // Computes (x - mean) / sqrt(variance + epsilon).
  rms,          // Computes x / sqrt(mean of squares + epsilon).
  log_softmax,  // Computes x - log(sum of e^x). It has no epsilon.
};

// Normalizes each pixel of a float32 activation over its channels. Operand 1 is epsilon, a constant with one element.
struct Normalize {
  NormKind kind = NormKind::layer;
  bool operator==(const Normalize&) const = default;
};

// Sums the squares of a float32 activation over the channels from c - before to c + after that exist.
struct LocalSquareSum {
  int before = 0;
  int after = 0;
  bool operator==(const LocalSquareSum&) const = default;
};

// Computes the prefix sums of a float32, int32 or int64 activation along `axis`.
struct CumulativeSum {
  int axis = 3;
  bool is_exclusive = false;  // Whether an element is left out of its own sum.
  bool is_reversed = false;   // Whether the sums start at the last element.
  bool operator==(const CumulativeSum&) const = default;
};

// Returns the int64 channel indices of each pixel's `count` largest or smallest values, in sorted order. Equal values
// are ordered by index, and NaN is larger than any other value. The input is float32, int32 or int64.
struct TopK {
  int count = 1;
  bool is_largest = true;
  bool operator==(const TopK&) const = default;
};

// Selects elements of operand 1, the data, along `axis`. Operand 0 holds int32 or int64 indices, and a negative index
// counts from the end. The result has the data's type and quantization, and the indices' size along `axis`; along the
// other axes the two operands are broadcast. An index out of range is clamped, and reported as a run-time error.
struct Gather {
  int axis = 3;
  // If not empty, `axis` is 2 and is the row-major product of these sizes. The indices' channels are then the
  // coordinates of one index, and the result has the data's channels.
  Shape coordinate_sizes{};
  bool operator==(const Gather&) const = default;
};

enum class SampleMode : std::uint8_t { nearest, linear, cubic };
enum class SamplePadding : std::uint8_t { zeros, border, reflection };

// Samples a float32 image N,H,W,C at operand 1, a grid N,Ho,Wo,2 of x and y coordinates, as ONNX's GridSample does.
struct GridSample {
  SampleMode mode = SampleMode::linear;
  SamplePadding padding = SamplePadding::zeros;
  bool aligns_corners = false;
  bool operator==(const GridSample&) const = default;
};

// Resamples a float32 activation along `axis`, which here is 1 or 2. Operands 1 and 2 are constant O,T matrices of
// int32 indices and float32 weights: output o is the sum over t of weights[o, t] * input[indices[o, t]].
struct AxisFilter {
  int axis = 2;
  bool operator==(const AxisFilter&) const = default;
};

// One of the operators above, or none.
using TensorOperator = std::variant<std::monostate, MatMul, Attention, Reduce, Normalize, LocalSquareSum, CumulativeSum,
                                    TopK, Gather, GridSample, AxisFilter>;

template <class T>
concept IsTensorOperator = std::is_constructible_v<TensorOperator, std::in_place_type_t<T>>;

}  // namespace hone
