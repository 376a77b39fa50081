#include "harness/verify/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "harness/verify/sampling.h"

namespace hone::harness {

double get_layer_tolerance(DType type, std::span<const aot::Kernel> kernels) {
  if (type != DType::f32) return 0;
  return std::ranges::any_of(kernels, &aot::Kernel::is_16_bit) ? kFloat16ModelTolerance : kLayerTolerance;
}

double get_plan_tolerance(const aot::Plan& plan, double fp32_tolerance) {
  const bool is_16_bit = std::ranges::any_of(plan, [](const auto& layer) { return layer.kernel.is_16_bit; });
  return is_16_bit ? kFloat16ModelTolerance : fp32_tolerance;
}

TensorComparison to_comparison(const error_stats& errors) {
  return {.element_count = errors.element_count,
          .equal_count = errors.equal_count,
          .max_error = errors.max_error,
          .relative_error = get_relative_error(&errors),
          .worst_index = errors.worst_index};
}

TensorComparison compare_tensors(const Tensor& actual, const Tensor& expected) {
  const std::int64_t count = count_elements(actual.shape());
  if (actual.type() != expected.type() || count != count_elements(expected.shape())) {
    throw std::logic_error(fmt::format("cannot compare {} {} with {} {}", to_string(actual.type()),
                                       to_string(actual.shape()), to_string(expected.type()),
                                       to_string(expected.shape())));
  }
  error_stats errors{};
  compare_values(&errors, actual.bytes().data(), expected.bytes().data(), 0, count, to_element_type(actual.type()));
  return to_comparison(errors);
}

std::string format_element_index(std::int64_t element, const Shape& shape) {
  Shape index = compute_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) index[axis] = element / index[axis] % shape[axis];
  return fmt::format("[{}]", fmt::join(index, ", "));
}

std::string describe_mismatch(const error_stats& errors, const Value& value, double tolerance) {
  const std::string summary =
      value.type == DType::f32
          ? fmt::format("the relative error {:.2g} exceeds the tolerance of {}", get_relative_error(&errors), tolerance)
          : fmt::format("{} of {} checked elements differ", errors.element_count - errors.equal_count,
                        errors.element_count);
  return fmt::format("element {} is {:.7g} and should be {:.7g}; {}",
                     format_element_index(errors.worst_index, value.shape), errors.worst_actual, errors.worst_expected,
                     summary);
}

}  // namespace hone::harness
