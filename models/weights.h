#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/ir/tensor.h"
#include "io/safetensors.h"

namespace hone::models {

// The distribution of a parameter's synthetic values, in stored units.
struct NormalDistribution {
  double mean = 0;
  double stddev = 0;
};

// Describes a constant that a built-in model requires.
struct WeightSpec {
  std::string name;
  DType type = DType::f32;
  Shape shape;  // The shape in weight files.
  NormalDistribution synthetic{};
  std::vector<int> axis_order{};  // The permutation from `shape` to the graph's layout, or empty for none.

  [[nodiscard]] Shape get_graph_shape() const { return axis_order.empty() ? shape : permute_shape(shape, axis_order); }
};

// Returns a parameter's values in the graph's layout.
using WeightSource = std::function<Tensor(const WeightSpec&)>;

// Returns approximately normal values within 3.5 standard deviations of the mean. The values are seeded by the
// parameter's name, and are identical on every platform.
Tensor synthesize_weights(const WeightSpec& parameter);

// Weights in a .safetensors file, or in a directory of NAME.npy files, model.safetensors or its shards. Every failure
// throws UserError.
class WeightFiles {
 public:
  explicit WeightFiles(std::filesystem::path path);

  [[nodiscard]] bool contains(const std::string& name) const { return locations_.contains(name); }
  // Loads `parameter`. Rejects a tensor that is missing, has a mismatched type or shape, or is not finite.
  Tensor load_tensor(const WeightSpec& parameter);

 private:
  struct TensorLocation {
    std::filesystem::path path;
    std::shared_ptr<io::SafetensorsFile> safetensors;  // The pointer is null for a .npy file.
  };

  void add_safetensors(const std::filesystem::path& path);

  std::filesystem::path path_;
  std::map<std::string, TensorLocation> locations_;  // The file of each tensor, by tensor name.
};

}  // namespace hone::models
