#include "rewrite/egraph/analysis.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "support/arithmetic.h"

namespace hone::rewrite {
namespace {

using OptionalShape = std::optional<Shape>;

OptionalShape make_shape_if(bool is_valid, Shape shape) {
  return is_valid ? OptionalShape(std::move(shape)) : std::nullopt;
}

class ShapeInference {
 public:
  explicit ShapeInference(std::span<const AnalysisData* const> operands) : operands_(operands) {}

  [[nodiscard]] OptionalShape infer_shape(TermKind kind) const {
    const Shape& first = get_shape(0);
    const Shape& x = operands_.back()->shape;
    switch (kind) {
      case TermKind::conv:
        return infer_conv();
      case TermKind::deconv:
        return infer_deconv();
      case TermKind::max_pool:
      case TermKind::average_pool:
        return infer_pool();
      case TermKind::subsample:
        return Shape{x[0], ceil_div(x[1], get_int(0)), ceil_div(x[2], get_int(0)), x[3]};
      case TermKind::map:
      case TermKind::identity:
        return x;
      case TermKind::add:
      case TermKind::mul:
        return infer_broadcast();
      case TermKind::concat:
        return infer_concat();
      case TermKind::slice:
        return make_shape_if(get_int(0) + get_int(1) <= x[3], {x[0], x[1], x[2], get_int(1)});
      case TermKind::transpose:
        return Shape{x[3], x[1], x[2], x[0]};
      case TermKind::space_to_depth:
        if (x[1] % get_int(0) != 0 || x[2] % get_int(0) != 0) return std::nullopt;
        return Shape{x[0], x[1] / get_int(0), x[2] / get_int(0), x[3] * get_int(0) * get_int(0)};
      case TermKind::depth_to_space:
        return make_shape_if(x[3] % (get_int(0) * get_int(0)) == 0,
                             {x[0], x[1] * get_int(0), x[2] * get_int(0), x[3] / get_int(0) / get_int(0)});
      case TermKind::enlarge:
        return Shape{first[0], std::max(first[1], x[1]), std::max(first[2], x[2]), first[3]};
      case TermKind::kernel_to_depth:
        return Shape{x[0], count_blocks(x[1]), count_blocks(x[2]), 4 * x[3]};
      case TermKind::phases:
        return Shape{count_elements({x[0], get_int(0), get_int(0)}), count_taps(x[1]), count_taps(x[2]), x[3]};
      case TermKind::repeat:
        return Shape{x[0], x[1], x[2], get_int(0) * x[3]};
      default:
        throw std::logic_error(fmt::format("'{}' has no shape rule", get_signature(kind).name));
    }
  }

  [[nodiscard]] std::optional<std::int64_t> evaluate_query(TermKind kind) const {
    const auto get_exact_quotient = [](std::int64_t a, std::int64_t b) {
      return b > 0 && a % b == 0 ? std::optional(a / b) : std::nullopt;
    };
    const auto is_one_pixel = [&](std::size_t i) { return get_shape(i)[1] == 1 && get_shape(i)[2] == 1; };
    switch (kind) {
      case TermKind::size:
        return get_shape(1)[get_int(0)];
      case TermKind::groups:
        return get_exact_quotient(get_shape(0)[3], get_shape(1)[3]);
      case TermKind::minus:
        return get_int(0) - get_int(1);
      case TermKind::times:
        return get_int(0) * get_int(1);
      case TermKind::quotient:
        return get_exact_quotient(get_int(0), get_int(1));
      case TermKind::equal:
        return get_int(0) == get_int(1);
      case TermKind::less:
        return get_int(0) < get_int(1);
      case TermKind::same_shape:
        return get_shape(0) == get_shape(1);
      case TermKind::pointwise:
        return is_one_pixel(0);
      case TermKind::per_channel:
        return operands_[0]->is_constant && count_elements(get_shape(0)) == get_shape(0)[3];
      case TermKind::nonzero:
        return !operands_[0]->is_zero;
      case TermKind::precedes:
        return !operands_[0]->sources.empty() && operands_[1]->sources.size() == 1 &&
               operands_[0]->sources.back() < operands_[1]->sources.front();
      case TermKind::monotone:
        return is_monotone(decode_function(operands_[0]->literal).op);
      case TermKind::multipliable:
        return is_one_pixel(0) && is_one_pixel(1) && get_shape(0)[3] == get_shape(1)[0];
      default:
        throw std::logic_error(fmt::format("'{}' is not a query", get_signature(kind).name));
    }
  }

 private:
  [[nodiscard]] const Shape& get_shape(std::size_t i) const { return operands_[i]->shape; }
  [[nodiscard]] std::int64_t get_int(std::size_t i) const { return operands_[i]->literal.front(); }

  // Returns true only for correctly rounded `op`, because an approximation of a monotone function may not be monotone.
  static bool is_monotone(const Elementwise& op) {
    using enum ElementwiseOp;
    return op.kind == identity || op.kind == relu || op.kind == clip ||
           ((op.kind == leaky_relu || op.kind == hard_sigmoid) && op.alpha >= 0);
  }

  // Returns the number of 2-pixel blocks that a centered kernel of size `taps` overlaps.
  static std::int64_t count_blocks(std::int64_t taps) { return ceil_div(taps / 2, 2) + 1 + ((taps - 1) / 2 / 2); }

  // Returns the width of the centered input window that contributes to an output pixel of a transposed convolution.
  [[nodiscard]] std::int64_t count_taps(std::int64_t taps) const {
    return (2 * std::max(ceil_div(get_int(1), get_int(0)), (taps - 1 - get_int(1)) / get_int(0))) + 1;
  }

  static OptionalShape infer_window(const Shape& x, const Window& window, std::int64_t channels) {
    const auto count_positions = [](std::int64_t extent, const WindowAxis& axis) {
      const std::int64_t max_start = extent + axis.pad_before + axis.pad_after - axis.get_dilated_size();
      return max_start < 0 ? 0 : (max_start / axis.stride) + 1;
    };
    return Shape{x[0], count_positions(x[1], window.y), count_positions(x[2], window.x), channels};
  }

  [[nodiscard]] OptionalShape infer_conv() const {
    const Shape& x = get_shape(2);
    const Shape& w = get_shape(3);
    if (x[3] % w[3] != 0 || w[0] % (x[3] / w[3]) != 0 || get_shape(4) != Shape{1, 1, 1, w[0]}) return std::nullopt;
    return infer_window(x, decode_window(w[1], w[2], get_int(0), operands_[1]->literal), w[0]);
  }

  [[nodiscard]] OptionalShape infer_deconv() const {
    const Shape& x = get_shape(2);
    const Shape& w = get_shape(3);
    if (x[3] != w[3] || std::min(w[1], w[2]) < get_int(0) + get_int(1)) return std::nullopt;
    return make_shape_if(get_shape(4) == Shape{1, 1, 1, w[0]}, {x[0], x[1] * get_int(0), x[2] * get_int(0), w[0]});
  }

  [[nodiscard]] OptionalShape infer_pool() const {
    const Window window = decode_window(get_int(0), get_int(1), get_int(2), operands_[3]->literal);
    for (const auto& [index, axis] : {std::pair(1, window.y), {2, window.x}}) {
      const bool can_miss_input = std::max(axis.pad_before, axis.pad_after) >= axis.get_dilated_size() ||
                                  (axis.pad_before > 0 && axis.dilation > get_shape(4)[index]);
      if (axis.size < 1 || can_miss_input) return std::nullopt;
    }
    return infer_window(get_shape(4), window, get_shape(4)[3]);
  }

  [[nodiscard]] OptionalShape infer_broadcast() const {
    Shape shape = get_shape(0);
    for (std::size_t axis = 0; axis < 4; ++axis) {
      if (shape[axis] == 1) shape[axis] = get_shape(1)[axis];
      if (get_shape(1)[axis] != 1 && get_shape(1)[axis] != shape[axis]) return std::nullopt;
    }
    return shape;
  }

  [[nodiscard]] OptionalShape infer_concat() const {
    Shape shape = get_shape(1);
    shape[get_int(0)] = get_shape(2)[get_int(0)];
    if (shape != get_shape(2)) return std::nullopt;
    shape[get_int(0)] += get_shape(1)[get_int(0)];
    return shape;
  }

  std::span<const AnalysisData* const> operands_;
};

bool is_valid_operand(const AnalysisData& data, Sort sort, TermKind kind) {
  if (get_base_sort(sort) == Sort::tensor) {
    const bool accepts_uint8 = kind == TermKind::max_pool || kind == TermKind::subsample;
    return !data.shape.empty() && (data.type == DType::f32 || kind == TermKind::map || is_query(kind) ||
                                   (accepts_uint8 && data.type == DType::u8));
  }
  if (data.literal.empty()) return false;
  if (get_base_sort(sort) != Sort::number) return true;
  const std::int64_t value = data.literal.front();
  return value >= (sort == Sort::stride ? 1 : 0) && value <= (sort == Sort::axis ? 3 : kMaxTensorElements);
}

bool is_result_zero(TermKind kind, std::span<const AnalysisData* const> operands) {
  const auto is_zero = [&](std::size_t i) { return operands[i]->is_zero; };
  if (kind == TermKind::add) return is_zero(0) && is_zero(1);
  if (kind == TermKind::mul) return (is_zero(0) || is_zero(1)) && operands[0]->is_constant && operands[1]->is_constant;
  if (kind == TermKind::concat) return is_zero(1) && is_zero(2);
  if (kind == TermKind::repeat) return is_zero(1);
  return kind == TermKind::conv && is_zero(2) && is_zero(4);
}

bool has_absent_taps(TermKind kind, const Shape& shape, std::span<const AnalysisData* const> operands) {
  if (kind == TermKind::identity) return true;
  if (kind == TermKind::add) return std::ranges::all_of(operands, &AnalysisData::has_absent_taps);
  if (kind == TermKind::enlarge || kind == TermKind::kernel_to_depth || kind == TermKind::phases) {
    const AnalysisData& kernel = kind == TermKind::phases ? *operands.back() : *operands.front();
    return kernel.has_absent_taps || count_elements(shape) > count_elements(kernel.shape);
  }
  return std::ranges::any_of(operands, &AnalysisData::has_absent_taps);
}

}  // namespace

AnalysisData analyze_value(const Graph& graph, ValueId value) {
  const Value& source = graph.values.at(value);
  AnalysisData data{
      .shape = expand_to_4d(source.shape), .type = source.type, .is_constant = source.constant.has_value()};
  if (data.is_constant) data.sources = {value};
  return data;
}

std::optional<AnalysisData> analyze_term(const TermOp& op, std::span<const AnalysisData* const> operands) {
  if (is_literal(op.kind)) return AnalysisData{.literal = op.attributes};
  if (op.kind == TermKind::zeros) return AnalysisData{.shape = op.attributes, .is_zero = true};
  const auto is_valid = [&](const AnalysisData* data, Sort sort) { return is_valid_operand(*data, sort, op.kind); };
  if (!std::ranges::equal(operands, get_signature(op.kind).operands, is_valid)) return std::nullopt;
  if (is_query(op.kind)) {
    const auto result = ShapeInference(operands).evaluate_query(op.kind);
    return result ? std::optional(AnalysisData{.literal = {*result}}) : std::nullopt;
  }

  OptionalShape shape = ShapeInference(operands).infer_shape(op.kind);
  if (!shape || std::ranges::min(*shape) < 1 || count_elements(*shape) > kMaxTensorElements) return std::nullopt;
  const DType type = op.kind == TermKind::map ? decode_function(operands[0]->literal).type : operands.back()->type;
  AnalysisData data{std::move(*shape), {}, type, std::ranges::all_of(operands, &AnalysisData::is_constant)};
  if (is_result_zero(op.kind, operands)) return AnalysisData{.shape = data.shape, .is_zero = true};
  if (!data.is_constant) return data;
  data.has_absent_taps = has_absent_taps(op.kind, data.shape, operands);
  for (const AnalysisData* operand : operands) data.sources.append_range(operand->sources);
  std::ranges::sort(data.sources);
  data.sources.erase(std::ranges::unique(data.sources).begin(), data.sources.end());
  return data;
}

std::string make_operand_key(const AnalysisData& data) {
  return fmt::format("[{};{};{}{:d}{:d}{:d}]", fmt::join(data.shape, " "), fmt::join(data.literal, " "),
                     static_cast<int>(data.type), data.is_constant, data.is_zero, data.has_absent_taps);
}

}  // namespace hone::rewrite
