#include "schedules/gemm_shape.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "support/arithmetic.h"

namespace hone {
namespace {

constexpr std::pair kStrassenOutputsAndPositions{4, 7};

int get_nominal(const Size& size) { return static_cast<int>(size.nominal()); }

ConvAxis make_conv_axis(LayerKind kind, const Size& input, const Size& output, const WindowAxis& window) {
  ConvAxis axis{.input = get_nominal(input), .output = get_nominal(output), .window = window};
  axis.sizes = {input, output, output};
  if (kind == LayerKind::conv_transpose) {
    // Output o is phase (o + pad) % stride of step (o + pad) / stride, and each phase has every stride-th tap.
    const int taps = ceil_div(window.size, window.stride);
    axis.window = {.size = taps, .pad_before = taps - 1 - (window.pad_before / window.stride)};
    axis.phase_count = window.stride;
    axis.crop = window.pad_before % window.stride;
    axis.sizes.step_count = ceil_div(output + axis.crop, window.stride);
  }
  axis.step_count = get_nominal(axis.sizes.step_count);
  const Size overhang = ((axis.sizes.step_count - 1) * axis.window.stride) + axis.window.get_dilated_size() -
                        axis.window.pad_before - input;
  // A strided convolution's output size is a separate symbol, whose relation to the input's is not visible here.
  const bool is_bounded_by_padding = kind != LayerKind::conv_transpose && !overhang.is_constant();
  axis.max_overhang = is_bounded_by_padding ? window.pad_after : overhang.get_bounds().max;
  return axis;
}

GemmSizes make_gemm_sizes(const ConvShape& shape, int tile_height, int tile_width) {
  const Size tiles_y = ceil_div(shape.y.sizes.step_count, tile_height);
  const Size tiles_x = ceil_div(shape.x.sizes.step_count, tile_width);
  return {tiles_y, tiles_x, shape.batch * tiles_y * tiles_x};
}

// Returns a pointwise `shape` with each image as one line.
ConvShape flatten_images(ConvShape shape) {
  const Size pixel_count = shape.y.sizes.input * shape.x.sizes.input;
  shape.y = {};
  shape.x = make_conv_axis(LayerKind::conv, pixel_count, pixel_count, {});
  return shape;
}

int count_winograd_positions(int outputs, const WindowAxis& window) {
  return window.size + ((outputs - 1) * std::min(window.stride, window.size));
}

}  // namespace

bool ConvShape::is_pointwise() const {
  const auto is_identity = [](const ConvAxis& axis) {
    return axis.window.size == 1 && axis.window.stride == 1 && axis.window.pad_before == 0 &&
           axis.sizes.step_count == axis.sizes.input;
  };
  return is_identity(y) && is_identity(x);
}

ConvShape make_conv_shape(const Workload& workload) {
  const TensorDesc& input = workload.input;
  const TensorDesc& output = workload.output;
  constexpr int kMinGroupWidth = 16;
  int groups = workload.group_count;
  while (groups > 1 && (workload.group_count % groups != 0 || output.channels / groups < kMinGroupWidth)) --groups;
  // Groups stay separate in a MatMul, and if `group_count` has no small factor, for example if it is prime.
  if (workload.kind == LayerKind::matmul || workload.group_count / groups > 2 * kMinGroupWidth)
    groups = workload.group_count;
  const auto has_missing_taps = [&](const WindowAxis& window) {
    return workload.kind == LayerKind::conv_transpose && window.size % window.stride != 0;
  };
  const TensorSizes input_sizes = input.get_sizes();
  const TensorSizes output_sizes = output.get_sizes();
  return {.y = make_conv_axis(workload.kind, input_sizes.height, output_sizes.height, workload.window.y),
          .x = make_conv_axis(workload.kind, input_sizes.width, output_sizes.width, workload.window.x),
          .batch = input_sizes.batch,
          .input_channels = input.channels / groups,
          .output_channels = output.channels / groups,
          .group_count = groups,
          .pixel_stride = input.get_pixel_stride(),
          .has_absent_weights = workload.has_absent_taps || groups != workload.group_count ||
                                has_missing_taps(workload.window.y) || has_missing_taps(workload.window.x)};
}

GemmShape::GemmShape(const Workload& workload, const GemmAlgorithm& gemm_algorithm, int row_multiple)
    : shape(gemm_algorithm.strassen_levels > 0 ? flatten_images(make_conv_shape(workload)) : make_conv_shape(workload)),
      algorithm(gemm_algorithm),
      is_quantized(workload.is_quantized()),
      part_count(1 << algorithm.strassen_levels),
      tile_height(algorithm.winograd_y),
      tile_width(algorithm.winograd_x * part_count),
      outputs_y(algorithm.winograd_y),
      outputs_x(algorithm.winograd_x),
      sizes(make_gemm_sizes(shape, tile_height, tile_width)),
      tiles_y(get_nominal(sizes.tiles_y)),
      tiles_x(get_nominal(sizes.tiles_x)),
      row_count(get_nominal(sizes.row_count)),
      has_m_remainder(!try_divide(sizes.row_count, row_multiple)),
      rhs_row_stride(workload.kind == LayerKind::matmul ? workload.operands[0].tensor.get_pixel_stride() : 0) {
  if (algorithm.strassen_levels >= 1) std::tie(outputs_x, positions_x) = kStrassenOutputsAndPositions;
  if (algorithm.strassen_levels >= 2) std::tie(outputs_y, positions_y) = kStrassenOutputsAndPositions;
  if (!algorithm.is_winograd()) return;
  positions_y = count_winograd_positions(algorithm.winograd_y, shape.y.window);
  positions_x = count_winograd_positions(algorithm.winograd_x, shape.x.window);
}

WinogradTransform GemmShape::get_transform_y() const {
  if (algorithm.strassen_levels >= 2) return make_strassen_transform();
  return make_winograd_transform(algorithm.winograd_y, shape.y.window, is_quantized);
}

WinogradTransform GemmShape::get_transform_x() const {
  if (algorithm.strassen_levels >= 1) return make_strassen_transform();
  return make_winograd_transform(algorithm.winograd_x, shape.x.window, is_quantized);
}

bool can_use_strassen(const Workload& workload, int level_count) {
  constexpr int kMaxLevelCount = 2;
  constexpr int kMaxLaneCount = 16;
  if (workload.kind != LayerKind::conv || workload.group_count > 1 || workload.has_absent_taps || level_count < 1 ||
      level_count > kMaxLevelCount) {
    return false;
  }
  const int multiple = kMaxLaneCount << level_count;
  return workload.input.channels % multiple == 0 && workload.output.channels % multiple == 0 &&
         make_conv_shape(workload).is_pointwise();
}

int count_phase_positions(int output_count, const WindowAxis& window) {
  return output_count == 1 ? 1 : output_count + ceil_div(window.size, window.stride) - 1;
}

bool can_use_winograd(const ConvShape& shape, const GemmAlgorithm& algorithm, int max_phase_positions) {
  const auto can_transform = [&](int outputs, const WindowAxis& window) {
    return window.dilation == 1 && (outputs == 1 || (outputs > 1 && window.size > window.stride &&
                                                     count_phase_positions(outputs, window) <= max_phase_positions));
  };
  return (algorithm.winograd_y == 1 && algorithm.winograd_x == 1) ||
         (can_transform(algorithm.winograd_y, shape.y.window) && can_transform(algorithm.winograd_x, shape.x.window));
}

}  // namespace hone
