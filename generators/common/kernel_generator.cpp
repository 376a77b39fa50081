#include "generators/common/kernel_generator.h"

#include <stdexcept>
#include <utility>

#include "generators/common/epilogue.h"
#include "generators/common/error_reports.h"

namespace hone::generators {

using Halide::Internal::Call;

Halide::Type to_halide_type(DType type) {
  if (type == DType::f32) return Halide::Float(32);
  const int bit_count = 8 * static_cast<int>(get_element_size(type));
  return get_traits(type).is_signed && type != DType::f16 ? Halide::Int(bit_count) : Halide::UInt(bit_count);
}

Expr attach_prefetch(const std::string& buffer, const Expr& byte_offset, const Expr& value) {
  return Call::make(value.type(), std::string(kPrefetchCall) + buffer, {byte_offset, value}, Call::PureExtern);
}

KernelGenerator::KernelGenerator(KernelSpec kernel_spec) : spec(std::move(kernel_spec)), offsets(spec.workload) {
  init_from_context(Halide::GeneratorContext(Halide::Target(spec.target.halide_target)));
}

void KernelGenerator::configure() {
  parameters_ = declare_input("parameters", Halide::UInt(32), {BufferRole::parameters});
  for (int index = 0; index < spec.workload.symbol_count; ++index) {
    signature_.arguments.push_back({.role = BufferRole::sizes, .offset = index * sizeof(std::int32_t)});
    symbols_.push_back(add_input<std::int32_t>("size" + std::to_string(index)));
  }
  declare_buffers();
}

void KernelGenerator::generate() {
  const Halide::Var index("index");
  for (const auto& [buffer, type] : outputs_) (*buffer)(index) = Halide::undef(type);
  define_algorithm();
  if (spec.workload.kind == LayerKind::gather) hoist_error_reports(get_output(), (*error_flags_)(0));
}

Expr KernelGenerator::to_expr(const Size& value) const {
  if (value.is_constant()) return static_cast<int>(value.nominal());
  const auto convert_factor = [&](const SizeFactor& factor) -> Expr {
    if (factor.op == SizeOp::symbol) return *symbols_.at(factor.left.nominal());
    const Expr left = to_expr(factor.left);
    const Expr right = to_expr(factor.right);
    if (factor.op == SizeOp::scale) throw std::logic_error("a workload's sizes have no scale");
    if (factor.op == SizeOp::divide) return left / right;
    return factor.op == SizeOp::minimum ? min(left, right) : max(left, right);
  };
  Expr sum = 0;
  for (const auto& [coefficient, factors] : value.get_terms()) {
    Expr product = static_cast<int>(coefficient);
    for (const SizeFactor& factor : factors) product *= convert_factor(factor);
    sum += product;
  }
  return sum;
}

Expr KernelGenerator::bind_task_value(const Expr& value) {
  Expr simplified = Halide::Internal::simplify(value);
  if (!spec.workload.is_dynamic() || Halide::Internal::is_const(simplified)) return value;
  const std::string name = "task_value" + std::to_string(task_values_.size());
  task_values_.emplace_back(name, std::move(simplified));
  // Halide accepts a free variable only if it is an attribute of a parameter.
  return Halide::Internal::Variable::make(value.type(), name, Expr(task).as<Halide::Internal::Variable>()->param);
}

void KernelGenerator::set_footprint(BufferRole role, int index, const Footprint& footprint) {
  for (KernelArgument& argument : signature_.arguments) {
    if (argument.role == role && argument.index == index) argument.footprint = footprint;
  }
}

Expr KernelGenerator::load_float(const Expr& index) const { return Halide::reinterpret<float>((*parameters_)(index)); }

Expr KernelGenerator::load_int(const Expr& index) const {
  return Halide::reinterpret<std::int32_t>((*parameters_)(index));
}

Expr KernelGenerator::load_operand(std::size_t index, const Expr& element) const {
  const AnchorOperand& operand = spec.workload.operands[index];
  if (operand.source == OperandSource::tensor) return (*inputs[spec.workload.get_input_index(index)])(element);
  return load_constant(*this, operand.type, offsets.operands[index], element);
}

Expr KernelGenerator::report_nan(const Expr& is_nan, const Expr& value) const {
  return attach_error_report({ErrorFlag::nan, is_nan}, (*error_flags_)(0), value);
}

Expr KernelGenerator::report_index_error(const Expr& is_invalid, const Expr& value) const {
  return attach_error_report({ErrorFlag::index, is_invalid}, (*error_flags_)(0), value);
}

void KernelGenerator::declare_buffers() {
  const auto declare_activation = [&](DType type) {
    const auto index = static_cast<int>(inputs.size());
    inputs.push_back(declare_input(get_input_name(index), to_halide_type(type), {BufferRole::input, index}));
  };
  declare_activation(spec.workload.type);
  for (const AnchorOperand& operand : spec.workload.operands) {
    if (operand.source == OperandSource::tensor) declare_activation(operand.type);
  }
  for (const EpilogueStep& step : spec.workload.epilogue) {
    if (step.has_tensor_operand()) declare_activation(step.operand_type);
  }
  if (spec.workload.kind == LayerKind::gather || can_quantize_nan(spec.workload))
    error_flags_ = declare_input(kErrorFlagsBuffer, Halide::Int(32), {BufferRole::error_flags});
  declare_output("output", to_halide_type(spec.workload.get_output_type()), {BufferRole::output});
}

FlatBuffer* KernelGenerator::declare_input(const std::string& name, Halide::Type type, KernelArgument argument) {
  signature_.arguments.push_back(std::move(argument));
  return add_input<Halide::Buffer<>>(name, type, 1);
}

void KernelGenerator::declare_output(const std::string& name, Halide::Type type, KernelArgument argument) {
  signature_.arguments.push_back(std::move(argument));
  outputs_.emplace_back(add_output<Halide::Buffer<>>(name, type, 1), type);
}

std::unique_ptr<KernelGenerator> make_layer_generator(const KernelSpec& spec) {
  if (get_algorithm(spec.schedule).is_thin) return make_thin_generator(spec);
  switch (spec.workload.kind) {
    case LayerKind::conv:
    case LayerKind::conv_transpose:
    case LayerKind::matmul:
      return make_cpu_gemm_generator(spec);
    case LayerKind::depthwise:
    case LayerKind::max_pool:
    case LayerKind::average_pool:
      return make_depthwise_pool_generator(spec);
    case LayerKind::resample:
    case LayerKind::grid_sample:
    case LayerKind::axis_filter:
      return make_resampling_generator(spec);
    case LayerKind::softmax:
    case LayerKind::normalize:
    case LayerKind::reduce:
    case LayerKind::local_square_sum:
      return make_reduction_generator(spec);
    case LayerKind::attention:
      return make_attention_generator(spec);
    case LayerKind::cumulative_sum:
      return make_cumulative_sum_generator(spec);
    case LayerKind::top_k:
      return make_top_k_generator(spec);
    case LayerKind::gather:
      return make_gather_generator(spec);
    case LayerKind::strided_copy:
      return make_strided_copy_generator(spec);
    case LayerKind::elementwise:
      return make_elementwise_generator(spec);
  }
  std::unreachable();
}

}  // namespace hone::generators
