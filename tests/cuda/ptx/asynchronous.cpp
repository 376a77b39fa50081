// Asynchronous copies to shared memory, and programmatic dependencies between kernels.
#include <algorithm>
#include <utility>

#include "tests/cuda/ptx/decoder.h"
#include "tests/cuda/ptx/memory.h"

namespace hone::ptx {
namespace {

// The slots are the destination, the source, the size and the source size.
void start_copy(const Instruction& instruction, Thread& thread) {
  const std::uint64_t source = thread.operand(instruction, 1) + instruction.source_offset;
  const std::size_t size = thread.operand(instruction, 2);
  const auto source_size = static_cast<std::uint32_t>(thread.operand(instruction, 3));
  if (source_size > size) throw KernelFault(KernelFault::other, "a cp.async's source size exceeds its size");
  if (source % size != 0) throw KernelFault(KernelFault::misaligned, "a cp.async's source is misaligned");
  std::array<std::byte, 16> bytes{};
  if (source_size > 0)
    std::copy_n(thread.memory->read(thread, StateSpace::global, source, source_size), source_size, bytes.begin());
  thread.memory->start_copy(thread, thread.operand(instruction, 0) + instruction.immediate,
                            std::span(bytes).first(size));
}

// Completes the thread's copies whose group is less than `end_group`.
void finish_copies(Thread& thread, std::int64_t end_group) {
  std::vector<PendingCopy>& copies = thread.pending_copies;
  const auto end = std::ranges::lower_bound(copies, end_group, {}, &PendingCopy::group);
  std::for_each(copies.begin(), end, [&](const PendingCopy& copy) { thread.memory->finish_copy(copy); });
  copies.erase(copies.begin(), end);
}

ExecuteFunction decode_copy(Decoder& decoder, bool is_cached_in_l1) {
  Instruction& instruction = decoder.instruction();
  decoder.take_address(0);
  const std::int64_t offset = instruction.immediate;
  decoder.take_address(1);
  instruction.source_offset = std::exchange(instruction.immediate, offset);
  const std::string& size = decoder.get_operand(2).words.front();
  if (size != "16" && (!is_cached_in_l1 || (size != "4" && size != "8"))) decoder.throw_error("has an invalid size");
  decoder.take_lanes(2, 1);
  instruction.slots[3] = instruction.slots[2];
  if (decoder.get_operand_count() > 3) decoder.take_lanes(3, 1);
  return start_copy;
}

}  // namespace

ExecuteFunction decode_asynchronous(Decoder& decoder) {
  if (decoder.name() == "cp") decoder.require_target(80, 70);
  if (decoder.take_opcode("cp.async.ca.shared.global")) return decode_copy(decoder, true);
  if (decoder.take_opcode("cp.async.cg.shared.global")) return decode_copy(decoder, false);
  if (decoder.take_opcode("cp.async.commit_group"))
    return [](const Instruction&, Thread& thread) { ++thread.committed_group_count; };
  if (decoder.take_opcode("cp.async.wait_all"))
    return [](const Instruction&, Thread& thread) { finish_copies(thread, ++thread.committed_group_count); };
  if (decoder.take_opcode("cp.async.wait_group")) {
    decoder.take_scalars(1);
    return [](const Instruction& i, Thread& thread) {
      finish_copies(thread, thread.committed_group_count - static_cast<std::int64_t>(thread.operand(i, 0)));
    };
  }

  if (decoder.name() == "griddepcontrol") decoder.require_target(90, 78);
  // The fake driver assumes that a dependent kernel starts as early as this one does.
  if (decoder.take_opcode("griddepcontrol.launch_dependents")) return [](const Instruction&, Thread&) {};
  if (!decoder.take_opcode("griddepcontrol.wait")) return nullptr;
  decoder.mark_dependency_wait();
  return [](const Instruction&, Thread& thread) { thread.has_awaited_dependencies = true; };
}

}  // namespace hone::ptx
