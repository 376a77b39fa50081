#pragma once

#include <cstdint>
#include <vector>

#include "graph/model.h"
#include "schedules/workload.h"

namespace hone::generators {

// Offsets of a tensor's quantization parameters.
struct QuantizationOffsets {
  int scale = 0;
  int zero_point = 0;  // Offset of the zero point, which is an int32.
  int min_value = 0;   // Offset of the type's minimum. Both limits are floats, with the zero point subtracted.
  int max_value = 0;
};

// Offsets of one epilogue step's parameters.
struct StepOffsets {
  int constant = 0;  // The constant operand, dequantized unless it is an integer, or a lookup table of centered values.
  int alpha = 0;
  int beta = 0;
  QuantizationOffsets operand;
  QuantizationOffsets result;
};

// The offset of each field of a layer's parameter buffer, in 32-bit words. Fields are floats unless stated otherwise.
struct ParameterLayout {
  explicit ParameterLayout(const Workload& workload);

  QuantizationOffsets input;
  QuantizationOffsets anchor;  // Quantization of the anchor op's result, before the epilogue.
  std::vector<StepOffsets> steps;
  // For each of Workload::operands that is a constant, its stored elements: two words for an int64, and otherwise one.
  std::vector<int> operands;

  // Arrays with one element per column. A quantized bias is an int32, and in a GEMM it is bias - zx * sum(w - zw).
  int bias = 0;
  int weight_sums = 0;         // Each column's sum(w - zw), as an int32.
  int weight_zero_points = 0;  // Each column's zw, as an int32.
  int multipliers = 0;         // Each column's requantization multiplier, sx * sw / sy.
  // For each weight row of a float GEMM, the channel's relative RMS, which equilibration moves to the inputs. Its sign
  // is random, so that an offset in the activations does not accumulate in the row correction.
  int depth_scales = 0;
  // The guard's thresholds on |input * depth scale|. An input at the floor contributes as much to a sum as a small
  // bias, and an input above the limit may overflow a sum or a transform.
  int guard_floor = 0;
  int guard_limit = 0;
  // If the layer can use Strassen's algorithm, each column's norm after dividing out the depth scales.
  int column_scales = 0;

  int filters = 0;  // A depthwise layer's w - zw, indexed by tap and then by channel.
  // A quantized depthwise layer's `filters` as two int16 per word, indexed by pair and then by channel. Rows 2i and
  // 2i + 1 are paired by column. In an odd last row, columns 2j and 2j + 1 are paired, and a missing tap is 0.
  int filter_pairs = 0;

  int fill = 0;  // A resample's centered fill value.
  // The nominal contents of BufferRole::sizes, which end the buffer so that no other offset depends on their size: an
  // int32 for each symbol, and then a resample's hone_tap for each output row and each output column.
  static constexpr int kTapWordCount = 3;
  int sizes = 0;
  int interpolation_taps = 0;

  int word_count = 0;
};

// The smallest magnitude of a nonzero depth scale, which keeps its reciprocal finite.
inline constexpr float kMinDepthScale = 0x1p-60F;

// A layer's constants in the form that its kernels read. They do not depend on the schedule or the target.
struct LayerConstants {
  Tensor weights;                         // The depth x columns weight matrix; empty unless the layer is a GEMM.
  std::vector<std::uint32_t> parameters;  // The parameter buffer that ParameterLayout describes.
};

LayerConstants make_layer_constants(const Graph& graph, const Layer& layer);

}  // namespace hone::generators
