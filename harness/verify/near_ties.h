#pragma once

#include <cstddef>

#include "harness/benchmark/model_benchmark.h"

namespace hone::harness {

struct ComparedOutput {
  std::size_t index = 0;  // The index in Graph::outputs.
  Tensor actual;
  Tensor expected;  // Another runtime's result, with the type and shape of `actual`.
};

// Returns `output.expected` with its near-ties decided as `plan` decides them. Two inexact float32 values are a
// near-tie if they differ by at most `tolerance` times their tensor's largest magnitude. These differences are
// resolved:
//   - an index from ArgMax, ArgMin or TopK, if the values at the actual and the expected index are a near-tie;
//   - the result of a rounding or a comparison, if an operand within the tolerance gives the expected result;
//   - the order of rows that a TopK selects, if their scores are a near-tie, and a few rows that tie with unselected
//   ones.
Tensor resolve_near_ties(const ModelRun& run, const aot::Plan& plan, const ComparedOutput& output, double tolerance);

}  // namespace hone::harness
