#include "generators/tensor_cores/main_loop.h"

#include <utility>

#include "generators/tensor_cores/stage_pipeline.h"
#include "generators/tensor_cores/tile_loaders.h"
#include "generators/tensor_cores/warp_tile.h"

namespace hone::generators {
namespace {

class GemmLoop {
 public:
  explicit GemmLoop(const GemmContext& block)
      : block_(block),
        ptx_(block.ptx),
        layout_(block.layout),
        pipeline_{ptx_, block.shared_memory, layout_.get_stage_bytes(), layout_.schedule.stage_count,
                  layout_.gemm.get_stage_count()},
        lhs_(block),
        rhs_(make_rhs_loader(block)),
        tile_(block) {}

  void emit_block() {
    const std::string start = ptx_.make_label();
    ptx_.emit_line(start + ":");
    emit_prologue();
    emit_stage_loop();
    // This barrier precedes any reuse of the stages' memory. The pass repeats at most once, with the new scales.
    if (layout_.mode == TensorCoreMode::fp16) {
      const PtxValue has_new_scale = tile_.update_row_scales();
      ptx_.emit_instruction("bar.red.or.pred {0}, 0, {0}", has_new_scale);
      ptx_.emit_instruction("@{} bra {}", has_new_scale, start);
    } else {
      ptx_.emit_instruction("bar.sync 0");
    }
    tile_.store_sums();
    ptx_.emit_instruction("bar.sync 0");
  }

 private:
  // Returns the function that copies the selected operands.
  [[nodiscard]] StagePipeline::CopyFunction make_copy_function(bool copies_lhs, bool copies_rhs) const {
    return [=, this](const PtxValue& iteration, const PtxValue& stage_address) {
      const PtxValue stage = block_.first_stage + iteration;
      if (copies_lhs) lhs_.copy_stage(stage, stage_address);
      if (copies_rhs) rhs_.copy_rows(stage * layout_.get_rhs_stage_words(), stage_address);
    };
  }

  // Constant weights do not depend on the preceding launch, so their copies start before the wait.
  void emit_prologue() {
    const bool has_constant_rhs = !layout_.gemm.has_activation_rhs();
    pipeline_.start_early_copies(make_copy_function(false, has_constant_rhs));
    ptx_.emit_line(kGridDependencyWait);
    lhs_.load_zero_point();
    pipeline_.emit_prologue(make_copy_function(true, !has_constant_rhs));
    tile_.clear_accumulators();
  }

  void emit_stage_loop() {
    const auto compute = [&](const PtxValue& /*iteration*/, const PtxValue& address, const auto& start_copies) {
      Fragments fragments = tile_.load_fragments(address, 0);
      start_copies();
      for (int step = 1; step < layout_.schedule.stage_steps; ++step)
        tile_.accumulate_products(std::exchange(fragments, tile_.load_fragments(address, step)));
      tile_.accumulate_products(fragments);
    };
    pipeline_.emit_loop(make_copy_function(true, true), compute);
  }

  const GemmContext& block_;
  PtxBuilder& ptx_;
  const TensorCoreLayout& layout_;
  StagePipeline pipeline_;
  LhsLoader lhs_;
  TileLoader rhs_;
  WarpTile tile_;
};

}  // namespace

std::string emit_gemm_loop(const Workload& workload, const TensorCoreSchedule& schedule,
                           const KernelSignature& signature) {
  PtxBuilder ptx;
  const TensorCoreLayout layout(workload, schedule);
  const GemmContext block(ptx, workload, layout, signature);
  GemmLoop(block).emit_block();
  return ptx.format_block();
}

}  // namespace hone::generators
