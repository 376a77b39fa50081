#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/model.h"
#include "harness/runner/values.h"

namespace hone::harness {

enum class LineSampling : std::uint8_t {
  full,      // All edges of every image, and at least one full row and column, are sampled regardless of the budget.
  segments,  // Edges, rows and columns are truncated to fit the budget.
};

// Returns the ascending indices of the output pixels to compare with the reference: all pixels if they cost at most
// `multiply_adds`, and otherwise each image's corners and edges, rows and columns that cross tile boundaries, and
// seeded random pixels.
std::vector<std::int64_t> sample_pixels(const Graph& graph, const Layer& layer, double multiply_adds,
                                        LineSampling lines);

// Returns the number of output pixels, at least 1, that the reference evaluates for the cost of `multiply_adds`.
std::int64_t compute_pixel_budget(const Graph& graph, const Layer& layer, double multiply_adds);

std::int64_t count_pixels(const Value& value);
std::int64_t get_pixel_bytes(const Value& value);
std::int64_t get_pixel_stride_bytes(const Value& value);
element_type to_element_type(DType type);

// Evaluates the reference at `pixels` for a single-layer model whose inputs are the runner's random values. Only the
// input pixels that `pixels` depend on are generated.
Tensor evaluate_on_random_inputs(const Model& model, std::span<const std::int64_t> pixels);

// Returns the indices in [first, end).
std::vector<std::int64_t> make_pixel_range(std::int64_t first, std::int64_t end);

}  // namespace hone::harness
