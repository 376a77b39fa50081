#include "generators/layers/channelwise.h"

#include <algorithm>
#include <limits>

#include "generators/common/epilogue.h"
#include "generators/common/strict_math.h"
#include "schedules/cpu/gemm_layout.h"

namespace hone::generators {
namespace {

// Counts the taps of the window at `step` that are inside the image or its counted padding.
Expr count_valid_taps(const Expr& step, const WindowAxis& axis, const std::array<int, 2>& counted, const Expr& size) {
  const Expr start = step * axis.stride - axis.pad_before;
  const auto count_taps_before = [&](const Expr& end) {
    return clamp((end - start + axis.dilation - 1) / axis.dilation, 0, axis.size);
  };
  return count_taps_before(size + counted[1]) - count_taps_before(-counted[0]);
}

// Returns whether a pixel narrower than a panel has overlapping or short vectors. Only AVX-512 has fast masked stores.
bool avoids_masks(const KernelSpec& spec) {
  constexpr int kAvx512LaneCount = 16;
  return !spec.target.is_gpu() && spec.target.get_lane_count() < kAvx512LaneCount &&
         spec.workload.output.get_sizes().channels.is_constant();
}

int select_lane_count(const KernelSpec& spec) {
  if (spec.target.is_gpu()) return get_gpu_lane_count(spec.workload);
  const int lane_count = spec.target.get_lane_count();
  return avoids_masks(spec) ? std::min(lane_count, spec.workload.output.channels) : lane_count;
}

// Counts the values whose mean is the output pixel (x, y) of an average pool.
Expr count_averaged_values(const KernelGenerator& kernel, const Expr& y, const Expr& x) {
  const Workload& w = kernel.spec.workload;
  const TensorSizes input = w.input.get_sizes();
  if (w.is_global_pool) return kernel.to_expr(input.height * input.width);
  return count_valid_taps(y, w.window.y, w.counted_padding.y, kernel.to_expr(input.height)) *
         count_valid_taps(x, w.window.x, w.counted_padding.x, kernel.to_expr(input.width));
}

}  // namespace

ChannelPanels::ChannelPanels(const KernelGenerator& kernel)
    : tiling(get_channel_tiling(kernel.spec.schedule)),
      channel_count(kernel.spec.workload.output.get_sizes().channels),
      lane_count(select_lane_count(kernel.spec)),
      width(lane_count * tiling.tile_vectors),
      kernel_(&kernel) {}

IndexRange ChannelPanels::split_panels(TaskGrid& tasks) const {
  const Size panel_count = ceil_div(channel_count, width);
  return tasks.split_axis(panel_count, kernel_->spec.target.is_gpu() ? panel_count : tiling.column_groups);
}

Expr ChannelPanels::get_channel(const Expr& lane, const Expr& vector, const Expr& panel) const {
  if (avoids_masks(kernel_->spec) && channel_count.nominal() < width)
    return min(vector * lane_count, kernel_->to_expr(channel_count - lane_count)) + lane;
  const Expr first = floor_mod(channel_count, width) == 0
                         ? panel * width
                         : min(panel * width, kernel_->to_expr(max_size(channel_count - width, 0)));
  return first + vector * lane_count + lane;
}

void ChannelPanels::mask_store(RDom& store, const Expr& channel) const {
  if (!avoids_masks(kernel_->spec) && !is_always_at_least(channel_count, width))
    store.where(channel < kernel_->to_expr(channel_count));
}

Expr load_input(const KernelGenerator& kernel, const Expr& pixel, const Expr& channel) {
  const Expr pixel_stride = kernel.to_expr(kernel.spec.workload.input.get_sizes().pixel_stride);
  const Expr stored = (*kernel.inputs[0])(pixel * pixel_stride + channel);
  return subtract_zero_point(kernel, stored, kernel.offsets.input);
}

Expr scale_pool_result(const KernelGenerator& kernel, const Expr& total, const Expr& y, const Expr& x) {
  const Workload& w = kernel.spec.workload;
  const QuantizationOffsets& quantization = kernel.offsets.anchor;
  const Expr input_scale = kernel.load_float(kernel.offsets.input.scale);
  const Expr output_scale = kernel.load_float(quantization.scale);
  if (w.kind == LayerKind::max_pool)
    return w.is_quantized() ? clamp_quantized(kernel, total * input_scale / output_scale, quantization) : total;
  const Expr count = cast<float>(count_averaged_values(kernel, y, x));
  if (!w.is_quantized()) return multiply_strictly(cast<float>(total), 1.0F / count);
  return clamp_quantized(kernel, cast<float>(total) * (input_scale / (output_scale * count)), quantization);
}

Expr fold_max_pool(const Workload& workload, const Expr& a, const Expr& b) {
  return workload.is_quantized() ? max(a, b) : compute_maximum(a, b);
}

float get_max_pool_identity(const Workload& workload) {
  return workload.is_quantized() ? std::numeric_limits<float>::lowest() : -std::numeric_limits<float>::infinity();
}

Halide::Type select_sum_type(std::int64_t term_count, bool is_quantized) {
  if (term_count <= kMaxFloatTerms) return Halide::Float(32);
  return is_quantized ? Halide::Int(64) : Halide::Float(64);
}

}  // namespace hone::generators
