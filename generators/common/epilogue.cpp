#include "generators/common/epilogue.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "generators/common/elementwise_math.h"
#include "generators/common/gemm_indexing.h"
#include "generators/common/integer_math.h"
#include "generators/common/strict_math.h"
#include "graph/ir/integer_ops.h"

namespace hone::generators {
namespace {

// Returns whether epilogue step `index` converts a float that can be NaN to an integer or to 8 bits.
bool can_quantize_nan(const Workload& workload, std::size_t index) {
  const std::vector<EpilogueStep>& steps = workload.epilogue;
  const DTypeTraits& result = get_traits(steps[index].type);
  if (!(result.is_quantized || result.is_integer) || steps[index].op == ElementwiseOp::lookup) return false;
  for (std::size_t i = index;; --i) {
    const EpilogueStep& step = steps[i];
    const DType input_type = i > 0 ? steps[i - 1].type : workload.get_anchor_type();
    if (get_traits(step.is_reversed ? step.operand_type : input_type).is_integer || get_traits(step.op).is_predicate)
      return false;
    const bool reads_floats = step.op == ElementwiseOp::lookup || is_masking(step.op) ||
                              (step.has_tensor_operand() && step.operand_type == DType::f32);
    if (reads_floats || get_traits(step.op).is_partial) return true;
    if (!get_traits(input_type).is_float) return false;
    if (i == 0) return true;
  }
}

// A value between two epilogue steps. It is a Halide bool if `type` is boolean, and centered if `type` is quantized.
// Any other type has its stored representation.
struct EpilogueValue {
  Expr value;
  DType type;
  QuantizationOffsets quantization;
};

Expr encode_stored_value(const KernelGenerator& kernel, const EpilogueValue& x) {
  if (x.type == DType::boolean) return cast<std::uint8_t>(convert_to_integer(Halide::Int(32), x.value));
  if (!get_traits(x.type).is_quantized) return x.value;
  const Expr bits = Halide::reinterpret<std::int32_t>(Halide::strict_float(x.value + kMagicBias));
  return cast(to_halide_type(x.type), bits + kernel.load_int(x.quantization.zero_point));
}

// Returns the float, integer or bool that `x` denotes.
Expr decode_value(const KernelGenerator& kernel, const EpilogueValue& x) {
  if (x.type == DType::f16) return decode_float16(x.value);
  if (!get_traits(x.type).is_quantized) return x.value;
  return Halide::strict_float(((x.value + kMagicBias) - kMagicBias) * kernel.load_float(x.quantization.scale));
}

// Returns `value` centered. If `value` can be NaN, the NaN test is ORed into `has_nan`, and NaN saturates to the
// maximum quantized value, as in the reference evaluator.
Expr quantize_value(const KernelGenerator& kernel, const Expr& value, const QuantizationOffsets& quantization,
                    bool can_be_nan, Expr& has_nan) {
  const Expr scaled = divide_strictly(value, kernel.load_float(quantization.scale));
  if (!can_be_nan) return clamp_quantized(kernel, scaled, quantization);
  const Expr is_nan = is_nan_strictly(scaled);
  has_nan = has_nan.defined() ? has_nan || is_nan : is_nan;
  const Expr max_value = kernel.load_float(quantization.max_value);
  return clamp_below(clamp_above(select(is_nan, max_value, scaled), max_value),
                     kernel.load_float(quantization.min_value));
}

// Converts `result`, a float, integer or bool, to the representation of the type of epilogue step `index`.
Expr convert_result(const KernelGenerator& kernel, std::size_t index, const Expr& result, Expr& has_nan) {
  const DType type = kernel.spec.workload.epilogue[index].type;
  const bool can_be_nan = can_quantize_nan(kernel.spec.workload, index);
  if (type == DType::boolean) return convert_to_bool(result);
  if (get_traits(type).is_integer) {
    if (can_be_nan) has_nan = has_nan.defined() ? has_nan || is_nan_strictly(result) : is_nan_strictly(result);
    return convert_to_integer(to_halide_type(type), result);
  }
  Expr real = convert_to_float(result);
  if (type == DType::f32) return real;
  if (type == DType::f16) return encode_float16(real);
  return quantize_value(kernel, real, kernel.offsets.steps[index].result, can_be_nan, has_nan);
}

// Returns the float, integer or bool that `stored`, an element of a step's tensor operand, denotes.
Expr decode_operand(const KernelGenerator& kernel, const Expr& stored, DType type,
                    const QuantizationOffsets& quantization) {
  if (type == DType::boolean) return convert_to_bool(stored);
  if (!get_traits(type).is_quantized) return stored;
  return multiply_strictly(subtract_zero_point(kernel, stored, quantization), kernel.load_float(quantization.scale));
}

}  // namespace

bool can_quantize_nan(const Workload& workload) {
  return std::ranges::any_of(std::views::iota(0UZ, workload.epilogue.size()),
                             [&](std::size_t index) { return can_quantize_nan(workload, index); });
}

Expr get_broadcast_index(const KernelGenerator& kernel, const TensorDesc& tensor, const TensorDesc& output,
                         const Expr& pixel, const Expr& channel, const Expr& known_image) {
  const TensorSizes from = tensor.get_sizes();
  const TensorSizes to = output.get_sizes();
  // Unless a size is 1, the model's constraints make it equal to a dynamic size of the output, even in another form.
  const auto is_broadcast = [&](Size TensorSizes::* axis) {
    return from.*axis != to.*axis && (from.*axis == 1 || ((from.*axis).is_constant() && (to.*axis).is_constant()));
  };
  Expr tensor_pixel = pixel;
  if (is_broadcast(&TensorSizes::batch) || is_broadcast(&TensorSizes::height) || is_broadcast(&TensorSizes::width)) {
    const Expr height = kernel.to_expr(from.height);
    const Expr width = kernel.to_expr(from.width);
    const Expr row = divide_index(pixel, kernel.to_expr(to.width));
    Expr image = known_image.defined() ? known_image : divide_index(pixel, kernel.to_expr(to.height * to.width));
    if (from.batch.is_constant()) image = image % kernel.to_expr(from.batch);
    tensor_pixel = (image * height + wrap_index(row, height)) * width + wrap_index(pixel, width);
  }
  return tensor_pixel * kernel.to_expr(from.pixel_stride) + (is_broadcast(&TensorSizes::channels) ? Expr(0) : channel);
}

Expr load_constant(const KernelGenerator& kernel, DType type, int first, const Expr& element) {
  if (type == DType::f32) return kernel.load_float(first + element);
  if (type != DType::i64) return cast(to_halide_type(type), kernel.load_int(first + element));
  const auto load_half = [&](int half) {
    return cast<std::uint64_t>(cast<std::uint32_t>(kernel.load_int(first + 2 * element + half)));
  };
  return cast<std::int64_t>(load_half(0) | (load_half(1) << 32));
}

Expr clamp_quantized(const KernelGenerator& kernel, const Expr& value, const QuantizationOffsets& quantization) {
  // Without strict_float, Halide and LLVM would fuse and reorder operations whose rounding is specified.
  return max(min(Halide::strict_float(value), kernel.load_float(quantization.max_value)),
             kernel.load_float(quantization.min_value));
}

Expr subtract_zero_point(const KernelGenerator& kernel, const Expr& stored, const QuantizationOffsets& quantization) {
  if (stored.type().bits() != 8) return stored;
  return cast<float>(cast<std::int32_t>(stored) - kernel.load_int(quantization.zero_point));
}

Expr apply_bias(const KernelGenerator& kernel, const Expr& sum, const Expr& column, const Expr& correction) {
  const ParameterLayout& offsets = kernel.offsets;
  const Workload& workload = kernel.spec.workload;
  // A MatMul's bias is one zero. Adding it makes the sum a strict value, which keeps its NaN.
  if (workload.kind == LayerKind::matmul) return add_strictly(sum, kernel.load_float(offsets.bias));
  if (!workload.is_quantized()) return add_strictly(sum, kernel.load_float(offsets.bias + column));
  Expr bias = kernel.load_int(offsets.bias + column);
  if (!workload.operands.empty())
    bias -= cast<std::int32_t>(kernel.load_operand(0, 0)) * kernel.load_int(offsets.weight_sums + column);
  Expr total = cast<std::int32_t>(sum) + (correction.defined() ? bias + correction : bias);
  if (workload.get_anchor_type() == DType::i32) return total;
  return clamp_quantized(kernel, cast<float>(total) * kernel.load_float(offsets.multipliers + column), offsets.anchor);
}

void store_result(const KernelGenerator& kernel, Func& output, const Expr& anchor_result, const Expr& pixel,
                  const Expr& channel, const Expr& known_image) {
  const Workload& workload = kernel.spec.workload;
  std::size_t next_input = workload.get_input_index(workload.operands.size());
  const auto load_operand = [&](const EpilogueStep& step, const StepOffsets& offsets) -> Expr {
    if (step.source == OperandSource::none) return {};
    const Expr element = get_broadcast_index(kernel, step.operand, workload.output, pixel, channel, known_image);
    if (step.source == OperandSource::constant)
      return load_constant(kernel, step.operand_type, offsets.constant, element);
    return decode_operand(kernel, (*kernel.inputs[next_input++])(element), step.operand_type, offsets.operand);
  };

  EpilogueValue current{anchor_result, workload.get_anchor_type(), kernel.offsets.anchor};
  if (current.type == DType::boolean) current.value = convert_to_bool(anchor_result);
  Expr has_nan;
  for (const auto& [index, step] : std::views::enumerate(workload.epilogue)) {
    const StepOffsets& offsets = kernel.offsets.steps[index];
    Expr result;
    if (step.op == ElementwiseOp::lookup) {
      result = kernel.load_float(offsets.constant + cast<std::int32_t>(encode_stored_value(kernel, current)));
    } else if (step.type == DType::f16 && current.type == DType::f16) {
      result = current.value;
    } else {
      Expr x = decode_value(kernel, current);
      Expr y = load_operand(step, offsets);
      if (step.is_reversed) std::swap(x, y);
      result = apply_elementwise(step.op, x, y, kernel.load_float(offsets.alpha), kernel.load_float(offsets.beta));
      result = convert_result(kernel, index, result, has_nan);
    }
    current = {result, step.type, offsets.result};
  }
  const Expr stored = encode_stored_value(kernel, current);
  output(pixel * kernel.to_expr(workload.output.get_sizes().pixel_stride) + channel) =
      has_nan.defined() ? kernel.report_nan(has_nan, stored) : stored;
}

}  // namespace hone::generators
