#pragma once

#include <vector>

#include "graph/reference/evaluator.h"

// The reference implementations of the operators in graph/ir/tensor_operators.h.
namespace hone::reference {

// One evaluation of a node, at some pixels of its result.
struct NodeCall {
  std::vector<Tensor> operands;  // Every operand, constant or not, with four axes.
  Shape shape;                   // The shape of the node's whole result.
  PixelIndices pixels;
};

// Each overload fills `rows`, a pixels x channels matrix of the result's type.
void evaluate_operator(const MatMul& op, const NodeCall& call, Tensor& rows);
void evaluate_operator(const Attention& op, const NodeCall& call, Tensor& rows);
void evaluate_operator(const Reduce& op, const NodeCall& call, Tensor& rows);
void evaluate_operator(const Normalize& op, const NodeCall& call, Tensor& rows);
void evaluate_operator(const LocalSquareSum& op, const NodeCall& call, Tensor& rows);
void evaluate_operator(const CumulativeSum& op, const NodeCall& call, Tensor& rows);
void evaluate_operator(const TopK& op, const NodeCall& call, Tensor& rows);
void evaluate_operator(const Gather& op, const NodeCall& call, Tensor& rows);
void evaluate_operator(const GridSample& op, const NodeCall& call, Tensor& rows);
void evaluate_operator(const AxisFilter& op, const NodeCall& call, Tensor& rows);

}  // namespace hone::reference
