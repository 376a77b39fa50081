#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

#include "graph/model.h"

namespace hone::aot {

struct ByteRange {
  std::size_t offset = 0;
  std::size_t size = 0;

  [[nodiscard]] std::size_t end() const { return offset + size; }
};

// The weights and parameters of a model's layers as one block of memory, which is independent of the schedules.
// Layers with identical weights share one copy.
struct ConstantPool {
  struct Segment {
    std::size_t offset = 0;
    Tensor data;
  };
  struct LayerRanges {
    ByteRange weights;
    ByteRange parameters;
  };

  std::vector<Segment> segments;  // The pool's segments, sorted by offset.
  std::vector<LayerRanges> layers;
  std::size_t parameter_bytes = 0;  // Size of the parameters, which precede all weights.
  std::size_t bytes = 0;
};

ConstantPool gather_constants(const Model& model);
// Builds one pool for several models. `layers` lists each model's layers in order.
ConstantPool gather_constants(std::span<const Model* const> models);

// Writes the pool to `path`, with `padding` zero bytes before and after it. Throws EnvironmentError.
void write_constants(const ConstantPool& constants, const std::filesystem::path& path, std::size_t padding = 0);

}  // namespace hone::aot
