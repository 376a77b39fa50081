// Conversions between float32 and the tensor cores' operand types, float16 and tf32.
#include <bit>
#include <cmath>

#include "tests/cuda/ptx/decoder.h"

namespace hone::ptx {
namespace {

float get_float(const Instruction& instruction, Thread& thread, std::size_t index) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(thread.operand(instruction, index)));
}

std::uint32_t round_to_float16(float value) {
  return std::isnan(value) ? 0x7FFF : std::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
}

// Rounds to 10 bits of mantissa, with ties away from zero.
std::uint32_t round_to_tf32(float value) {
  return std::isnan(value) ? 0x7FFF'E000 : (std::bit_cast<std::uint32_t>(value) + 0x1000) & 0xFFFF'E000;
}

}  // namespace

float widen_float16(std::uint64_t bits) { return std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits)); }

ExecuteFunction decode_narrow_float(Decoder& decoder) {
  if (decoder.take_opcode("cvt.f32.f16")) {
    decoder.take_scalars(2);
    return [](const Instruction& i, Thread& thread) {
      thread.operand(i, 0) = std::bit_cast<std::uint32_t>(widen_float16(thread.operand(i, 1)));
    };
  }
  if (decoder.take_opcode("cvt.rn.f16.f32")) {
    decoder.take_scalars(2);
    return
        [](const Instruction& i, Thread& thread) { thread.operand(i, 0) = round_to_float16(get_float(i, thread, 1)); };
  }
  if (decoder.take_opcode("cvt.rn.f16x2.f32")) {
    decoder.require_target(80, 70);
    decoder.take_scalars(3);
    return [](const Instruction& i, Thread& thread) {
      thread.operand(i, 0) =
          round_to_float16(get_float(i, thread, 1)) << 16 | round_to_float16(get_float(i, thread, 2));
    };
  }
  if (!decoder.take_opcode("cvt.rna.tf32.f32")) return nullptr;
  decoder.require_target(80, 70);
  decoder.take_scalars(2);
  return [](const Instruction& i, Thread& thread) { thread.operand(i, 0) = round_to_tf32(get_float(i, thread, 1)); };
}

}  // namespace hone::ptx
