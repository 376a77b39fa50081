// The instructions that a warp executes collectively: mma, ldmatrix and shfl.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "tests/cuda/ptx/decoder.h"
#include "tests/cuda/ptx/memory.h"

namespace hone::ptx {
namespace {

// The first slot of each operand of mma.
enum MmaSlot : std::uint8_t { kD = 0, kA = 4, kB = 8, kC = 10 };

// An element type of A or B. kPerRegister elements fill a register, the first in its low bits.
template <class Byte>
struct ByteElement {
  static constexpr std::size_t kPerRegister = 4;
  static std::int16_t decode_bits(std::uint64_t bits) { return static_cast<Byte>(bits); }
};

struct Float16Element {
  static constexpr std::size_t kPerRegister = 2;
  static double decode_bits(std::uint64_t bits) { return widen_float16(bits); }
};

// The hardware ignores the low 13 bits.
struct Tf32Element {
  static constexpr std::size_t kPerRegister = 1;
  static double decode_bits(std::uint64_t bits) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits & 0xFFFF'E000));
  }
};

// Returns the rows of A, or the columns of B. In the PTX manual's terms, lane / 4 is groupID and lane % 4 is
// threadID_in_group. A register covers 8 rows and half of K, and successive registers advance along the rows first.
template <class Element, std::size_t kRowCount>
auto gather_fragments(const Instruction& instruction, std::span<Thread> warp, std::size_t first_slot) {
  constexpr std::size_t kCount = Element::kPerRegister;
  std::array<std::array<decltype(Element::decode_bits(0)), 8 * kCount>, kRowCount> rows{};
  for (std::size_t lane = 0; lane < kWarpSize; ++lane) {
    for (std::size_t index = 0; index < kRowCount / 4; ++index) {
      const std::uint64_t bits = warp[lane].operand(instruction, first_slot + index);
      const std::size_t row = (lane / 4) + (index * 8 % kRowCount);
      const std::size_t k = ((lane % 4) + (index * 8 / kRowCount * 4)) * kCount;
      for (std::size_t i = 0; i < kCount; ++i) rows[row][k + i] = Element::decode_bits(bits >> (32 / kCount * i));
    }
  }
  return rows;
}

template <std::size_t kDepth>
std::uint32_t accumulate_products(std::uint32_t sum, const std::array<std::int16_t, kDepth>& a,
                                  const std::array<std::int16_t, kDepth>& b) {
  return sum + static_cast<std::uint32_t>(std::inner_product(a.begin(), a.end(), b.begin(), 0));
}

// Aligns the terms to the largest exponent, truncates each to 25 bits, and truncates their sum to float32.
template <std::size_t kCount>
float add_truncated(const std::array<double, kCount>& terms) {
  double largest = 0;
  double exact_sum = 0;
  for (const double term : terms) {
    largest = std::max(largest, std::abs(term));
    exact_sum += term;
  }
  if (largest == 0 || !std::isfinite(exact_sum)) return static_cast<float>(exact_sum);
  const double unit = std::bit_cast<double>(std::bit_cast<std::uint64_t>(largest) & 0x7FF0'0000'0000'0000) * 0x1p-24;
  const double scale = 1 / unit;
  std::int32_t unit_count = 0;
  for (const double term : terms) unit_count += static_cast<std::int32_t>(term * scale);
  const double sum = unit_count * unit;
  const auto nearest = static_cast<float>(sum);
  const bool is_rounded_up = std::isfinite(nearest) && std::abs(nearest) > std::abs(sum);
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(nearest) - (is_rounded_up ? 1 : 0));
}

// PTX leaves the rounding unspecified. This follows published measurements of the A100, which adds the exact products
// of each half of K to the accumulator in one truncating step.
template <std::size_t kDepth>
std::uint32_t accumulate_products(std::uint32_t bits, const std::array<double, kDepth>& a,
                                  const std::array<double, kDepth>& b) {
  auto sum = std::bit_cast<float>(bits);
  for (std::size_t first = 0; first < kDepth; first += kDepth / 2) {
    std::array<double, (kDepth / 2) + 1> terms{sum};
    for (std::size_t k = 0; k < kDepth / 2; ++k) terms[1 + k] = a[first + k] * b[first + k];
    sum = add_truncated(terms);
  }
  return std::isnan(sum) ? 0x7FFF'FFFF : std::bit_cast<std::uint32_t>(sum);
}

template <class ElementA, class ElementB>
void multiply_matrices(const Instruction& instruction, std::span<Thread> warp) {
  const auto rows = gather_fragments<ElementA, 16>(instruction, warp, kA);
  const auto columns = gather_fragments<ElementB, 8>(instruction, warp, kB);
  for (std::size_t lane = 0; lane < kWarpSize; ++lane) {
    std::array<std::uint32_t, 4> sums{};
    for (std::size_t i = 0; i < sums.size(); ++i) {
      sums[i] = accumulate_products(static_cast<std::uint32_t>(warp[lane].operand(instruction, kC + i)),
                                    rows[(lane / 4) + (i / 2 * 8)], columns[(lane % 4 * 2) + (i % 2)]);
    }
    for (std::size_t i = 0; i < sums.size(); ++i) warp[lane].operand(instruction, kD + i) = sums[i];
  }
}

// Lane 8 * m + r supplies the address of row r of matrix m. Four consecutive lanes receive a row, or else a column.
template <bool kIsTransposed>
void load_matrices(const Instruction& instruction, std::span<Thread> warp) {
  std::array<std::array<std::uint16_t, 8>, kWarpSize> rows{};
  for (std::size_t lane = 0; lane < 8UZ * instruction.lane_count; ++lane) {
    Thread& thread = warp[lane];
    const std::uint64_t address = thread.operand(instruction, 0) + instruction.immediate;
    std::memcpy(rows[lane].data(), thread.memory->read(thread, StateSpace::shared, address, 16), 16);
  }
  for (std::size_t matrix = 0; matrix < instruction.lane_count; ++matrix) {
    for (std::size_t lane = 0; lane < kWarpSize; ++lane) {
      const auto get_element = [&](std::size_t index) -> std::uint32_t {
        return kIsTransposed ? rows[(8 * matrix) + index][lane / 4] : rows[(8 * matrix) + (lane / 4)][index];
      };
      warp[lane].operand(instruction, 1 + matrix) = get_element(lane % 4 * 2) | get_element((lane % 4 * 2) + 1) << 16;
    }
  }
}

void shuffle_butterfly(const Instruction& instruction, std::span<Thread> warp) {
  std::array<std::uint64_t, kWarpSize> values{};
  for (std::size_t lane = 0; lane < kWarpSize; ++lane) {
    Thread& thread = warp[lane];
    if (thread.operand(instruction, 3) != kWarpSize - 1 ||
        static_cast<std::uint32_t>(thread.operand(instruction, 4)) != UINT32_MAX)
      throw KernelFault(KernelFault::other, "the interpreter supports only shuffles across a whole warp");
    values[lane] = warp[(lane ^ thread.operand(instruction, 2)) % kWarpSize].operand(instruction, 1);
  }
  for (std::size_t lane = 0; lane < kWarpSize; ++lane) warp[lane].operand(instruction, 0) = values[lane];
}

CollectiveFunction decode_mma(Decoder& decoder) {
  using Signed = ByteElement<std::int8_t>;
  using Unsigned = ByteElement<std::uint8_t>;
  const auto variants = std::to_array<std::pair<std::string, CollectiveFunction>>({
      {"m16n8k32.row.col.s32.u8.s8.s32", multiply_matrices<Unsigned, Signed>},
      {"m16n8k32.row.col.s32.u8.u8.s32", multiply_matrices<Unsigned, Unsigned>},
      {"m16n8k32.row.col.s32.s8.s8.s32", multiply_matrices<Signed, Signed>},
      {"m16n8k32.row.col.s32.s8.u8.s32", multiply_matrices<Signed, Unsigned>},
      {"m16n8k16.row.col.f32.f16.f16.f32", multiply_matrices<Float16Element, Float16Element>},
      {"m16n8k8.row.col.f32.tf32.tf32.f32", multiply_matrices<Tf32Element, Tf32Element>},
  });
  decoder.require_target(80, 70);
  for (std::size_t index = 0; index < 4; ++index) decoder.take_lanes(index, index == 2 ? 2 : 4);
  for (const auto& [suffix, function] : variants) {
    if (decoder.take_opcode("mma.sync.aligned." + suffix)) return function;
  }
  decoder.throw_error();
}

CollectiveFunction decode_matrix_load(Decoder& decoder) {
  decoder.require_target(75, 65);
  for (const char* modifier : {"sync", "aligned", "m8n8", "shared"}) {
    if (!decoder.take_modifier(modifier)) decoder.throw_error();
  }
  const std::optional<std::size_t> log2_count = decoder.take_any_modifier({"x1", "x2", "x4"});
  if (!log2_count || decoder.instruction().type.bits != 16) decoder.throw_error();
  decoder.instruction().lane_count = 1U << *log2_count;
  decoder.take_address(1);
  decoder.take_lanes(0, decoder.instruction().lane_count);
  return decoder.take_modifier("trans") ? load_matrices<true> : load_matrices<false>;
}

}  // namespace

ExecuteFunction decode_warp_level(Decoder& decoder) {
  CollectiveFunction& execute = decoder.instruction().execute_collective;
  if (decoder.name() == "mma") {
    execute = decode_mma(decoder);
  } else if (decoder.name() == "ldmatrix") {
    execute = decode_matrix_load(decoder);
  } else if (decoder.take_opcode("shfl.sync.bfly.b32")) {
    decoder.take_scalars(5);
    execute = shuffle_butterfly;
  } else {
    return nullptr;
  }
  return [](const Instruction&, Thread& thread) { thread.state = Thread::State::waiting_for_warp; };
}

}  // namespace hone::ptx
