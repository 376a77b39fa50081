#include "aot/constants.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <map>
#include <system_error>

#include "aot/layout_spec.h"
#include "generators/constants.h"
#include "support/arithmetic.h"
#include "support/files.h"
#include "support/hash.h"

namespace hone::aot {
namespace {

ByteRange append_segment(ConstantPool& constants, const Tensor& data) {
  const ByteRange range{constants.bytes, data.bytes().size()};
  if (range.size > 0) constants.segments.push_back({range.offset, data});
  constants.bytes = round_up(range.end(), kTensorAlignment);
  return range;
}

Tensor to_tensor(const std::vector<std::uint32_t>& words) {
  if (words.empty()) return {};
  Tensor tensor(DType::i32, {std::ssize(words)});
  std::ranges::copy(words, tensor.values<std::uint32_t>().begin());
  return tensor;
}

}  // namespace

ConstantPool gather_constants(const Model& model) { return gather_constants(std::array{&model}); }

// The parameters are contiguous because they stay resident, whereas the weights are released after packing.
ConstantPool gather_constants(std::span<const Model* const> models) {
  ConstantPool constants;
  std::vector<Tensor> weights;
  for (const Model* model : models) {
    for (const Layer& layer : model->layers) {
      const generators::LayerConstants layer_constants = generators::make_layer_constants(model->graph, layer);
      constants.layers.push_back({.parameters = append_segment(constants, to_tensor(layer_constants.parameters))});
      weights.push_back(layer_constants.weights);
    }
  }
  constants.parameter_bytes = constants.bytes;

  std::map<std::string, std::size_t> first_layer_by_hash;
  for (std::size_t layer = 0; layer < weights.size(); ++layer) {
    const std::span<const std::byte> bytes = weights[layer].bytes();
    const std::size_t first = first_layer_by_hash.emplace(compute_hash(bytes), layer).first->second;
    const bool is_duplicate = first != layer && std::ranges::equal(bytes, weights[first].bytes());
    constants.layers[layer].weights =
        is_duplicate ? constants.layers[first].weights : append_segment(constants, weights[layer]);
  }
  return constants;
}

void write_constants(const ConstantPool& constants, const fs::path& path, std::size_t padding) {
  std::ofstream file(path, std::ios::binary);
  std::size_t position = 0;
  const auto write_bytes_at = [&](std::size_t offset, std::span<const std::byte> bytes) {
    file << std::string(offset - position, '\0');
    file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    position = offset + bytes.size();
  };
  for (const auto& [offset, data] : constants.segments) write_bytes_at(padding + offset, data.bytes());
  write_bytes_at(constants.bytes + 2 * padding, {});
  file.close();
  if (!file) throw_write_error(path, {errno, std::generic_category()});
}

}  // namespace hone::aot
