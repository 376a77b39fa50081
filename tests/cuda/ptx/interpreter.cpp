#include "tests/cuda/ptx/interpreter.h"

#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "tests/cuda/ptx/memory.h"

namespace hone::ptx {
namespace {

using FloatEnvironmentGuard = std::unique_ptr<std::fenv_t, decltype([](std::fenv_t* saved) { std::fesetenv(saved); })>;

// Writes the x, y and z of `index` to the registers from `first`, and those of `extent` to the next three.
void set_index_registers(Thread& thread, RegisterSlot first, std::uint64_t index, const Dim3& extent) {
  for (std::size_t axis = 0; axis < extent.size(); ++axis) {
    thread.registers[first + axis] = index % extent[axis];
    thread.registers[first + extent.size() + axis] = extent[axis];
    index /= extent[axis];
  }
}

void run_until_blocked(const Kernel& kernel, Thread& thread) {
  const Instruction* instructions = kernel.instructions.data();
  const std::uint64_t* registers = thread.registers.data();
  for (thread.state = Thread::State::running; thread.state == Thread::State::running;) {
    const Instruction& instruction = instructions[thread.program_counter++];
    if (((registers[instruction.guard] & 1) != 0) != instruction.is_guard_negated)
      instruction.execute(instruction, thread);
  }
}

void check_convergence(const Thread& thread, const Thread& leader) {
  if (thread.state == leader.state &&
      (thread.state == Thread::State::exited || thread.program_counter == leader.program_counter)) {
    return;
  }
  if (thread.state == Thread::State::waiting_for_warp || leader.state == Thread::State::waiting_for_warp)
    throw KernelFault(KernelFault::other, "divergent warp: only some of its threads reach a warp-level instruction");
  throw KernelFault(KernelFault::other, "divergent barrier: only some of the block's threads reach it");
}

// Runs one block. Between two barriers its warps run one after another, as do a warp's threads between two warp-level
// instructions.
class BlockRunner {
 public:
  BlockRunner(const Kernel& kernel, std::span<Thread> threads, LaunchMemory& memory)
      : kernel_(kernel), threads_(threads), memory_(memory) {}

  void run_block(std::uint64_t block) {
    try {
      memory_.start_block();
      do run_phase();
      while (threads_.front().state != Thread::State::exited);
      // Otherwise, this kernel's completion would not imply that of its predecessors.
      if (kernel_.has_dependency_wait && std::ranges::none_of(threads_, &Thread::has_awaited_dependencies))
        throw KernelFault(KernelFault::other, "the block exits without executing griddepcontrol.wait");
    } catch (const KernelFault& fault) {
      throw KernelFault(fault.kind, fmt::format("{}, line {}, block {}, thread {}: {}", kernel_.name,
                                                get_last_instruction(threads_[thread_index_]).line, block,
                                                thread_index_, fault.what()));
    }
  }

 private:
  [[nodiscard]] const Instruction& get_last_instruction(const Thread& thread) const {
    return kernel_.instructions[thread.program_counter - 1];
  }

  void run_phase() {
    memory_.start_phase(threads_.size());
    for (std::size_t first = 0; first < threads_.size(); first += kWarpSize) {
      run_warp(first);
      check_convergence(threads_[first], threads_.front());
    }
    const Instruction& barrier = get_last_instruction(threads_.front());
    if (barrier.execute_collective != nullptr) barrier.execute_collective(barrier, threads_);
  }

  void run_warp(std::size_t first) {
    const std::span<Thread> warp = threads_.subspan(first, std::min(kWarpSize, threads_.size() - first));
    for (bool is_running = true; is_running;) {
      for (thread_index_ = first; thread_index_ < first + warp.size(); ++thread_index_) {
        memory_.select_thread(thread_index_);
        run_until_blocked(kernel_, threads_[thread_index_]);
        check_convergence(threads_[thread_index_], warp.front());
      }
      thread_index_ = first;
      is_running = warp.front().state == Thread::State::waiting_for_warp;
      if (is_running) {
        if (warp.size() < kWarpSize)
          throw KernelFault(KernelFault::other, "a warp-level instruction in a partial warp");
        memory_.select_whole_warp();
        const Instruction& instruction = get_last_instruction(warp.front());
        instruction.execute_collective(instruction, warp);
      }
      memory_.bank_counter().count_conflicts();
    }
  }

  const Kernel& kernel_;
  std::span<Thread> threads_;
  LaunchMemory& memory_;
  std::size_t thread_index_ = 0;
};

}  // namespace

std::vector<AccessRange> run_kernel(const Kernel& kernel, const LaunchConfig& launch, const RegionLookup& find_region,
                                    BankConflicts* bank_conflicts) {
  // The default floating-point environment makes results independent of the host thread's rounding mode.
  std::fenv_t saved_environment{};
  std::fegetenv(&saved_environment);
  const FloatEnvironmentGuard guard(&saved_environment);
  std::fesetenv(FE_DFL_ENV);

  LaunchMemory memory(launch.parameters, kernel.shared_bytes + launch.shared_bytes, find_region, bank_conflicts);
  std::vector<Thread> threads(get_volume(launch.block), {.registers = kernel.registers, .memory = &memory});
  for (std::size_t index = 0; index < threads.size(); ++index) {
    set_index_registers(threads[index], kTid, index, launch.block);
    threads[index].registers[kLaneId] = index % kWarpSize;
  }

  // CUDA does not order blocks. Reverse order is the most likely to expose a dependence between them.
  for (std::uint64_t block = get_volume(launch.grid); block-- > 0;) {
    for (Thread& thread : threads) {
      set_index_registers(thread, kCtaid, block, launch.grid);
      thread.local_memory.assign(kernel.local_bytes, std::byte{0xFF});
      thread.program_counter = 0;
      thread.has_awaited_dependencies = false;
    }
    BlockRunner(kernel, threads, memory).run_block(block);
  }
  return memory.get_access_ranges();
}

}  // namespace hone::ptx
