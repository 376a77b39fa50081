// Data movement and control flow instructions, which do not interpret their operands' bits.
#include <algorithm>
#include <cstring>

#include "tests/cuda/ptx/decoder.h"
#include "tests/cuda/ptx/memory.h"

namespace hone::ptx {
namespace {

template <class Lane>
void load_lanes(const Instruction& instruction, Thread& thread) {
  const std::uint64_t address = thread.operand(instruction, 0) + instruction.immediate;
  const auto* bytes = thread.memory->read(thread, instruction.space, address, instruction.lane_count * sizeof(Lane));
  for (std::size_t i = 0; i < instruction.lane_count; ++i) {
    Lane lane = 0;
    std::memcpy(&lane, bytes + (i * sizeof lane), sizeof lane);
    thread.operand(instruction, 1 + i) = static_cast<std::uint64_t>(instruction.type.extend_bits(lane));
  }
}

template <class Lane>
void store_lanes(const Instruction& instruction, Thread& thread) {
  std::array<Lane, 4> lanes{};
  for (std::size_t i = 0; i < instruction.lane_count; ++i)
    lanes[i] = static_cast<Lane>(thread.operand(instruction, 1 + i));
  thread.memory->write(thread, instruction.space, thread.operand(instruction, 0) + instruction.immediate,
                       std::as_bytes(std::span(lanes).first(instruction.lane_count)));
}

ExecuteFunction decode_load_store(Decoder& decoder, bool is_load) {
  Instruction& instruction = decoder.instruction();
  instruction.space = take_space(decoder);
  if (is_load && instruction.space == StateSpace::global && decoder.take_modifier("nc"))
    decoder.mark_non_coherent_load();
  instruction.lane_count = decoder.take_modifier("v4") ? 4 : decoder.take_modifier("v2") ? 2 : 1;
  if (instruction.lane_count * instruction.type.bits > 128 || (!is_load && instruction.space == StateSpace::parameter))
    decoder.throw_error();
  decoder.take_address(is_load ? 1 : 0);
  decoder.take_lanes(is_load ? 0 : 1, instruction.lane_count);
  if (instruction.type.bits == 8) return is_load ? load_lanes<std::uint8_t> : store_lanes<std::uint8_t>;
  if (instruction.type.bits == 16) return is_load ? load_lanes<std::uint16_t> : store_lanes<std::uint16_t>;
  if (instruction.type.bits == 32) return is_load ? load_lanes<std::uint32_t> : store_lanes<std::uint32_t>;
  return is_load ? load_lanes<std::uint64_t> : store_lanes<std::uint64_t>;
}

void pack_lanes(const Instruction& instruction, Thread& thread) {
  const ScalarType& lane = instruction.second_type;
  std::uint64_t packed = 0;
  for (std::size_t i = 0; i < instruction.lane_count; ++i) {
    packed |= static_cast<std::uint64_t>(lane.extend_bits(thread.operand(instruction, 1 + i))) << (i * lane.bits);
  }
  thread.operand(instruction, 0) = packed;
}

void unpack_lanes(const Instruction& instruction, Thread& thread) {
  const std::uint64_t packed = thread.operand(instruction, 0);
  for (std::size_t i = 0; i < instruction.lane_count; ++i) {
    thread.operand(instruction, 1 + i) = packed >> (i * instruction.second_type.bits);
  }
}

ExecuteFunction decode_move(Decoder& decoder) {
  Instruction& instruction = decoder.instruction();
  const bool is_unpack = decoder.get_operand(0).words.size() > 1;
  const std::size_t lane_count = decoder.get_operand(is_unpack ? 0 : 1).words.size();
  decoder.take_lanes(is_unpack ? 1 : 0, 1);
  decoder.take_lanes(is_unpack ? 0 : 1, lane_count);
  instruction.lane_count = static_cast<std::uint8_t>(lane_count);
  instruction.second_type = {'b', static_cast<std::uint8_t>(instruction.type.bits / lane_count)};
  return is_unpack ? unpack_lanes : pack_lanes;
}

ExecuteFunction decode_address_conversion(Decoder& decoder) {
  const bool to_generic = !decoder.take_modifier("to");
  const auto window = static_cast<std::int64_t>(get_window_base(take_space(decoder)));
  decoder.instruction().immediate = to_generic ? window : -window;
  decoder.take_scalars(2);
  return [](const Instruction& i, Thread& thread) { thread.operand(i, 0) = thread.operand(i, 1) + i.immediate; };
}

void wait_for_block(const Instruction& /*instruction*/, Thread& thread) {
  thread.state = Thread::State::waiting_for_block;
}

void reduce_predicates(const Instruction& instruction, std::span<Thread> block) {
  const bool is_any_set =
      std::ranges::any_of(block, [&](Thread& thread) { return (thread.operand(instruction, 2) & 1) != 0; });
  for (Thread& thread : block) thread.operand(instruction, 0) = is_any_set ? 1 : 0;
}

// Shared memory passes to another block, so no copy may still be in flight.
void exit_thread(const Instruction& /*instruction*/, Thread& thread) {
  if (!thread.pending_copies.empty()) throw KernelFault(KernelFault::other, "the thread exits with a cp.async pending");
  thread.state = Thread::State::exited;
}

}  // namespace

StateSpace take_space(Decoder& decoder) {
  const std::optional<std::size_t> index = decoder.take_any_modifier({"global", "shared", "local", "param"});
  return index ? static_cast<StateSpace>(*index + 1) : StateSpace::generic;
}

ExecuteFunction decode_data_movement(Decoder& decoder) {
  const std::string_view name = decoder.name();
  if (name == "ld" || name == "st") return decode_load_store(decoder, name == "ld");
  if (name == "mov") return decode_move(decoder);
  if (name == "cvta") return decode_address_conversion(decoder);
  if (name == "selp") {
    decoder.take_scalars(4);
    return [](const Instruction& i, Thread& thread) {
      thread.operand(i, 0) = thread.operand(i, (thread.operand(i, 3) & 1) != 0 ? 1 : 2);
    };
  }
  if (name == "bra") {
    decoder.take_modifier("uni");
    decoder.take_label();
    return [](const Instruction& i, Thread& thread) { thread.program_counter = i.immediate; };
  }
  if ((name == "bar" || name == "barrier") && decoder.take_modifier("sync")) {
    decoder.take_modifier("aligned");
    decoder.take_scalars(1);
    return wait_for_block;
  }
  if (decoder.take_opcode("bar.red.or.pred")) {
    decoder.take_scalars(3);
    decoder.instruction().execute_collective = reduce_predicates;
    return wait_for_block;
  }
  if (name == "ret" || name == "exit") return exit_thread;
  if (name == "trap")
    return [](const Instruction&, Thread&) { throw KernelFault(KernelFault::other, "the kernel executed a trap"); };
  return nullptr;
}

}  // namespace hone::ptx
