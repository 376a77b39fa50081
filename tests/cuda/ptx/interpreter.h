#pragma once

#include <array>
#include <cfenv>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

// An interpreter for the PTX of Hone's kernels.
namespace hone::ptx {

// Int128 can represent every value of every PTX integer type, signed or unsigned.
using Int128 = __int128;

// Every register has 64 bits. Bits above a type's width are undefined, so each reader calls extend_bits.
struct ScalarType {
  char kind = 'b';  // The PTX type letter: 'b', 'u', 's' or 'f'. A predicate is one bit.
  std::uint8_t bits = 64;

  [[nodiscard]] Int128 extend_bits(std::uint64_t raw_bits) const {
    const int unused_bits = 64 - bits;
    if (kind == 's') return static_cast<std::int64_t>(raw_bits << unused_bits) >> unused_bits;
    return raw_bits << unused_bits >> unused_bits;
  }
  [[nodiscard]] Int128 get_min() const { return kind == 's' ? -(Int128{1} << (bits - 1)) : 0; }
  [[nodiscard]] Int128 get_max() const { return get_min() + (Int128{1} << bits) - 1; }
};

enum class StateSpace : std::uint8_t { generic, global, shared, local, parameter };

// Address of the first shared variable. Recent GPUs reserve the shared memory below it.
constexpr std::uint64_t kSharedBase = 1024;

constexpr std::size_t kWarpSize = 32;

// An index into Thread::registers, which also holds the special registers and the constants.
using RegisterSlot = std::uint32_t;
enum FixedSlot : std::uint8_t {
  kTrue,
  kSink,
  kLaneId,
  kTid,
  kNtid = kTid + 3,
  kCtaid = kNtid + 3,
  kNctaid = kCtaid + 3,
  kFixedSlotCount = kNctaid + 3
};

struct Instruction;
struct Thread;
using ExecuteFunction = void (*)(const Instruction&, Thread&);
// Executes an instruction for all the threads of a warp or of a block, once they have all reached it.
using CollectiveFunction = void (*)(const Instruction&, std::span<Thread>);

struct Instruction {
  ExecuteFunction execute = nullptr;
  ExecuteFunction execute_operation = nullptr;  // The operation that `execute` wraps, if any.
  std::int64_t immediate = 0;                   // An address offset, a branch target or a comparison mask.
  RegisterSlot guard = kTrue;
  int rounding = FE_TONEAREST;
  int line = 0;
  ScalarType type;
  ScalarType second_type;
  StateSpace space = StateSpace::generic;
  std::uint8_t lane_count = 1;
  bool is_guard_negated = false;
  bool has_ftz = false;
  bool has_sat = false;
  std::array<RegisterSlot, 14> slots{};  // The operands in source order, except that addresses are first.
  CollectiveFunction execute_collective = nullptr;
  std::int64_t source_offset = 0;  // The offset of a second address.
};

class LaunchMemory;

// The destination of a cp.async that its thread has not yet waited for.
struct PendingCopy {
  std::uint64_t address = 0;
  std::size_t bytes = 0;
  std::int64_t group = 0;
};

struct Thread {
  enum class State : std::uint8_t { running, waiting_for_warp, waiting_for_block, exited };

  std::vector<std::uint64_t> registers;
  std::vector<std::byte> local_memory;
  LaunchMemory* memory = nullptr;
  std::size_t program_counter = 0;
  State state = State::running;
  std::vector<PendingCopy> pending_copies{};
  std::int64_t committed_group_count = 0;
  bool has_awaited_dependencies = false;  // Whether the thread has executed griddepcontrol.wait.

  std::uint64_t& operand(const Instruction& instruction, std::size_t index) {
    return registers[instruction.slots[index]];
  }
};

using Dim3 = std::array<std::uint32_t, 3>;

inline std::uint64_t get_volume(const Dim3& extent) { return std::uint64_t{extent[0]} * extent[1] * extent[2]; }

struct Parameter {
  std::size_t offset = 0;
  std::size_t bytes = 0;
  bool is_pointer = false;
};

struct Kernel {
  std::string name;
  std::vector<Parameter> parameters;
  std::size_t parameter_bytes = 0;
  std::size_t shared_bytes = 0;  // Static shared memory. A launch's dynamic shared memory follows it.
  std::size_t local_bytes = 0;
  std::uint64_t max_thread_count = 1024;
  int min_compute_capability = 0;
  bool has_dependency_wait = false;
  Dim3 required_block{};                 // The .reqntid dimensions, or zeros if there are none.
  std::vector<std::uint64_t> registers;  // The initial register values of each thread.
  std::vector<Instruction> instructions;
};

// Parses and decodes the PTX module in `text`. Throws ParseError.
std::vector<Kernel> load_kernels(std::string_view text);

// A kernel performed an operation that traps on a GPU, or whose result is undefined.
struct KernelFault : std::runtime_error {
  enum Kind : std::uint8_t { out_of_bounds, misaligned, other };
  KernelFault(Kind cause, const std::string& what) : runtime_error(what), kind(cause) {}
  Kind kind;
};

struct LaunchConfig {
  Dim3 grid{1, 1, 1};
  Dim3 block{1, 1, 1};
  std::size_t shared_bytes = 0;
  std::vector<std::byte> parameters{};
};

inline bool is_in_bounds(std::uint64_t offset, std::size_t size, std::size_t capacity) {
  return offset <= capacity && size <= capacity - offset;
}

// An allocation of global memory.
struct MemoryRegion {
  std::uint64_t address = 0;
  std::span<std::byte> bytes{};
};

// Returns the region that starts at or before `address`, or an empty region.
using RegionLookup = std::function<MemoryRegion(std::uint64_t address)>;

// An address range that a launch reads or writes. It may include gaps of less than 512 bytes.
struct AccessRange {
  std::uint64_t begin = UINT64_MAX;
  std::uint64_t end = 0;
  bool is_write = false;
  bool is_before_wait = false;  // Whether the accesses precede their threads' griddepcontrol.wait, if any.
};

// For each kind of shared-memory access, the number of transactions that bank conflicts add.
struct BankConflicts {
  std::size_t loads = 0;
  std::size_t stores = 0;
  std::size_t matrix_loads = 0;
  std::size_t async_copies = 0;
};

// Interprets one launch of `kernel`, and returns its global memory accesses. Adds to `bank_conflicts`, if that is not
// null. Throws KernelFault.
std::vector<AccessRange> run_kernel(const Kernel& kernel, const LaunchConfig& launch, const RegionLookup& find_region,
                                    BankConflicts* bank_conflicts = nullptr);

}  // namespace hone::ptx
