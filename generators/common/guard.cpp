#include "generators/common/guard.h"

#include <algorithm>
#include <array>
#include <bit>

namespace hone::generators {
namespace {

constexpr int kOctave = 1 << 23;  // The difference between the magnitudes of 2x and x.

constexpr int kScoreShift = 19;  // The shift that gives 16 score units per octave, so that 2^24 scores fit int32.

Expr get_floor(const KernelGenerator& kernel) { return kernel.load_int(kernel.offsets.guard_floor); }

// Returns the largest ratio of a row's maximum to its typical channel, as a difference of magnitudes: 128, or 512 if
// only fp32 pairing or Strassen's algorithm mixes the channels. At 512 their estimated error is 1.5e-5 of an output
// that is independent of the maximum.
int get_max_channel_range(const KernelGenerator& kernel) {
  const GemmAlgorithm algorithm = get_algorithm(kernel.spec.schedule);
  return (algorithm.is_winograd() || algorithm.is_16_bit ? 7 : 9) * kOctave;
}

// A channel scores 0 at the maximum range, and from +1 to -7 by the octave. A row therefore fails if its typical
// channel is beyond that range, or an eighth of its channels are 7 octaves beyond it.
Expr score_range(const KernelGenerator& kernel, const Expr& range) {
  const int max_range = get_max_channel_range(kernel);
  return (max_range - clamp(range, max_range - kOctave, max_range + (7 * kOctave))) >> kScoreShift;
}

// Returns false for the zeros that make_weight_matrix() inserts between merged groups and for a phase's missing taps.
Expr is_weight_present(const Workload& workload, const ConvShape& shape, const RDom& taps,
                       const ColumnCoordinates& column) {
  if (workload.kind == LayerKind::conv) {
    if (shape.group_count == workload.group_count) return Halide::Internal::const_true();
    return taps.x / (workload.input.channels / workload.group_count) ==
           column.channel % shape.output_channels / (workload.output.channels / workload.group_count);
  }
  const auto has_tap = [](const ConvAxis& axis, const WindowAxis& original, const Expr& tap, const Expr& phase) {
    return phase + axis.phase_count * (axis.window.size - 1 - tap) < original.size;
  };
  return has_tap(shape.y, workload.window.y, taps.z, column.phase / shape.x.phase_count) &&
         has_tap(shape.x, workload.window.x, taps.y, column.phase % shape.x.phase_count);
}

}  // namespace

// An unused channel has the depth scale 0, but a huge value in it still overflows a transform.
Expr get_scaled_magnitude(const KernelGenerator& kernel, const Expr& value, const Expr& depth) {
  const Expr scale = get_magnitude_bits(kernel.load_float(kernel.offsets.depth_scales + depth));
  const Expr nonzero_scale = max(scale, std::bit_cast<std::int32_t>(kMinDepthScale));
  return get_magnitude_bits(multiply_strictly(value, Halide::reinterpret<float>(nonzero_scale)));
}

Expr exceeds_guard_limit(const KernelGenerator& kernel, const Expr& max_abs) {
  return max_abs > kernel.load_int(kernel.offsets.guard_limit);
}

Expr exceeds_square_range(const Expr& max_abs) {
  return max_abs > std::bit_cast<std::int32_t>(0x1p50F) ||
         (max_abs != 0 && max_abs < std::bit_cast<std::int32_t>(0x1p-50F));
}

// The limit on the ratio of pixel magnitudes is 64. Trained networks stay below 16 on photographs.
Expr exceeds_pixel_range(const KernelGenerator& kernel, const Expr& max_abs, const Expr& min_abs) {
  constexpr int kMaxRange = 6 * kOctave;
  return max_abs - kMaxRange > max(min_abs, get_floor(kernel));
}

Expr score_channel(const KernelGenerator& kernel, const Expr& magnitude, const Expr& max_abs) {
  return select(magnitude == 0, 0, score_range(kernel, max_abs - max(magnitude, get_floor(kernel))));
}

// The bias is scored as an extra channel, so that a row of zeros with a few huge values also fails.
Expr exceeds_channel_range(const KernelGenerator& kernel, const Expr& score_sum, const Expr& max_abs) {
  return score_sum + score_range(kernel, max_abs - get_floor(kernel)) < 0;
}

Expr may_exceed_channel_range(const KernelGenerator& kernel, const Expr& max_abs) {
  return max_abs - get_max_channel_range(kernel) > get_floor(kernel);
}

bool has_empty_windows(const ConvShape& shape) {
  return std::ranges::any_of(std::array{shape.y, shape.x}, [](const ConvAxis& axis) {
    return std::max<std::int64_t>(axis.window.pad_before, axis.max_overhang) >= axis.window.get_dilated_size();
  });
}

Expr compute_direct_term(const KernelGenerator& kernel, const GemmShape& gemm, const RDom& taps, const GemmRow& row,
                         const Expr& x, const Expr& y, const Expr& filter_group, const ColumnCoordinates& column,
                         const BinaryFunction& load_weight) {
  const ConvShape& shape = gemm.shape;
  const auto [channel, tap_x, tap_y] = get_rvars<3>(taps);
  const InputIndex pixel(kernel, gemm, row, y * shape.y.window.stride + tap_y * shape.y.window.dilation,
                         x * shape.x.window.stride + tap_x * shape.x.window.dilation, gemm.is_transformed());
  const Expr input =
      (*kernel.inputs[0])(pixel.index * shape.pixel_stride + filter_group * shape.input_channels + channel);
  const Expr weight = load_weight(tap_y * shape.x.window.size + tap_x, channel);
  Expr is_present = pixel.is_inside && is_weight_present(kernel.spec.workload, shape, taps, column);
  if (kernel.spec.workload.has_absent_taps) {
    is_present = is_present && Halide::reinterpret<std::int32_t>(weight) != std::bit_cast<std::int32_t>(-0.0F);
  }
  return select(is_present, input, 0.0F) * weight;
}

}  // namespace hone::generators
