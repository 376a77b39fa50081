#include "harness/verify/output_check.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <utility>
#include <vector>

#include "harness/verify/comparison.h"
#include "harness/verify/copied_elements.h"
#include "harness/verify/sampling.h"
#include "support/text.h"

namespace hone::harness {
namespace {

// The largest difference, in quantization steps, measured between correct runtimes on an int8 model.
constexpr double kMaxRoundingSteps = 8;
// Rounding errors have either sign, so a larger mean indicates an offset.
constexpr double kMaxMeanSteps = 2;
// The largest relative error that is attributed to rounding in a part computed from quantized values, as by a softmax.
constexpr double kMaxRoundingError = 0.25;
// The error of float32 dequantization, in quantization steps.
constexpr double kStepMargin = 0.01;
// A part's scale is at least this fraction of the whole output's, or of 1 if that is less. A part that is near zero
// has the absolute errors of the larger values that it is computed from.
constexpr double kMinPartScale = 0.01;
constexpr std::size_t kMaxReportedParts = 8;

// Returns the dequantized value at `index` of a constant that is broadcast to `shape`.
double get_broadcast_constant(const Graph& graph, ValueId constant, const Shape& shape, std::int64_t index) {
  const Value& value = graph.values[constant];
  std::int64_t constant_index = 0;
  std::int64_t stride = 1;
  for (const auto [size, constant_size] :
       std::views::zip(std::views::reverse(shape), std::views::reverse(value.shape))) {
    constant_index += index % size % constant_size * stride;
    stride *= constant_size;
    index /= size;
  }
  const auto [scale, zero_point] = value.quantization;
  return (double{graph.get_constant(constant).get_float(constant_index)} - zero_point) * scale;
}

// Returns the factor by which a conversion, a Relu or arithmetic with a constant scales an error in its first operand,
// or nullopt for other ops.
std::optional<double> find_error_gain(const Graph& graph, const Node& node, std::int64_t index) {
  const auto* op = std::get_if<Elementwise>(&node.op);
  if (op == nullptr) return std::nullopt;
  if (op->kind == ElementwiseOp::identity || op->kind == ElementwiseOp::relu) return 1;
  if (node.inputs.size() != 2 || !graph.values[node.inputs[1]].constant) return std::nullopt;
  if (op->kind == ElementwiseOp::add || op->kind == ElementwiseOp::sub) return 1;
  if (op->kind != ElementwiseOp::mul && (op->kind != ElementwiseOp::div || op->is_reversed)) return std::nullopt;
  const double factor = std::abs(get_broadcast_constant(graph, node.inputs[1], graph.values[node.output].shape, index));
  return op->kind == ElementwiseOp::mul ? factor : 1 / factor;
}

// The importer represents a constant activation as a Clip whose bounds are equal.
bool is_constant_clip(const Operator& op) {
  return is_elementwise_op(op, ElementwiseOp::clip) &&
         std::get<Elementwise>(op).alpha == std::get<Elementwise>(op).beta;
}

// The origin of one element of a float output.
struct ElementOrigin {
  std::size_t part_index = 0;  // The part's index, shared by elements from the same operand of every Concat.
  ValueId source = 0;          // The value that computes the part.
  std::optional<double> quantization_step{};  // The step in output units, if the element is dequantized from 8 bits.
};

// Follows output elements backwards through data movement, dequantization, Relu and arithmetic with constants.
class OutputTracer {
 public:
  explicit OutputTracer(const Graph& graph)
      : graph_(graph), producers_(graph.values.size()), depends_on_rounding_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      producers_[node.output] = &node;
      if (is_constant_clip(node.op)) continue;
      depends_on_rounding_[node.output] =
          (get_traits(graph.values[node.output].type).is_quantized && !is_data_movement(node.op)) ||
          std::ranges::any_of(node.inputs, [&](ValueId operand) { return depends_on_rounding(operand); });
    }
  }

  ElementOrigin trace_element(ValueId output, std::int64_t index) {
    ElementOrigin origin;
    std::optional<ValueId> source;
    double total_gain = 1;
    ElementRef element{output, index};
    while (true) {
      const Value& value = graph_.values[element.value];
      if (get_traits(value.type).is_quantized) origin.quantization_step = total_gain * value.quantization.scale;
      const Node* node = producers_[element.value];
      if (node == nullptr) break;
      if (const std::optional<ElementRef> copied = find_copied_element(graph_, *node, element.index)) {
        if (is_any_of<Concat>(node->op)) {
          const std::pair key(origin.part_index, copied->value);
          origin.part_index = part_indices_.try_emplace(key, part_indices_.size() + 1).first->second;
          source.reset();
        }
        element = *copied;
        continue;
      }
      const std::optional<double> gain =
          get_traits(value.type).is_float ? find_error_gain(graph_, *node, element.index) : std::nullopt;
      if (!gain) break;
      if (!source && !is_elementwise_op(node->op, ElementwiseOp::identity)) source = element.value;
      total_gain *= *gain;
      element.value = node->inputs.front();
    }
    origin.source = source.value_or(element.value);
    return origin;
  }

  // Returns whether `value` depends on a result that was rounded to 8 bits.
  [[nodiscard]] bool depends_on_rounding(ValueId value) const { return depends_on_rounding_[value]; }

 private:
  const Graph& graph_;
  std::vector<const Node*> producers_;  // Producer nodes by ValueId; null for inputs and constants.
  std::vector<bool> depends_on_rounding_;
  // Maps (index of the enclosing part, Concat operand) to a part index. Index 0 is the whole output.
  std::map<std::pair<std::size_t, ValueId>, std::size_t> part_indices_;
};

struct PartErrors {
  ValueId source = 0;
  error_stats errors{};
  bool is_dequantized = false;
  double max_steps = 0;
  double signed_step_sum = 0;
  std::int64_t max_steps_index = 0;

  [[nodiscard]] double get_mean_steps() const {
    return std::abs(signed_step_sum) / static_cast<double>(errors.element_count);
  }
  // The second term allows for the sampling error of the mean over few elements.
  [[nodiscard]] double get_mean_step_limit() const {
    return kMaxMeanSteps + (kMaxRoundingSteps / std::sqrt(static_cast<double>(errors.element_count)));
  }
  [[nodiscard]] bool is_within_rounding() const {
    return is_dequantized && std::isfinite(errors.max_error) && max_steps <= kMaxRoundingSteps + kStepMargin &&
           get_mean_steps() <= get_mean_step_limit();
  }
};

std::vector<PartErrors> measure_parts(OutputTracer& tracer, ValueId output, const Tensor& actual,
                                      const Tensor& expected) {
  std::map<std::size_t, PartErrors> parts;
  const std::size_t element_size = get_element_size(actual.type());
  const std::int64_t element_count = count_elements(actual.shape());
  for (std::int64_t index = 0; index < element_count; ++index) {
    const ElementOrigin origin = tracer.trace_element(output, index);
    PartErrors& part = parts[origin.part_index];
    part.source = origin.source;
    compare_values(&part.errors, &actual.bytes()[index * element_size], &expected.bytes()[index * element_size], index,
                   1, to_element_type(actual.type()));
    if (!origin.quantization_step) continue;
    part.is_dequantized = true;
    const double difference = double{actual.get_float(index)} - expected.get_float(index);
    if (difference == 0 || !std::isfinite(difference)) continue;
    const double steps = difference / *origin.quantization_step;
    part.signed_step_sum += steps;
    if (std::abs(steps) > part.max_steps) {
      part.max_steps = std::abs(steps);
      part.max_steps_index = index;
    }
  }
  double output_scale = 0;
  for (const auto& [index, part] : parts) output_scale = std::max(output_scale, part.errors.max_magnitude);
  for (auto& [index, part] : parts) {
    double& scale = part.errors.max_magnitude;
    scale = std::max(scale, kMinPartScale * std::min(output_scale, 1.0));
  }
  return std::ranges::to<std::vector>(std::views::values(parts));
}

std::string describe_comparison(const TensorComparison& comparison) {
  // The percentage is rounded down, so that only equal tensors show 100%.
  const std::int64_t hundredths = 10'000 * comparison.equal_count / comparison.element_count;
  return fmt::format("{}.{:02}% of elements equal ({} of {}); largest error {:.3g}, {:.3g} of the largest expected",
                     hundredths / 100, hundredths % 100, comparison.equal_count, comparison.element_count,
                     comparison.max_error, comparison.relative_error);
}

std::string describe_steps(double steps) {
  const std::string count = fmt::format("{:.3g}", steps);
  return fmt::format("{} quantization step{}", count, count == "1" ? "" : "s");
}

std::string describe_tolerance_violation(double error, std::int64_t index, double tolerance) {
  return fmt::format("by {:.3g} at element {}, beyond the tolerance of {:g}", error, index, tolerance);
}

std::string describe_part(const PartErrors& part) {
  const error_stats& errors = part.errors;
  if (!part.is_dequantized || !std::isfinite(errors.max_error)) return describe_comparison(to_comparison(errors));
  return fmt::format("largest error {}{}", describe_steps(part.max_steps),
                     part.max_steps > 0 && part.is_within_rounding() ? "; rounding is the likely cause" : "");
}

std::optional<OutputMismatch> check_part(const PartErrors& part, bool depends_on_rounding,
                                         std::optional<double> tolerance, double default_tolerance) {
  const error_stats& errors = part.errors;
  const double relative_error = get_relative_error(&errors);
  const double allowed_error = tolerance.value_or(default_tolerance);
  if (relative_error <= allowed_error || (!tolerance && part.is_within_rounding())) return std::nullopt;
  if (!std::isfinite(errors.max_error)) {
    return OutputMismatch{fmt::format("at element {}, which is {:.7g} and should be {:.7g}", errors.worst_index,
                                      errors.worst_actual, errors.worst_expected)};
  }
  if (tolerance || !part.is_dequantized) {
    const bool is_rounding =
        part.is_dequantized ? part.is_within_rounding() : depends_on_rounding && relative_error <= kMaxRoundingError;
    return OutputMismatch{describe_tolerance_violation(relative_error, errors.worst_index, allowed_error),
                          is_rounding ? MismatchCause::rounding : MismatchCause::unknown};
  }
  if (part.max_steps > kMaxRoundingSteps + kStepMargin) {
    return OutputMismatch{fmt::format("by {} at element {}, beyond the {:g} that rounding explains",
                                      describe_steps(part.max_steps), part.max_steps_index, kMaxRoundingSteps)};
  }
  return OutputMismatch{fmt::format("by a mean offset of {}, beyond the {:.3g} that rounding explains",
                                    describe_steps(part.get_mean_steps()), part.get_mean_step_limit())};
}

}  // namespace

OutputCheck check_output(const Graph& graph, std::size_t output_index, const Tensor& actual, const Tensor& expected,
                         std::optional<double> tolerance, double default_tolerance) {
  const TensorComparison whole = compare_tensors(actual, expected);
  OutputCheck check{describe_comparison(whole) + "\n"};
  if (whole.equal_count == whole.element_count) return check;
  if (!get_traits(expected.type()).is_float) {
    if (whole.max_error <= tolerance.value_or(0)) return check;
    const bool is_rounding = get_traits(expected.type()).is_quantized && whole.max_error <= kMaxRoundingSteps;
    check.mismatch = {describe_tolerance_violation(whole.max_error, whole.worst_index, tolerance.value_or(0)),
                      is_rounding ? MismatchCause::rounding : MismatchCause::unknown};
    return check;
  }

  OutputTracer tracer(graph);
  const std::vector<PartErrors> parts = measure_parts(tracer, graph.outputs[output_index].value, actual, expected);
  std::size_t reported_count = 0;
  for (const PartErrors& part : parts) {
    const std::string name = escape_for_terminal(graph.values[part.source].name);
    if ((parts.size() > 1 || part.is_dequantized) && ++reported_count <= kMaxReportedParts) {
      check.report += fmt::format("  {}{}\n", parts.size() > 1 ? "part '" + name + "': " : "", describe_part(part));
    }
    std::optional<OutputMismatch> mismatch =
        check_part(part, tracer.depends_on_rounding(part.source), tolerance, default_tolerance);
    // The first mismatch is reported, but one that rounding does not explain takes precedence.
    if (!mismatch || (check.mismatch && check.mismatch->cause <= mismatch->cause)) continue;
    if (parts.size() > 1) mismatch->difference = fmt::format("in its part '{}' {}", name, mismatch->difference);
    check.mismatch = mismatch;
  }
  if (reported_count > kMaxReportedParts) {
    check.report += fmt::format("  and {} more\n", reported_count - kMaxReportedParts);
  }
  return check;
}

}  // namespace hone::harness
