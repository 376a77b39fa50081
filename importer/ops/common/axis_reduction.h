#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "importer/graph_builder.h"

// Reductions over any axes of an activation, without a copy that transposes it.
namespace hone::importer {

// An activation that is reshaped and transposed to the order in which memory holds it.
//
// An ONNX axis can consist of several strided factors. For example, the last axis of a channels-last image that is
// reshaped to N,G,-1 consists of a group's channels and the pixels. Each factor is one axis of tensor().
class FactoredTensor {
 public:
  enum class Arrangement : std::uint8_t {
    memory,     // Every factor keeps its position in memory.
    innermost,  // The reduced factors are last.
    unsplit,    // The reduced axes are not factored, so they keep their indices.
  };

  // A float32 `x` with 8-bit storage is dequantized.
  FactoredTensor(GraphBuilder& builder, const Operand& x, const Permutation& axes,
                 Arrangement arrangement = Arrangement::memory);

  [[nodiscard]] const Operand& tensor() const { return tensor_; }

  // Converts `y`, which broadcasts to the original shape, to an operand that broadcasts to tensor().
  [[nodiscard]] Operand to_factors(const Operand& y) const;
  // Converts a result with the shape of tensor() to the original shape.
  [[nodiscard]] Operand from_factors(const Operand& y) const;
  // Converts a result of reduce() to the original shape, with size 1 along the reduced axes.
  [[nodiscard]] Operand from_reduced_factors(const Operand& y) const;

  // Reduces tensor(), whose reduced factors remain with size 1. A variance is about `mean`, an earlier result. An index
  // requires Arrangement::unsplit and one reduced axis.
  [[nodiscard]] Operand reduce(Reduce op, const std::optional<Operand>& mean = std::nullopt) const;
  // Applies `op`, a Softmax or a Normalize, over the reduced factors, which requires Arrangement::innermost.
  [[nodiscard]] Operand normalize(const Operator& op, std::optional<float> epsilon = std::nullopt) const;
  // Returns the prefix sums of tensor(), which requires Arrangement::unsplit and one reduced axis.
  [[nodiscard]] Operand accumulate(CumulativeSum op) const;

 private:
  [[nodiscard]] SymbolicShape get_reduced_shape() const;

  GraphBuilder& builder_;
  SymbolicShape shape_;           // The original shape.
  SymbolicShape reduced_shape_;   // The original shape, with size 1 along the reduced axes.
  SymbolicShape factor_shape_;    // The factors' sizes, in the original order.
  Permutation order_;             // The permutation from `factor_shape_` to the shape of `tensor_`.
  std::vector<bool> is_reduced_;  // Whether each axis of `tensor_` is reduced.
  Operand tensor_;
};

// Reduces the float32, int32 or int64 activation `x` over `axes`, which remain with size 1. `kind` is not a variance or
// an index.
Operand reduce_axes(GraphBuilder& builder, const Operand& x, const Permutation& axes, ReduceOp kind);

// Returns the axes of `x` from `first` to the last.
Permutation list_trailing_axes(const Operand& x, std::size_t first);
// Returns the axes of `x` after the batch and the channels. Throws ImportError if it has none.
Permutation list_spatial_axes(const Operand& x);

}  // namespace hone::importer
