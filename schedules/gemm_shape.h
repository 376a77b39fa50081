#pragma once

#include "schedules/schedule.h"
#include "schedules/winograd.h"

// A convolution, a transposed convolution, a dense layer or a MatMul as a GEMM, on any target. The LHS has a row for
// each output pixel or Winograd tile, and the RHS is the weight matrix, with a column for each output channel. A MatMul
// is a grouped 1x1 convolution whose weight matrix is an activation.
namespace hone {

inline constexpr int kCacheLine = 64;
// The maximum number of terms that a pool or a reduction sums sequentially in float32.
inline constexpr int kMaxFloatTerms = 64;

// The sizes of a ConvAxis, in the symbols of its workload.
struct ConvAxisSizes {
  Size input = 1;
  Size output = 1;
  Size step_count = 1;
};

// One spatial axis of an ordinary convolution. A transposed convolution becomes an ordinary one with `phase_count`
// sets of output channels, whose results are interleaved and then cropped by `crop` pixels.
//
// Here and in ConvShape and GemmShape, an int that depends on the image is a nominal value, which may affect only
// speed.
struct ConvAxis {
  int input = 1;
  int output = 1;
  WindowAxis window;
  int step_count = 1;  // The number of window positions.
  int phase_count = 1;
  int crop = 0;
  ConvAxisSizes sizes{};
  std::int64_t max_overhang = 0;  // An upper bound on the number of pixels by which a window extends past the image.

  // Returns whether any window can extend outside the image.
  [[nodiscard]] bool is_padded() const { return window.pad_before > 0 || max_overhang > 0; }
};

struct ConvShape {
  ConvAxis y;
  ConvAxis x;
  Size batch = 1;
  // The channels of one group. Groups that are narrower than a vector are merged, with zeros between their weights.
  int input_channels = 1;
  int output_channels = 1;
  int group_count = 1;
  int pixel_stride = 1;
  // Whether the weight matrix has inserted zeros: between merged groups, or for a tap missing from a phase or filter.
  bool has_absent_weights = false;

  [[nodiscard]] int get_phase_count() const { return y.phase_count * x.phase_count; }
  // Returns the weight matrix's row count. Its rows are ordered by tap and then by channel.
  [[nodiscard]] int get_depth() const { return y.window.size * x.window.size * input_channels; }
  [[nodiscard]] int get_column_count() const { return get_phase_count() * group_count * output_channels; }
  // Returns whether each row of the window is contiguous in the input, and starts near the image.
  [[nodiscard]] bool has_contiguous_rows() const {
    return pixel_stride == input_channels && x.window.dilation == 1 && x.window.pad_before <= x.window.size &&
           x.window.pad_after <= x.window.size;
  }
  // Returns the number of contiguous input ranges in a window: its rows, or else its taps.
  [[nodiscard]] int get_segment_count() const { return y.window.size * (has_contiguous_rows() ? 1 : x.window.size); }
  // Returns whether a block's input is one contiguous range, which can be prefetched as a stream.
  [[nodiscard]] bool has_contiguous_input() const { return is_pointwise() && pixel_stride == input_channels; }
  // Returns whether each output pixel reads only the input pixel of the same index.
  [[nodiscard]] bool is_pointwise() const;
};

ConvShape make_conv_shape(const Workload& workload);

// Returns whether the layer is a 1x1 convolution whose channels `level_count` levels of Strassen's algorithm can
// divide into whole vectors on every target.
bool can_use_strassen(const Workload& workload, int level_count);

// Returns the number of positions in the longest phase of a Winograd transform with `output_count` outputs.
int count_phase_positions(int output_count, const WindowAxis& window);

// Returns whether the window has a Winograd transform for the algorithm's tile size. True for direct convolution.
bool can_use_winograd(const ConvShape& shape, const GemmAlgorithm& algorithm,
                      int max_phase_positions = kMaxPhasePositions);

// The sizes of a GemmShape, in the symbols of its workload.
struct GemmSizes {
  Size tiles_y = 1;
  Size tiles_x = 1;
  Size row_count = 1;
};

// The rows and positions of a layer's GEMMs under one algorithm. There is one GEMM for each position.
//
// Strassen's algorithm is a transform like Winograd's, with its first level along x and its second along y. It treats
// an image as one line, and a tile is `part_count` consecutive pixels. The input channels and the output channels are
// each divided into `part_count` equal ranges, so a position's GEMM has that fraction of the depth and of the columns.
struct GemmShape {
  // Rows are computed `row_multiple` at a time.
  GemmShape(const Workload& workload, const GemmAlgorithm& gemm_algorithm, int row_multiple);

  ConvShape shape;
  GemmAlgorithm algorithm;
  bool is_quantized = false;
  int part_count = 1;
  int tile_height = 1;  // The number of window positions that one row computes along an image's height.
  int tile_width = 1;
  int outputs_y = 1;  // The number of outputs of the transform along y.
  int outputs_x = 1;
  int positions_y = 1;
  int positions_x = 1;
  GemmSizes sizes;
  int tiles_y = 0;  // The number of Winograd tiles, or window positions, along one image's height.
  int tiles_x = 0;
  int row_count = 0;
  // Whether a register tile, or a GPU's block, can extend past the last row, or on a CPU past the end of its row group.
  bool has_m_remainder = false;
  int rhs_row_stride = 0;  // The pixel stride of an RHS that is an activation, and 0 for constant weights.

  [[nodiscard]] bool is_strassen() const { return part_count > 1; }
  [[nodiscard]] bool is_transformed() const { return algorithm.is_winograd() || is_strassen(); }
  [[nodiscard]] bool has_activation_rhs() const { return rhs_row_stride > 0; }
  [[nodiscard]] int get_position_count() const { return positions_y * positions_x; }
  // Returns whether the algorithm combines floats that are independent in direct convolution, in which case the kernel
  // has a guard and a direct fallback. See generators/common/guard.h.
  [[nodiscard]] bool is_guarded() const {
    return !is_quantized && (!algorithm.is_direct() || shape.has_absent_weights);
  }
  [[nodiscard]] WinogradTransform get_transform_y() const;
  [[nodiscard]] WinogradTransform get_transform_x() const;
};

}  // namespace hone
