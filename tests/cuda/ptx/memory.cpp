#include "tests/cuda/ptx/memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace hone::ptx {
namespace {

[[noreturn]] void throw_fault(std::string_view description, StateSpace space, std::uint64_t address,
                              KernelFault::Kind kind = KernelFault::other) {
  constexpr std::array kNames{"generic", "global", "shared", "local", "parameter"};
  const char* space_name = kNames.at(static_cast<std::size_t>(space));
  throw KernelFault(kind, fmt::format("{} at {} address {:#x}", description, space_name, address));
}

}  // namespace

LaunchMemory::LaunchMemory(std::vector<std::byte> parameters, std::size_t shared_bytes, const RegionLookup& find_region,
                           BankConflicts* bank_conflicts)
    : parameters_(std::move(parameters)),
      shared_(shared_bytes),
      find_region_(find_region),
      bank_counter_(bank_conflicts),
      shared_write_times_(shared_bytes),
      shared_read_times_(shared_bytes) {}

const std::byte* LaunchMemory::read(Thread& thread, StateSpace space, std::uint64_t address, std::size_t size) {
  const std::byte* bytes = resolve_address(thread, space, address, size, false);
  if (space != StateSpace::shared) return bytes;
  bank_counter_.record_access(thread, address, size,
                              timestamp_ == several_threads_ ? &BankConflicts::matrix_loads : &BankConflicts::loads);
  for (std::size_t i = address; i < address + size; ++i) {
    const Timestamp write_time = shared_write_times_[i];
    if (write_time < block_start_) throw_fault("a read of uninitialized memory", space, i);
    if (is_concurrent(write_time))
      throw_fault(write_time == kCopyPending ? "a read that races with a cp.async" : "a read that races with a write",
                  space, i);
    shared_read_times_[i] = is_concurrent(shared_read_times_[i]) ? several_threads_ : timestamp_;
  }
  return bytes;
}

void LaunchMemory::write(Thread& thread, StateSpace space, std::uint64_t address, std::span<const std::byte> bytes) {
  std::byte* target = resolve_address(thread, space, address, bytes.size(), true);
  if (space == StateSpace::shared) bank_counter_.record_access(thread, address, bytes.size(), &BankConflicts::stores);
  store_bytes(target, space, address, bytes);
}

void LaunchMemory::start_copy(Thread& thread, std::uint64_t address, std::span<const std::byte> bytes) {
  StateSpace space = StateSpace::shared;
  std::byte* target = resolve_address(thread, space, address, bytes.size(), true);
  bank_counter_.record_access(thread, address, bytes.size(), &BankConflicts::async_copies);
  store_bytes(target, space, address, bytes);
  std::fill_n(&shared_write_times_[address], bytes.size(), kCopyPending);
  thread.pending_copies.push_back({address, bytes.size(), thread.committed_group_count});
}

void LaunchMemory::finish_copy(const PendingCopy& copy) {
  std::fill_n(&shared_write_times_[copy.address], copy.bytes, timestamp_);
}

// Concurrent writes of the same value are allowed, because Halide's ShiftInwards tiles overlap.
void LaunchMemory::store_bytes(std::byte* target, StateSpace space, std::uint64_t address,
                               std::span<const std::byte> bytes) {
  if (space != StateSpace::local) {
    const bool is_shared = space == StateSpace::shared;
    Timestamp* write_times =
        is_shared ? &shared_write_times_[address] : &global_write_times_[address / kPageBytes][address % kPageBytes];
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      const bool is_from_other_block = !is_shared && write_times[i] != 0 && write_times[i] < block_start_;
      if (write_times[i] == kCopyPending) throw_fault("a write that races with a cp.async", space, address + i);
      if (is_concurrent(write_times[i]) || is_from_other_block) {
        if (target[i] != bytes[i]) throw_fault("a write that races with a write", space, address + i);
      } else if (is_shared && is_concurrent(shared_read_times_[address + i])) {
        throw_fault("a write that races with a read", space, address + i);
      }
      write_times[i] = timestamp_;
    }
  }
  std::ranges::copy(bytes, target);
}

std::byte* LaunchMemory::resolve_address(Thread& thread, StateSpace& space, std::uint64_t& address, std::size_t size,
                                         bool is_write) {
  if (space == StateSpace::generic) {
    space = StateSpace::global;
    for (const StateSpace windowed : {StateSpace::shared, StateSpace::local}) {
      if (address - get_window_base(windowed) <= UINT32_MAX) space = windowed;
    }
  }
  if (space != StateSpace::global) address &= UINT32_MAX;
  if ((address & (std::bit_ceil(size) - 1)) != 0)
    throw_fault(fmt::format("a misaligned access of {} bytes", size), space, address, KernelFault::misaligned);
  if (space == StateSpace::global)
    return resolve_global_address({address, address + size, is_write, !thread.has_awaited_dependencies});
  if (space == StateSpace::shared) address -= kSharedBase;
  std::vector<std::byte>& bytes = space == StateSpace::shared  ? shared_
                                  : space == StateSpace::local ? thread.local_memory
                                                               : parameters_;
  if (!is_in_bounds(address, size, bytes.size()))
    throw_fault("an access out of bounds", space, address, KernelFault::out_of_bounds);
  return &bytes[address];
}

std::byte* LaunchMemory::resolve_global_address(const AccessRange& access) {
  const auto contains_access = [&](const AccessedRegion& candidate) {
    return is_in_bounds(access.begin - candidate.region.address, access.end - access.begin,
                        candidate.region.bytes.size());
  };
  auto accessed = std::ranges::find_if(accessed_regions_, contains_access);
  if (accessed == accessed_regions_.end()) {
    accessed = accessed_regions_.insert(accessed, {find_region_(access.begin)});
    if (!contains_access(*accessed))
      throw_fault("an access out of bounds", StateSpace::global, access.begin, KernelFault::out_of_bounds);
  }
  auto& [bounds, granules] = accessed->sets[(access.is_write ? 1 : 0) + (access.is_before_wait ? 2 : 0)];
  if (granules.empty()) {
    bounds = access;
    granules.resize((accessed->region.bytes.size() / kGranuleBytes) + 2);
  }
  bounds.begin = std::min(bounds.begin, access.begin);
  bounds.end = std::max(bounds.end, access.end);
  granules[(access.begin / kGranuleBytes) - (accessed->region.address / kGranuleBytes)] = true;
  return &accessed->region.bytes[access.begin - accessed->region.address];
}

std::vector<AccessRange> LaunchMemory::get_access_ranges() const {
  std::vector<AccessRange> ranges;
  for (const auto& [region, sets] : accessed_regions_) {
    for (const auto& [bounds, granules] : sets) {
      bool is_in_range = false;
      for (std::uint64_t begin = bounds.begin, end = 0; begin < bounds.end; begin = end) {
        const std::uint64_t granule = begin / kGranuleBytes;
        end = std::min(bounds.end, (granule + 1) * kGranuleBytes);
        const bool is_accessed = granules[granule - (region.address / kGranuleBytes)];
        if (is_accessed && !is_in_range) ranges.emplace_back(bounds).begin = begin;
        if (is_accessed) ranges.back().end = end;
        is_in_range = is_accessed;
      }
    }
  }
  return ranges;
}

}  // namespace hone::ptx
