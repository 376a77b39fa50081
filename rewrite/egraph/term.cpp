#include "rewrite/egraph/term.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace hone::rewrite {

Sort get_base_sort(Sort sort) {
  if (sort == Sort::bias) return Sort::tensor;
  return sort == Sort::stride || sort == Sort::axis ? Sort::number : sort;
}

std::span<const Signature> get_signatures() {
  using enum Sort;
  static const std::vector<Signature> table = {
      {TermKind::variable, "variable"},
      {TermKind::number, "number", number},
      {TermKind::padding, "padding", padding},
      {TermKind::function, "function", function},
      {TermKind::zeros, "zeros"},
      {TermKind::source, "source"},
      {TermKind::norm_factor, "norm-factor"},
      {TermKind::norm_offset, "norm-offset"},
      {TermKind::opaque, "opaque"},
      {TermKind::conv, "conv", tensor, {stride, padding, tensor, tensor, bias}},
      {TermKind::deconv, "deconv", tensor, {stride, number, tensor, tensor, bias}},
      {TermKind::max_pool, "max-pool", tensor, {number, number, stride, padding, tensor}},
      {TermKind::average_pool, "average-pool", tensor, {number, number, stride, padding, tensor}},
      {TermKind::subsample, "subsample", tensor, {stride, tensor}},
      {TermKind::map, "map", tensor, {function, tensor}},
      {TermKind::add, "add", tensor, {tensor, tensor}},
      {TermKind::mul, "mul", tensor, {tensor, tensor}},
      {TermKind::concat, "concat", tensor, {axis, tensor, tensor}},
      {TermKind::slice, "slice", tensor, {number, number, tensor}},
      {TermKind::transpose, "transpose", tensor, {tensor}},
      {TermKind::space_to_depth, "space-to-depth", tensor, {stride, tensor}},
      {TermKind::depth_to_space, "depth-to-space", tensor, {stride, tensor}},
      {TermKind::enlarge, "enlarge", tensor, {tensor, tensor}},
      {TermKind::identity, "identity", tensor, {tensor}},
      {TermKind::kernel_to_depth, "kernel-to-depth", tensor, {tensor}},
      {TermKind::phases, "phases", tensor, {stride, number, tensor}},
      {TermKind::repeat, "repeat", tensor, {number, tensor}},
      {TermKind::size, "size", number, {axis, tensor}},
      {TermKind::groups, "groups", number, {tensor, tensor}},
      {TermKind::minus, "-", number, {number, number}},
      {TermKind::times, "*", number, {number, number}},
      {TermKind::quotient, "/", number, {number, number}},
      {TermKind::equal, "=", number, {number, number}},
      {TermKind::less, "<", number, {number, number}},
      {TermKind::same_shape, "same-shape", number, {tensor, tensor}},
      {TermKind::pointwise, "pointwise", number, {tensor}},
      {TermKind::per_channel, "per-channel", number, {bias}},
      {TermKind::nonzero, "nonzero", number, {tensor}},
      {TermKind::precedes, "precedes", number, {tensor, tensor}},
      {TermKind::monotone, "monotone", number, {function}},
      {TermKind::multipliable, "multipliable", number, {tensor, tensor}},
  };
  return table;
}

std::optional<TermKind> find_term_kind(std::string_view name) {
  const auto found = std::ranges::find(get_signatures(), name, &Signature::name);
  return found == get_signatures().end() ? std::nullopt : std::optional(found->kind);
}

TermOp encode_padding(const Window& window, const CountedPadding& counted) {
  const auto& [y, x] = window;
  for (const TermOp& named : {make_same_padding(), make_valid_padding()}) {
    if (counted == CountedPadding{} && window == decode_window(y.size, x.size, y.stride, named.attributes))
      return named;
  }
  return {TermKind::padding,
          {y.pad_before, y.pad_after, y.dilation, x.pad_before, x.pad_after, x.dilation, counted.y[0], counted.y[1],
           counted.x[0], counted.x[1]}};
}

Window decode_window(std::int64_t height, std::int64_t width, std::int64_t stride, const Attributes& padding) {
  const auto make_axis = [&](std::int64_t taps, std::size_t first) {
    const auto get_int = [&](std::size_t i) { return static_cast<int>(padding.at(first + i)); };
    const int size = static_cast<int>(taps);
    const int step = static_cast<int>(stride);
    if (padding.size() > 1) return WindowAxis{size, step, get_int(0), get_int(1), get_int(2)};
    return padding == make_same_padding().attributes ? WindowAxis{size, step, size / 2, (size - 1) / 2}
                                                     : WindowAxis{size, step};
  };
  return {make_axis(height, 0), make_axis(width, 3)};
}

CountedPadding decode_counted_padding(const Attributes& padding) {
  const auto get_int = [&](std::size_t i) { return padding.size() > 1 ? static_cast<int>(padding.at(i)) : 0; };
  return {{get_int(6), get_int(7)}, {get_int(8), get_int(9)}};
}

TermOp encode_function(const UnaryFunction& function) {
  const auto& [op, type, quantization_source] = function;
  const auto source = static_cast<std::int64_t>(type == DType::f32 ? 0 : quantization_source);
  const auto [alpha, beta] = std::pair(std::bit_cast<std::int32_t>(op.alpha), std::bit_cast<std::int32_t>(op.beta));
  return {TermKind::function, {std::to_underlying(op.kind), alpha, beta, std::to_underlying(type), source}};
}

UnaryFunction decode_function(const Attributes& fields) {
  const auto get_float = [&](std::size_t i) { return std::bit_cast<float>(static_cast<std::int32_t>(fields.at(i))); };
  const Elementwise op{static_cast<ElementwiseOp>(fields.at(0)), get_float(1), get_float(2)};
  return {op, static_cast<DType>(fields.at(3)), static_cast<ValueId>(fields.at(4))};
}

}  // namespace hone::rewrite
