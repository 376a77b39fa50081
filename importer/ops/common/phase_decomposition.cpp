#include "importer/ops/common/phase_decomposition.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <vector>

#include "importer/ops/common/window.h"
#include "runtime/resampling.h"
#include "support/arithmetic.h"

namespace hone::importer {
namespace {

// The taps of one phase, in descending order. Tap `last_tap` reads the first input pixel of a step's window.
struct Phase {
  int tap_count = 0;
  int last_tap = 0;
  std::int64_t first_input = 0;  // The offset of that pixel from the step's index.
};

// One axis of a transposed convolution. Output pixel `step * stride + phase` is pixel `step` of a phase's result.
class PhaseAxis {
 public:
  PhaseAxis(const WindowAxis& axis, const Size& input_size)
      : phases(axis.stride),
        tap_step_(axis.stride / std::gcd(axis.stride, axis.dilation)),
        dilation_(axis.dilation / std::gcd(axis.stride, axis.dilation)) {
    const std::int64_t added_size = axis.get_dilated_size() - axis.pad_before - axis.pad_after - axis.stride;
    added_steps_ = ceil_div(added_size, axis.stride);
    for (int tap = 0; tap < axis.size; ++tap) {
      const std::int64_t output = (std::int64_t{tap} * axis.dilation) - axis.pad_before;
      const std::int64_t first_input = ceil_div(-output, axis.stride);
      Phase& phase = phases[output + (first_input * axis.stride)];
      phase = {phase.tap_count + 1, tap, first_input};
    }
    // A convolution cannot crop its input, so the phases also compute the steps that keep each padding non-negative.
    for (const Phase& phase : phases) {
      if (phase.tap_count == 0) continue;
      leading_steps_ = std::max(leading_steps_, phase.first_input);
      added_steps_ = std::max(added_steps_, -get_last_input(phase));
    }
    step_count = input_size + leading_steps_ + added_steps_;
    outputs = {leading_steps_ * axis.stride, (input_size * axis.stride) + added_size};
  }

  [[nodiscard]] SliceRange get_taps(const Phase& phase) const { return {phase.last_tap, phase.tap_count, -tap_step_}; }
  [[nodiscard]] WindowAxis get_window(const Phase& phase) const {
    return {phase.tap_count, 1, narrow_to_int(leading_steps_ - phase.first_input),
            narrow_to_int(added_steps_ + get_last_input(phase)), phase.tap_count > 1 ? dilation_ : 1};
  }

  std::vector<Phase> phases;
  Size step_count;
  SliceRange outputs;  // The range of the interleaved phases that is the result.

 private:
  [[nodiscard]] std::int64_t get_last_input(const Phase& phase) const {
    return phase.first_input + ((phase.tap_count - std::int64_t{1}) * dilation_);
  }

  int tap_step_;
  int dilation_;
  std::int64_t leading_steps_ = 0;
  std::int64_t added_steps_ = 0;  // The number of steps after the input's last pixel, which may be negative.
};

// A phase without taps holds the bias, whatever the input. It is computed as a 1x1 convolution of an image of padding.
ValueId add_empty_phase(GraphBuilder& builder, ValueId image, const PhaseAxis& y, const PhaseAxis& x,
                        const Operand& weights, const ConvolutionAdder& add_convolution) {
  const auto pad_axis = [](const Size& size) { return AxisMapping{HONE_PAD_CONSTANT, 0, 0, size, size}; };
  const auto fill = static_cast<float>(builder.get_value(image).quantization.zero_point);
  const ValueId zeros =
      builder.add_node(Resample{{}, {}, fill, {{pad_axis(y.step_count), pad_axis(x.step_count)}}}, {image});
  return add_convolution(zeros, {}, builder.slice_view(builder.slice_view(weights, 1, {}), 2, {}));
}

}  // namespace

Operand add_phase_convolutions(GraphBuilder& builder, ValueId image, const Window& window, const Operand& weights,
                               const ConvolutionAdder& add_convolution) {
  constexpr std::int64_t kMaxPhaseCount = 1 << 12;
  if (std::int64_t{window.y.stride} * window.x.stride > kMaxPhaseCount) {
    reject_model("the product of its strides {} and {} exceeds the limit of {}", window.y.stride, window.x.stride,
                 kMaxPhaseCount);
  }
  const SymbolicShape sizes = builder.get_value(image).get_sizes();
  const PhaseAxis y(window.y, sizes[1]);
  const PhaseAxis x(window.x, sizes[2]);
  std::vector<ValueId> phases;
  std::optional<ValueId> empty_phase;
  for (const Phase& phase_y : y.phases) {
    for (const Phase& phase_x : x.phases) {
      if (phase_y.tap_count == 0 || phase_x.tap_count == 0) {
        if (!empty_phase) empty_phase = add_empty_phase(builder, image, y, x, weights, add_convolution);
        phases.push_back(*empty_phase);
        continue;
      }
      const Operand taps =
          builder.slice_view(builder.slice_view(weights, 1, y.get_taps(phase_y)), 2, x.get_taps(phase_x));
      phases.push_back(add_convolution(image, {y.get_window(phase_y), x.get_window(phase_x)}, taps));
    }
  }

  const Size channel_count = weights.shape()[0];
  const SymbolicShape phase_shape{sizes[0],        y.step_count,    x.step_count,
                                  window.y.stride, window.x.stride, channel_count};
  Operand result{.view = StridedView(phase_shape), .value = phases.front()};
  if (phases.size() > 1) result.value = builder.add_node(Concat{}, phases);
  result = builder.transpose_view(result, {0, 5, 1, 3, 2, 4})
               .reshape_view({sizes[0], channel_count, y.step_count * window.y.stride, x.step_count * window.x.stride});
  if (!builder.constrain_at_least(y.outputs.count, 1) || !builder.constrain_at_least(x.outputs.count, 1))
    reject_model("its padding crops the result to an empty tensor");
  return builder.slice_view(builder.slice_view(result, 2, y.outputs), 3, x.outputs);
}

}  // namespace hone::importer
