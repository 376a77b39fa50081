#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/graph.h"
#include "models/weights.h"

namespace hone::models {

struct ModelRequest {
  std::string name;
  std::optional<std::filesystem::path> weights{};  // The weight file or directory; unset if synthetic.
  std::optional<int> batch{};
  std::optional<Shape> shape{};  // The input shape, in the model's axis order.
  bool is_dynamic = false;       // Whether the batch, height and width are set at run time.
};

std::vector<std::string> list_builtin_models();

// Builds the requested model. Throws UserError for an unknown name, an unsupported input shape or mismatched weights.
Graph load_builtin_model(const ModelRequest& request);

// Builds ResNet-50 v1.5 with torchvision's names, for an Nx3xHxW input.
Graph build_resnet50(const Shape& input_shape, const WeightSource& weights, bool is_dynamic = false);

// Builds a uint8 EDSR of 16 blocks and 256 channels, which doubles the height and width of an NxHxWx3 image.
Graph build_edsr(const Shape& input_shape, const WeightSource& weights, bool is_dynamic = false);

}  // namespace hone::models
