#pragma once

#include <array>

#include "graph/ir/graph.h"

// These passes give a model that takes or returns float images an interface of uint8 N,H,W,3 pixels. A float image is
// N,3,H,W or N,H,W,3. Each conversion is one elementwise layer, which replaces the transpose at that end of the model.
// It is not folded into a convolution's weights, which would normalize the zero padding too.
//
// `graph` must be simplified. Both passes throw UserError if it has no float image to convert.
namespace hone {

struct PixelNormalization {
  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> standard_deviation{1, 1, 1};
};

// Computes each float image input as (pixel / 255 - mean) / standard_deviation.
[[nodiscard]] Graph convert_image_inputs(Graph graph, const PixelNormalization& normalization);

// Replaces each float image output by value * 255, rounded half to even and clamped.
[[nodiscard]] Graph convert_image_outputs(Graph graph);

}  // namespace hone
