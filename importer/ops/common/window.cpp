#include "importer/ops/common/window.h"

#include <algorithm>
#include <utility>

#include "runtime/resampling.h"

namespace hone::importer {
namespace {

std::array<int, 2> to_yx_pair(std::span<const std::int64_t> values, int default_value) {
  return {values.size() == 2 ? narrow_to_int(values[0]) : default_value, narrow_to_int(values.back())};
}

// Adds the leading and trailing fill taps to the padding of `axis`. Returns false unless the taps between them
// are the identity on `size` pixels.
bool absorb_fill_taps(const std::vector<InterpolationTap>& taps, std::int64_t size, WindowAxis& axis) {
  const auto before = std::ranges::find(taps, 0, &InterpolationTap::first) - taps.begin();
  const std::int64_t after = std::ssize(taps) - before - size;
  for (std::int64_t i = 0; i < std::ssize(taps); ++i) {
    const std::int64_t expected = i >= before && i < before + size ? i - before : InterpolationTap::kFill;
    if (after < 0 || taps[i].first != expected || taps[i].fraction != 0) return false;
  }
  axis.pad_before += narrow_to_int(before);
  axis.pad_after += narrow_to_int(after);
  return true;
}

// As absorb_fill_taps(), for an axis whose size may be dynamic.
bool absorb_fill_mapping(const AxisMapping& mapping, const Size& size, WindowAxis& axis) {
  if (mapping == AxisMapping{.output_size = size}) return true;
  const SymbolicShape pads{mapping.pad_before, mapping.output_size - size - mapping.pad_before};
  if (mapping.coordinate_mode != HONE_PAD_CONSTANT || !pads.is_constant()) return false;
  const Shape counts = pads.require_constant();
  if (std::ranges::min(counts) < 0) return false;
  axis.pad_before += narrow_to_int(counts[0]);
  axis.pad_after += narrow_to_int(counts[1]);
  return true;
}

// Sets the padding that gives ceil(size / stride) outputs. The total depends on (size - 1) % stride. Surplus padding at
// the end is never read, so a dynamic size is constrained only to the remainders with the nominal padding at the start.
void set_same_padding(GraphBuilder& builder, WindowAxis& axis, const Size& size, bool is_same_upper) {
  const auto pad_for = [&](std::int64_t remainder) {
    WindowAxis padded = axis;
    split_padding(padded, axis.get_dilated_size() - 1 - remainder, is_same_upper);
    return padded;
  };
  const Size remainder = floor_mod(size - 1, axis.stride);
  axis = pad_for(remainder.nominal());
  if (remainder.is_constant()) return;
  std::int64_t lowest = remainder.nominal();
  std::int64_t highest = axis.pad_before == 0 ? axis.stride - 1 : lowest;
  while (lowest > 0 && pad_for(lowest - 1).pad_before == axis.pad_before) --lowest;
  while (highest + 1 < axis.stride && pad_for(highest + 1).pad_before == axis.pad_before) ++highest;
  axis = pad_for(lowest);
  if (lowest == highest) {
    const std::int64_t size_remainder = (lowest + 1) % axis.stride;
    builder.constrain_equal(size, (axis.stride * floor_div(size, axis.stride)) + size_remainder);
    return;
  }
  if (lowest > 0) builder.constrain_at_least(remainder, lowest);
  if (highest + 1 < axis.stride) builder.constrain_at_least(highest, remainder);
}

}  // namespace

int narrow_to_int(std::int64_t size) {
  constexpr std::int64_t kMaxMagnitude = 1 << 29;
  if (size < -kMaxMagnitude || size > kMaxMagnitude)
    reject_model("a window's size, stride or padding of {} exceeds the limit of 2^29", size);
  return static_cast<int>(size);
}

void check_tap_count(std::int64_t count) {
  if (count < 1 || std::cmp_greater(count, kMaxResampleTaps)) {
    reject_model("it gives an axis the size {}, which must be from 1 to 2^22", count);
  }
}

std::vector<InterpolationTap> allocate_taps(std::int64_t count) {
  check_tap_count(count);
  return std::vector<InterpolationTap>(count);
}

std::array<int, 2> read_spatial_attribute(NodeContext& node, std::string_view name, std::size_t rank, int minimum) {
  const Shape values = node.get_attribute<Shape>(name).value_or(Shape(rank, minimum));
  if (values.size() != rank) reject_model("its {} must have {} values, not {}", name, rank, values.size());
  if (std::ranges::min(values) < minimum) reject_model("its {} must be at least {}", name, minimum);
  return to_yx_pair(values, minimum);
}

Window read_explicit_window(NodeContext& node, const Shape& kernel) {
  const std::size_t rank = kernel.size();
  if (std::ranges::min(kernel) < 1) reject_model("its kernel has the shape {}", to_string(kernel));
  const Shape pads = node.get_attribute<Shape>("pads").value_or(Shape(2 * rank));
  if (pads.size() != 2 * rank) reject_model("its pads must have {} values, not {}", 2 * rank, pads.size());
  if (std::ranges::min(pads) < 0) reject_model("its pads must not be negative");
  const auto sizes = to_yx_pair(kernel, 1);
  const auto strides = read_spatial_attribute(node, "strides", rank, 1);
  const auto dilations = read_spatial_attribute(node, "dilations", rank, 1);
  const auto before = to_yx_pair(std::span(pads).first(rank), 0);
  const auto after = to_yx_pair(std::span(pads).last(rank), 0);
  return {{sizes[0], strides[0], before[0], after[0], sizes[0] > 1 ? dilations[0] : 1},
          {sizes[1], strides[1], before[1], after[1], sizes[1] > 1 ? dilations[1] : 1}};
}

std::optional<bool> read_auto_pad(NodeContext& node, const Window& explicit_pads) {
  const std::string mode = node.get_enum("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const auto& [y, x] = explicit_pads;
  if (mode != "NOTSET" && std::max({y.pad_before, y.pad_after, x.pad_before, x.pad_after}) > 0) {
    reject_model("it has both pads and the auto_pad {}", mode);
  }
  return mode.starts_with("SAME") ? std::optional(mode == "SAME_UPPER") : std::nullopt;
}

void split_padding(WindowAxis& axis, std::int64_t total, bool is_same_upper) {
  const int padding = std::max(narrow_to_int(total), 0);
  axis.pad_before = (padding + (is_same_upper ? 0 : 1)) / 2;
  axis.pad_after = padding - axis.pad_before;
}

Window read_window(NodeContext& node, const Shape& kernel, const SymbolicShape& image) {
  Window window = read_explicit_window(node, kernel);
  if (const auto is_same_upper = read_auto_pad(node, window)) {
    set_same_padding(node.builder, window.y, image[1], *is_same_upper);
    set_same_padding(node.builder, window.x, image[2], *is_same_upper);
  }
  return window;
}

std::optional<PaddedInput> fold_zero_padding(const GraphBuilder& builder, ValueId image, Window window) {
  const Node* node = builder.find_producer(image);
  const auto* op = node != nullptr ? std::get_if<Resample>(&node->op) : nullptr;
  if (op == nullptr) return std::nullopt;
  const Value& source = builder.get_value(node->inputs[0]);
  if (op->fill != static_cast<float>(source.quantization.zero_point)) return std::nullopt;
  const auto absorb_axis = [&](std::size_t index, const std::vector<InterpolationTap>& taps, WindowAxis& axis) {
    const Size size = source.get_sizes()[index + 1];
    return op->mappings ? absorb_fill_mapping((*op->mappings)[index], size, axis)
                        : absorb_fill_taps(taps, size.require_constant(), axis);
  };
  if (!absorb_axis(0, op->rows, window.y) || !absorb_axis(1, op->columns, window.x)) return std::nullopt;
  return PaddedInput{node->inputs[0], window};
}

}  // namespace hone::importer
