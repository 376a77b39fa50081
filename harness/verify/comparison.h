#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "graph/ir/tensor.h"
#include "harness/runner/protocol.h"
#include "harness/verify/verify.h"

namespace hone::harness {

// Returns the largest relative error allowed in an output of `type` from any of `kernels`.
double get_layer_tolerance(DType type, std::span<const aot::Kernel> kernels);

TensorComparison to_comparison(const error_stats& errors);

// Formats a flat index as coordinates, such as "[0, 12, 7, 3]".
std::string format_element_index(std::int64_t element, const Shape& shape);

// Returns a message such as "element [0, 12, 7, 3] is 17 and should be 19; 5 of 4096 checked elements differ".
std::string describe_mismatch(const error_stats& errors, const Value& value, double tolerance);

}  // namespace hone::harness
