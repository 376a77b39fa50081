#include "generators/tensor_cores/stage_pipeline.h"

namespace hone::generators {

void StagePipeline::start_early_copies(const CopyFunction& copy) const {
  for (int index = 0; index < get_lookahead() && may_have_iteration(index); ++index)
    copy(index, get_stage_address(index));
}

void StagePipeline::emit_prologue(const CopyFunction& copy) const {
  for (int index = 0; index < get_lookahead(); ++index) {
    if (may_have_iteration(index)) copy(index, get_stage_address(index));
    ptx.emit_instruction("cp.async.commit_group");
  }
}

// The barrier publishes the current stage, and also frees the previous stage's memory for the next copies.
void StagePipeline::emit_loop(const CopyFunction& copy, const ComputeFunction& compute) const {
  const PtxValue read_address = ptx.make_variable(get_stage_address(0));
  const PtxValue write_address = ptx.make_variable(get_stage_address(get_lookahead()));
  ptx.emit_loop(iteration_count, [&](const PtxValue& iteration) {
    ptx.emit_instruction("cp.async.wait_group {}", get_lookahead() - 1);
    ptx.emit_instruction("bar.sync 0");

    // The last iterations commit empty groups, so that the wait's count stays constant.
    compute(iteration, read_address, [&] {
      if (may_have_iteration(get_lookahead())) {
        const PtxValue copied_iteration = iteration + get_lookahead();
        ptx.emit_if(ptx.test_less(copied_iteration, iteration_count), [&] { copy(copied_iteration, write_address); });
      }
      ptx.emit_instruction("cp.async.commit_group");
    });

    ptx.assign_variable(write_address, read_address);
    const PtxValue is_before_last = ptx.test_less(read_address, get_stage_address(get_lookahead()));
    ptx.assign_variable(read_address, ptx.select_value(is_before_last, read_address + stage_bytes, first_address));
  });
}

}  // namespace hone::generators
