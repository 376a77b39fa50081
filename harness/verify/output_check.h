#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "graph/ir/graph.h"
#include "harness/verify/verify.h"

namespace hone::harness {

enum class MismatchCause : std::uint8_t {
  unknown,
  rounding,  // Runtimes round quantized sums differently, which explains a difference of this size.
};

struct OutputMismatch {
  std::string difference;  // The mismatch text, such as "by 0.04 at element 7, beyond the tolerance of 0.0001".
  MismatchCause cause = MismatchCause::unknown;
};

struct OutputCheck {
  std::string report;  // The report: one line for the output, and indented lines for its parts and steps.
  std::optional<OutputMismatch> mismatch{};
};

// Compares a model's output with another runtime's, which must have its type and size. Each concatenated part of a
// float output has its own scale, and a dequantized part is measured in quantization steps unless `tolerance` is set.
// `tolerance` is relative to the scale for floats, and in stored values for other types. Without it, a float has
// `default_tolerance` and other types must be equal.
// `graph` must be the graph before rewriting, because a rewrite may merge the parts.
OutputCheck check_output(const Graph& graph, std::size_t output_index, const Tensor& actual, const Tensor& expected,
                         std::optional<double> tolerance, double default_tolerance = kModelTolerance);

}  // namespace hone::harness
