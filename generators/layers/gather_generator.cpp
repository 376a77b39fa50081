// The Gather generator. An index that is the same for all channels is a scalar, so the data is loaded in whole vectors.
#include <cstdint>
#include <memory>
#include <ranges>
#include <variant>

#include "generators/common/epilogue.h"
#include "generators/layers/elementwise_generator.h"

namespace hone::generators {
namespace {

class GatherGenerator : public ElementwiseGenerator {
 public:
  using ElementwiseGenerator::ElementwiseGenerator;

 private:
  // Loads the index at `element` and maps it to [0, size). The range test is ORed into `is_invalid`.
  Expr load_index(const Expr& element, const Expr& extent, Expr& is_invalid) const {
    const Expr index = (*inputs[0])(element);
    const Expr end = cast(index.type(), extent);
    is_invalid = is_invalid || index < -end || index >= end;
    const Expr clamped = cast<std::int32_t>(clamp(index, -end, end - 1));
    return clamped + select(clamped < 0, extent, 0);
  }

  void set_anchor_footprints() override {
    const TensorSizes indices = spec.workload.input.get_sizes();
    const TensorSizes output = spec.workload.output.get_sizes();
    set_operand_footprint(signature_, spec.workload, 0);
    if (indices.batch != output.batch) return;
    if (indices.height == output.height && indices.width == output.width) {
      ElementwiseGenerator::set_anchor_footprints();
    } else {
      set_footprint(BufferRole::input, 0, make_image_footprint(spec.workload.input, spec.workload.type));
    }
  }

  Expr compute_anchor(const Expr& pixel, const Expr& channel) override {
    const Workload& workload = spec.workload;
    const auto& op = std::get<Gather>(workload.tensor_op);
    const TensorDesc& data = workload.operands[0].tensor;
    const TensorSizes sizes = data.get_sizes();
    const auto get_element = [&](const TensorDesc& tensor, const Expr& tensor_channel) {
      return get_broadcast_index(*this, tensor, workload.output, pixel, tensor_channel);
    };

    signature_.overread_bytes = panels_.width * sizeof(std::int64_t);
    Expr is_invalid = Halide::Internal::const_false();
    Expr index = 0;
    if (op.coordinate_sizes.empty())
      index = load_index(get_element(workload.input, channel), to_expr(op.axis == 2 ? sizes.width : sizes.channels),
                         is_invalid);
    for (const auto [axis, extent] : std::views::enumerate(op.coordinate_sizes)) {
      const Expr element = get_element(workload.input, 0) + static_cast<int>(axis);
      index = index * static_cast<int>(extent) + load_index(element, static_cast<int>(extent), is_invalid);
    }

    // This descriptor has the first pixel of each row of `data`.
    const TensorDesc first_column{
        .dynamic_sizes = TensorSizes{sizes.batch, sizes.height, 1, sizes.channels, sizes.width * sizes.pixel_stride}};
    const Expr element = op.axis == 2 ? get_element(first_column, channel) + index * data.get_pixel_stride()
                                      : get_element(data, 0) + index;
    const Expr stored = report_index_error(is_invalid, load_operand(0, element));
    return subtract_zero_point(*this, stored, offsets.anchor);
  }
};

}  // namespace

std::unique_ptr<KernelGenerator> make_gather_generator(const KernelSpec& spec) {
  return std::make_unique<GatherGenerator>(spec);
}

}  // namespace hone::generators
