#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "tests/cuda/ptx/interpreter.h"

namespace hone::ptx {

// Shared memory has 32 banks of 4-byte words. A warp's request is served in transactions of consecutive lanes: all 32
// for accesses of up to 4 bytes, 16 for 8 bytes and 8 for 16 bytes. A transaction repeats for each further word that
// it needs from one bank.
class BankConflictCounter {
 public:
  using Counter = std::size_t BankConflicts::*;

  // If `totals` is null, nothing is counted.
  explicit BankConflictCounter(BankConflicts* totals) : totals_(totals) {}

  void record_access(const Thread& thread, std::uint64_t address, std::size_t size, Counter counter) {
    if (totals_ == nullptr) return;
    InstructionAccesses& accesses = accesses_[thread.program_counter];
    accesses.size = size;
    accesses.counter = counter;
    accesses.addresses[thread.registers[kLaneId]].push_back(address);
  }

  // Consumes the recorded accesses, which must be of one warp. The lanes' n-th executions of an instruction are one
  // request.
  void count_conflicts();

 private:
  struct InstructionAccesses {
    std::size_t size = 0;
    Counter counter = nullptr;
    std::array<std::vector<std::uint64_t>, kWarpSize> addresses;
  };

  BankConflicts* totals_;
  std::map<std::size_t, InstructionAccesses> accesses_;
};

}  // namespace hone::ptx
