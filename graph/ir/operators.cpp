#include "graph/ir/operators.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/resampling.h"

namespace hone {
namespace {

struct AttributeFormatter {
  std::string operator()(const Conv& op) const { return std::to_string(op.group_count); }
  std::string operator()(const BatchNorm& op) const { return fmt::to_string(op.epsilon); }
  std::string operator()(const MaxPool& op) const { return op.is_global ? "global" : ""; }
  std::string operator()(const AveragePool& op) const {
    if (op.is_global) return "global";
    return fmt::format("{} {}", fmt::join(op.counted_padding.y, " "), fmt::join(op.counted_padding.x, " "));
  }
  std::string operator()(const Elementwise& op) const {
    return fmt::format("{} {} {} {}", get_traits(op.kind).name, op.is_reversed, op.alpha, op.beta);
  }
  std::string operator()(const StridedCopy& op) const {
    std::string text = fmt::format("{} {}", format_shape(op.shape), to_string(op.offset));
    for (const StridedAxis& axis : op.axes) text += fmt::format(" {}*{}", to_string(axis.size), to_string(axis.stride));
    return text;
  }
  std::string operator()(const Resample& op) const {
    std::string text = fmt::format("{} {}", op.fill, op.rows.size());
    for (const auto* taps : {&op.rows, &op.columns}) {
      for (const InterpolationTap& tap : *taps) text += fmt::format(" {} {} {}", tap.first, tap.second, tap.fraction);
    }
    if (!op.mappings) return text;
    for (const auto& [coordinate_mode, rounding_mode, scale, output_size, pad_before] : *op.mappings) {
      text += fmt::format(" mapping {} {} {} {} {}", coordinate_mode, rounding_mode, scale, to_string(output_size),
                          to_string(pad_before));
    }
    return text;
  }
  std::string operator()(const Slice& op) const { return fmt::format("{} {}", op.first, op.count); }
  std::string operator()(const Reshape& op) const { return format_shape(op.shape); }
  std::string operator()(const MatMul& op) const { return std::to_string(op.group_count); }
  std::string operator()(const Attention& op) const {
    return fmt::format("{} {} {} {} {} {}", op.head_count, op.key_head_count, op.is_causal, op.zeroes_masked_rows,
                       op.zeroes_nan, op.selects_mask);
  }
  std::string operator()(const Reduce& op) const {
    return fmt::format("{} {} {}", fmt::underlying(op.kind), op.axis, op.selects_last);
  }
  std::string operator()(const Normalize& op) const { return std::to_string(fmt::underlying(op.kind)); }
  std::string operator()(const LocalSquareSum& op) const { return fmt::format("{} {}", op.before, op.after); }
  std::string operator()(const CumulativeSum& op) const {
    return fmt::format("{} {} {}", op.axis, op.is_exclusive, op.is_reversed);
  }
  std::string operator()(const TopK& op) const { return fmt::format("{} {}", op.count, op.is_largest); }
  std::string operator()(const Gather& op) const {
    return fmt::format("{} {}", op.axis, to_string(op.coordinate_sizes));
  }
  std::string operator()(const GridSample& op) const {
    return fmt::format("{} {} {}", fmt::underlying(op.mode), fmt::underlying(op.padding), op.aligns_corners);
  }
  std::string operator()(const AxisFilter& op) const { return std::to_string(op.axis); }
  std::string operator()(const auto& /*op*/) const { return {}; }
};

}  // namespace

bool Resample::is_interpolating() const {
  const auto is_linear = [](const AxisMapping& mapping) {
    return mapping.coordinate_mode < HONE_PAD_CONSTANT && mapping.rounding_mode == HONE_LINEAR;
  };
  if (mappings) return std::ranges::any_of(*mappings, is_linear);
  const auto has_fraction = [](const InterpolationTap& tap) { return tap.fraction != 0; };
  return std::ranges::any_of(rows, has_fraction) || std::ranges::any_of(columns, has_fraction);
}

TensorOperator to_tensor_operator(const Operator& op) {
  const auto convert_operator = []<class T>(const T& typed) -> TensorOperator {
    if constexpr (IsTensorOperator<T>) return typed;
    return {};
  };
  return std::visit(convert_operator, op);
}

bool is_elementwise_op(const Operator& op, ElementwiseOp kind) {
  const auto* elementwise = std::get_if<Elementwise>(&op);
  return elementwise != nullptr && elementwise->kind == kind;
}

Window get_window(const Operator& op) {
  const auto find_window = [](const auto& kind) {
    if constexpr (requires { kind.window; }) return kind.window;
    return Window{};
  };
  return std::visit(find_window, op);
}

std::string compute_fingerprint(const Operator& op) {
  std::string text = fmt::format("{} {}", op.index(), std::visit(AttributeFormatter{}, op));
  const Window window = get_window(op);
  for (const WindowAxis& axis : {window.y, window.x}) {
    text += fmt::format(" {} {} {} {} {}", axis.size, axis.stride, axis.pad_before, axis.pad_after, axis.dilation);
  }
  return text;
}

}  // namespace hone
