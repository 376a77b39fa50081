#include "generators/common/footprints.h"

namespace hone::generators {
namespace {

Size get_pixel_bytes(const TensorDesc& tensor, DType type) {
  return tensor.get_sizes().pixel_stride * get_element_size(type);
}

std::optional<Footprint> make_operand_footprint(const Workload& workload, const EpilogueStep& step, Footprint output) {
  const TensorSizes operand = step.operand.get_sizes();
  const TensorSizes result = workload.output.get_sizes();
  if (operand.batch != result.batch) return std::nullopt;
  const Size pixel_bytes = get_pixel_bytes(step.operand, step.operand_type);
  const std::optional<Size> pixels_per_row =
      try_divide(output.row_bytes, get_pixel_bytes(workload.output, workload.get_output_type()));
  if (pixels_per_row && operand.height == result.height && operand.width == result.width) {
    output.row_bytes = *pixels_per_row * pixel_bytes;
    return output;
  }
  // Every line may read all of a broadcast operand's image, which is therefore one row.
  return Footprint{.row_bytes = operand.height * operand.width * pixel_bytes, .multiplier = 0};
}

}  // namespace

Footprint make_row_footprint(const TensorDesc& tensor, DType type, const Size& multiplier, const Size& offset,
                             const Size& row_count) {
  const TensorSizes sizes = tensor.get_sizes();
  return {.row_bytes = sizes.width * get_pixel_bytes(tensor, type),
          .rows_per_image = sizes.height,
          .multiplier = multiplier,
          .offset = offset,
          .row_count = row_count};
}

void set_output_footprints(KernelSignature& signature, const Workload& workload, const Footprint& output) {
  std::vector<std::optional<Footprint>> operands;
  for (const EpilogueStep& step : workload.epilogue) {
    if (step.has_tensor_operand()) operands.push_back(make_operand_footprint(workload, step, output));
  }
  const auto first_operand = static_cast<int>(workload.get_input_index(workload.operands.size()));
  for (KernelArgument& argument : signature.arguments) {
    if (argument.role == BufferRole::output) argument.footprint = output;
    if (argument.role == BufferRole::input && argument.index >= first_operand)
      argument.footprint = operands.at(argument.index - first_operand);
  }
}

}  // namespace hone::generators
