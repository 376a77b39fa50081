#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "tests/cuda/ptx/bank_conflicts.h"
#include "tests/cuda/ptx/interpreter.h"

namespace hone::ptx {

// Returns the base of `space`'s window in the generic address space.
constexpr std::uint64_t get_window_base(StateSpace space) {
  return space <= StateSpace::global ? 0 : std::uint64_t{static_cast<std::uint8_t>(space)} << 60;
}

// The memory of one launch, with race detection. A block runs in phases that are separated by barriers, and each thread
// has a new timestamp in each phase. Each byte stores the timestamps of its accesses, so a race is detected in either
// thread order. An invalid access throws KernelFault.
class LaunchMemory {
 public:
  LaunchMemory(std::vector<std::byte> parameters, std::size_t shared_bytes, const RegionLookup& find_region,
               BankConflicts* bank_conflicts);

  void start_block() { block_start_ = several_threads_ + 1; }
  void start_phase(std::size_t thread_count) {
    phase_start_ = several_threads_ + 1;
    several_threads_ = phase_start_ + static_cast<Timestamp>(thread_count);
  }
  // These two functions attribute the following accesses to one thread of the block, or to several.
  void select_thread(std::size_t index) { timestamp_ = phase_start_ + static_cast<Timestamp>(index); }
  void select_whole_warp() { timestamp_ = several_threads_; }

  const std::byte* read(Thread& thread, StateSpace space, std::uint64_t address, std::size_t size);
  void write(Thread& thread, StateSpace space, std::uint64_t address, std::span<const std::byte> bytes);

  // Any access to the shared memory at `address` is a fault until finish_copy, which counts as a write.
  void start_copy(Thread& thread, std::uint64_t address, std::span<const std::byte> bytes);
  void finish_copy(const PendingCopy& copy);

  BankConflictCounter& bank_counter() { return bank_counter_; }
  [[nodiscard]] std::vector<AccessRange> get_access_ranges() const;

 private:
  using Timestamp = std::uint32_t;
  static constexpr Timestamp kCopyPending = UINT32_MAX;
  static constexpr std::size_t kPageBytes = 1024;
  static constexpr std::size_t kGranuleBytes = 256;

  // The accesses of one kind to a region.
  struct AccessSet {
    AccessRange bounds;
    std::vector<bool> granules;
  };

  struct AccessedRegion {
    MemoryRegion region;
    std::array<AccessSet, 4> sets{};
  };

  // Resolves a generic `space`, and converts a non-global `address` to an offset within its space.
  std::byte* resolve_address(Thread& thread, StateSpace& space, std::uint64_t& address, std::size_t size,
                             bool is_write);
  std::byte* resolve_global_address(const AccessRange& access);
  void store_bytes(std::byte* target, StateSpace space, std::uint64_t address, std::span<const std::byte> bytes);
  [[nodiscard]] bool is_concurrent(Timestamp timestamp) const {
    return timestamp >= phase_start_ && timestamp != timestamp_;
  }

  std::vector<std::byte> parameters_;
  std::vector<std::byte> shared_;
  const RegionLookup& find_region_;
  std::vector<AccessedRegion> accessed_regions_;
  BankConflictCounter bank_counter_;

  std::vector<Timestamp> shared_write_times_;
  std::vector<Timestamp> shared_read_times_;
  std::unordered_map<std::uint64_t, std::array<Timestamp, kPageBytes>> global_write_times_;
  Timestamp timestamp_ = 0;
  Timestamp block_start_ = 0;
  Timestamp phase_start_ = 0;
  Timestamp several_threads_ = 0;  // The phase's last timestamp, which marks a byte that several threads have read.
};

}  // namespace hone::ptx
