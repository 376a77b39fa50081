// This generator converts the weight matrix into ThinLayout's packed weights. One task writes one panel of one phase.
#include "generators/cpu/thin_indexing.h"

namespace hone::generators {
namespace {

class ThinPackingGenerator : public KernelGenerator {
 public:
  using KernelGenerator::KernelGenerator;

 private:
  void declare_buffers() override {
    weights_ = declare_input("weights", to_halide_type(spec.workload.type), {BufferRole::weights});
    declare_output("lines", get_operand_type(layout_), {BufferRole::packed});
  }

  void define_algorithm() override {
    signature_.task_count = layout_.shape.y.phase_count * layout_.panel_count;
    signature_.packed_bytes = layout_.get_packed_bytes();
    const RDom store = make_rdom({layout_.instruction.k, layout_.lane_count, layout_.schedule.tile_vectors,
                                  layout_.step_count, layout_.get_segment_count()});
    const auto [k, lane, vector, step, segment] = get_rvars<5>(store);
    const Expr column = task / layout_.panel_count * layout_.column_count +
                        get_first_column(layout_, task % layout_.panel_count, vector) +
                        lane / layout_.schedule.depth_lanes;
    const Expr offset = get_segment_offset(layout_, step, lane, k);
    const Expr row = segment * layout_.segment_depth + min(offset, layout_.segment_depth - 1);
    Expr weight = (*weights_)(row * layout_.shape.get_column_count() + column);
    if (spec.workload.is_quantized())
      weight = cast<std::int32_t>(weight) - load_int(offsets.weight_zero_points + column);
    get_output()(get_packed_index(layout_, task, segment, step, vector, lane, k)) =
        cast(get_operand_type(layout_), select(offset < layout_.segment_depth, weight, 0));
  }

  // A thin layer has few weights, so the loops stay scalar.
  void schedule_loops() override {}

  ThinLayout layout_{spec.workload, std::get<CpuThinSchedule>(spec.schedule), spec.target};
  FlatBuffer* weights_ = nullptr;
};

}  // namespace

std::unique_ptr<KernelGenerator> make_thin_packing_generator(const KernelSpec& spec) {
  return std::make_unique<ThinPackingGenerator>(spec);
}

}  // namespace hone::generators
