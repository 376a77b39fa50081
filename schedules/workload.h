#pragma once

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "graph/model.h"

namespace hone {

// The sizes of a channels-last tensor, in the symbols of its workload.
struct TensorSizes {
  Size batch = 1;
  Size height = 1;
  Size width = 1;
  Size channels = 1;
  Size pixel_stride = 1;

  [[nodiscard]] Size get_pixel_count() const { return batch * height * width; }
  bool operator==(const TensorSizes&) const = default;
};

// The dimensions and the layout of a channels-last tensor. The ints are nominal values, which a cost model may use. The
// result of a kernel may depend only on get_sizes().
struct TensorDesc {
  int batch = 1;
  int height = 1;
  int width = 1;
  int channels = 1;
  int pixel_padding = 0;  // The number of elements between two pixels, which belong to other tensors.
  bool is_unaligned = false;
  std::optional<TensorSizes> dynamic_sizes{};  // The sizes, if any depends on a symbol.

  [[nodiscard]] TensorSizes get_sizes() const {
    return dynamic_sizes.value_or(TensorSizes{batch, height, width, channels, get_pixel_stride()});
  }
  [[nodiscard]] int get_pixel_count() const { return batch * height * width; }
  [[nodiscard]] int get_element_count() const { return get_pixel_count() * channels; }
  [[nodiscard]] int get_pixel_stride() const { return channels + pixel_padding; }
  // Returns the element count that divides both each pixel's offset and its size.
  [[nodiscard]] int get_alignment(DType type) const {
    return is_unaligned ? 1 : static_cast<int>(get_pixel_alignment(type, channels, get_pixel_stride()));
  }
  bool operator==(const TensorDesc&) const = default;
};

// A dense layer is a 1x1 convolution, and a batch norm is an elementwise layer that multiplies and adds.
enum class LayerKind : std::uint8_t {
  conv,
  conv_transpose,
  depthwise,
  max_pool,
  average_pool,
  resample,
  softmax,
  elementwise,
  strided_copy,
  // Workload::tensor_op holds the attributes of the following kinds, whose order is that of TensorOperator.
  matmul,
  attention,
  reduce,
  normalize,
  local_square_sum,
  cumulative_sum,
  top_k,
  gather,
  grid_sample,
  axis_filter,
};

// The source of an operand other than a layer's first input.
enum class OperandSource : std::uint8_t { none, constant, tensor };

// An operand of the anchor op after its first input, other than weights and a bias.
struct AnchorOperand {
  OperandSource source = OperandSource::tensor;
  DType type = DType::f32;
  TensorDesc tensor{};
  bool operator==(const AnchorOperand&) const = default;
};

struct EpilogueStep {
  ElementwiseOp op = ElementwiseOp::identity;
  DType type = DType::f32;  // The element type of the step's result.
  bool is_reversed = false;
  OperandSource source = OperandSource::none;
  TensorDesc operand{};  // The operand's descriptor, whose size is 1 along each broadcast axis.
  DType operand_type = DType::f32;

  [[nodiscard]] bool has_tensor_operand() const { return source == OperandSource::tensor; }
  bool operator==(const EpilogueStep&) const = default;
};

// The kinds of weight zero points. `symmetric` is 0 for int8 weights, which is 128 once they are stored as uint8.
enum class WeightZeroPoints : std::uint8_t { per_tensor, symmetric, per_channel };

// Everything that a kernel's code depends on: a layer without its names, weights, scales and zero points.
struct Workload {
  LayerKind kind = LayerKind::elementwise;
  DType type = DType::f32;  // The element type of the first input.
  TensorDesc input;
  TensorDesc output;
  Window window;  // The sliding window, which is 2x2 for an interpolating resample.
  int group_count = 1;
  WeightZeroPoints weight_zero_points = WeightZeroPoints::per_tensor;
  CountedPadding counted_padding{};
  std::vector<StridedAxis> strided_axes{};  // The axes of a StridedCopy.
  Size input_offset = 0;                    // The element offset of the first value that a StridedCopy reads.
  std::vector<EpilogueStep> epilogue;
  bool has_absent_taps = false;  // Whether the filter has absent taps: see Conv::has_absent_taps.
  bool follows_gelu = false;     // Whether the input is the result of Gelu: see Conv::follows_gelu.
  TensorOperator tensor_op{};
  std::vector<AnchorOperand>
      operands{};                      // Element i describes the anchor node's operand i + 1, or a run-time zero point.
  std::optional<DType> anchor_type{};  // The element type of the anchor op's result, if it differs from `type`.
  bool is_global_pool = false;         // Whether the window is the whole of a dynamic image.
  // A dynamic Resample's Resample::mappings, from which a kernel derives the input rows that it reads.
  std::optional<std::array<AxisMapping, 2>> mappings{};
  // The number of symbols in the workload's sizes. They are local to the workload: see get_size_arguments.
  int symbol_count = 0;
  bool has_sparse_input = false;  // Whether the layer has packed weights, and Value::is_sparse holds for its input.

  [[nodiscard]] bool is_dynamic() const { return symbol_count > 0; }
  // Returns whether the layer is a GEMM with constant weights, which a separate function packs.
  [[nodiscard]] bool has_packed_weights() const { return kind == LayerKind::conv || kind == LayerKind::conv_transpose; }
  [[nodiscard]] bool is_gemm() const { return has_packed_weights() || kind == LayerKind::matmul; }
  [[nodiscard]] bool is_depthwise_or_pool() const {
    return kind == LayerKind::depthwise || kind == LayerKind::max_pool || kind == LayerKind::average_pool;
  }
  [[nodiscard]] bool is_quantized() const { return get_traits(type).is_quantized; }
  [[nodiscard]] DType get_anchor_type() const { return anchor_type.value_or(type); }
  [[nodiscard]] DType get_output_type() const { return epilogue.empty() ? get_anchor_type() : epilogue.back().type; }
  // Returns the index in Layer::inputs of operands[index]. With index = operands.size(), it is the epilogue's first.
  [[nodiscard]] std::size_t get_input_index(std::size_t index) const;
  // Returns the number of multiply-adds of the direct algorithm, or 0 for a layer without products.
  [[nodiscard]] double count_macs() const;
  bool operator==(const Workload&) const = default;
};

Workload make_workload(const Graph& graph, const Layer& layer);

// Returns the value of each symbol of the layer's workload, in the graph's symbols. Layers whose sizes are different
// functions of the model's inputs thus share a workload.
std::vector<Size> get_size_arguments(const Graph& graph, const Layer& layer);

// Returns a description of `workload`, such as "conv 3x3/2 56x56x128 > 28x28x128 +relu".
std::string describe_workload(const Workload& workload);

void to_json(nlohmann::json&, DType);
void from_json(const nlohmann::json&, DType&);
void to_json(nlohmann::json&, const Workload&);
void from_json(const nlohmann::json&, Workload&);

}  // namespace hone
