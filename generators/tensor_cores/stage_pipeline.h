#pragma once

#include <functional>

#include "generators/tensor_cores/ptx_builder.h"

namespace hone::generators {

// A software pipeline over a ring of stages in shared memory. The copies of each iteration are one cp.async group, and
// start stage_count - 1 iterations early.
struct StagePipeline {
  // Starts the copies of the operands of `iteration` to the stage at `stage_address`.
  using CopyFunction = std::function<void(const PtxValue& iteration, const PtxValue& stage_address)>;
  // Emits the arithmetic on the stage at `stage_address`, and calls `start_copies` once.
  using ComputeFunction = std::function<void(const PtxValue& iteration, const PtxValue& stage_address,
                                             const std::function<void()>& start_copies)>;

  PtxBuilder& ptx;
  PtxValue first_address;
  int stage_bytes = 0;
  int stage_count = 2;
  PtxValue iteration_count;  // At least 1. If it is not a constant, `copy` must accept the iterations past it.

  // Starts copies for the first iterations, which join the group of the first iteration.
  void start_early_copies(const CopyFunction& copy) const;
  // Starts the other copies for the first iterations, and must precede emit_loop.
  void emit_prologue(const CopyFunction& copy) const;
  // A barrier must precede any later use of the stages' memory.
  void emit_loop(const CopyFunction& copy, const ComputeFunction& compute) const;

 private:
  [[nodiscard]] int get_lookahead() const { return stage_count - 1; }
  [[nodiscard]] bool may_have_iteration(int index) const {
    return !iteration_count.constant || index < iteration_count.constant;
  }
  [[nodiscard]] PtxValue get_stage_address(int index) const { return first_address + index * stage_bytes; }
};

}  // namespace hone::generators
