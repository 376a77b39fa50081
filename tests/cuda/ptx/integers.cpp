// Integer, bitwise and predicate instructions.
#include <algorithm>
#include <bit>

#include "tests/cuda/ptx/decoder.h"

namespace hone::ptx {
namespace {

// An instruction's source operands. Index 1 is the first source, as index 0 is the destination.
struct IntegerOperands {
  const Instruction& instruction;
  Thread& thread;

  Int128 operator[](std::size_t index) const { return instruction.type.extend_bits(get_u64(index)); }
  [[nodiscard]] std::uint64_t get_u64(std::size_t index) const { return thread.operand(instruction, index); }
  [[nodiscard]] std::uint32_t get_u32(std::size_t index) const { return static_cast<std::uint32_t>(get_u64(index)); }
  [[nodiscard]] std::uint32_t bit_width() const { return instruction.type.bits; }
  [[nodiscard]] unsigned __int128 compute_product() const {
    return static_cast<unsigned __int128>((*this)[1]) * (*this)[2];
  }
};

template <class Operation>
ExecuteFunction bind_integer_op(Decoder& decoder, std::size_t source_count, Operation /*operation*/) {
  decoder.take_scalars(1 + source_count);
  return [](const Instruction& instruction, Thread& thread) {
    thread.operand(instruction, 0) = static_cast<std::uint64_t>(Operation{}(IntegerOperands{instruction, thread}));
  };
}

Int128 extract_field(IntegerOperands x) {
  const std::uint32_t length = std::min(x.get_u32(3) & 0xFF, x.bit_width());
  if (length == 0) return 0;
  const auto shifted = static_cast<std::uint64_t>(x[1] >> std::min(x.get_u32(2) & 0xFF, x.bit_width()));
  return ScalarType{x.instruction.type.kind, static_cast<std::uint8_t>(length)}.extend_bits(shifted);
}

Int128 insert_field(IntegerOperands x) {
  const std::uint32_t start = x.get_u32(3) & 0xFF;
  if (start >= x.bit_width()) return x[2];
  const Int128 mask = (Int128{1} << std::min(x.get_u32(4) & 0xFF, x.bit_width() - start)) - 1;
  return (x[2] & ~(mask << start)) | ((x[1] & mask) << start);
}

std::uint64_t concat_words(IntegerOperands x) { return (std::uint64_t{x.get_u32(2)} << 32) | x.get_u32(1); }

std::uint32_t permute_bytes(IntegerOperands x) {
  std::uint32_t result = 0;
  for (int byte = 0; byte < 4; ++byte) {
    const std::uint32_t selector = x.get_u32(3) >> (4 * byte);
    const auto selected = static_cast<std::int8_t>(concat_words(x) >> (8 * (selector & 7)));
    result |= std::uint32_t{static_cast<std::uint8_t>((selector & 8) != 0 ? selected >> 7 : selected)} << (8 * byte);
  }
  return result;
}

// Multiplies the `kLanes` lanes of the first source by the second source's bytes, starting at `kFirstByte`.
template <int kLanes, int kFirstByte>
Int128 compute_dot_product(IntegerOperands x) {
  const ScalarType lane{x.instruction.type.kind, 32 / kLanes};
  const ScalarType byte{x.instruction.second_type.kind, 8};
  Int128 sum = x.get_u32(3);
  for (int i = 0; i < kLanes; ++i) {
    sum += lane.extend_bits(x.get_u32(1) >> (lane.bits * i)) * byte.extend_bits(x.get_u32(2) >> (8 * (kFirstByte + i)));
  }
  return sum;
}

Int128 convert_integer(IntegerOperands x) {
  const ScalarType& type = x.instruction.type;
  const Int128 value = x.instruction.second_type.extend_bits(x.get_u64(1));
  if (x.instruction.has_sat) return std::clamp(value, type.get_min(), type.get_max());
  return type.extend_bits(static_cast<std::uint64_t>(value));
}

ExecuteFunction decode_integer_comparison(Decoder& decoder) {
  const bool is_unsigned = decoder.instruction().type.kind == 'u';
  const bool has_operator = decoder.take_comparison({"lt", "eq", "le", "gt", "ne", "ge"}) ||
                            (is_unsigned && decoder.take_comparison({"lo", "eq", "ls", "hi", "ne", "hs"}));
  if (!has_operator) return nullptr;
  return bind_integer_op(decoder, 2, [](auto x) { return compare_operands(x.instruction, x[1], x[2]); });
}

ExecuteFunction decode_multiply(Decoder& d) {
  const bool has_addend = d.name() == "mad";
  if (d.take_modifier("hi")) {
    if (has_addend)
      return bind_integer_op(d, 3, [](auto x) { return (x.compute_product() >> x.bit_width()) + x.get_u64(3); });
    return bind_integer_op(d, 2, [](auto x) { return x.compute_product() >> x.bit_width(); });
  }
  if (!d.take_any_modifier({"lo", "wide"})) return nullptr;
  if (has_addend) return bind_integer_op(d, 3, [](auto x) { return x.compute_product() + x.get_u64(3); });
  return bind_integer_op(d, 2, [](auto x) { return x.compute_product(); });
}

ExecuteFunction decode_funnel_shift(Decoder& d) {
  if (!d.take_modifier("wrap")) return nullptr;
  if (d.take_modifier("l"))
    return bind_integer_op(d, 3, [](auto x) { return concat_words(x) << (x.get_u32(3) & 31) >> 32; });
  if (d.take_modifier("r")) return bind_integer_op(d, 3, [](auto x) { return concat_words(x) >> (x.get_u32(3) & 31); });
  return nullptr;
}

}  // namespace

ExecuteFunction decode_integer(Decoder& d) {
  const std::string_view name = d.name();
  if (name == "add") return bind_integer_op(d, 2, [](auto x) { return x.get_u64(1) + x.get_u64(2); });
  if (name == "sub") return bind_integer_op(d, 2, [](auto x) { return x.get_u64(1) - x.get_u64(2); });
  if (name == "mul" || name == "mad") return decode_multiply(d);
  // A division by zero gives an unspecified value, and does not trap.
  if (name == "div") return bind_integer_op(d, 2, [](auto x) { return x[2] == 0 ? -1 : x[1] / x[2]; });
  if (name == "rem") return bind_integer_op(d, 2, [](auto x) { return x[2] == 0 ? -1 : x[1] % x[2]; });
  if (name == "neg") return bind_integer_op(d, 1, [](auto x) { return -x[1]; });
  if (name == "abs") return bind_integer_op(d, 1, [](auto x) { return std::max(x[1], -x[1]); });
  if (name == "min") return bind_integer_op(d, 2, [](auto x) { return std::min(x[1], x[2]); });
  if (name == "max") return bind_integer_op(d, 2, [](auto x) { return std::max(x[1], x[2]); });
  if (name == "and") return bind_integer_op(d, 2, [](auto x) { return x.get_u64(1) & x.get_u64(2); });
  if (name == "or") return bind_integer_op(d, 2, [](auto x) { return x.get_u64(1) | x.get_u64(2); });
  if (name == "xor") return bind_integer_op(d, 2, [](auto x) { return x.get_u64(1) ^ x.get_u64(2); });
  if (name == "not") return bind_integer_op(d, 1, [](auto x) { return ~x.get_u64(1); });
  if (name == "shl") return bind_integer_op(d, 2, [](auto x) { return x[1] << std::min(x.get_u32(2), x.bit_width()); });
  if (name == "shr") return bind_integer_op(d, 2, [](auto x) { return x[1] >> std::min(x.get_u32(2), x.bit_width()); });
  if (name == "shf") return decode_funnel_shift(d);
  if (name == "bfe") return bind_integer_op(d, 3, [](auto x) { return extract_field(x); });
  if (name == "bfi") return bind_integer_op(d, 4, [](auto x) { return insert_field(x); });
  if (name == "prmt") return bind_integer_op(d, 3, [](auto x) { return permute_bytes(x); });
  if (name == "dp4a") return bind_integer_op(d, 3, [](auto x) { return compute_dot_product<4, 0>(x); });
  if (name == "dp2a" && d.take_modifier("lo"))
    return bind_integer_op(d, 3, [](auto x) { return compute_dot_product<2, 0>(x); });
  if (name == "dp2a" && d.take_modifier("hi"))
    return bind_integer_op(d, 3, [](auto x) { return compute_dot_product<2, 2>(x); });
  if (name == "clz")
    return bind_integer_op(d, 1,
                           [](auto x) { return x.bit_width() - std::bit_width(static_cast<std::uint64_t>(x[1])); });
  if (name == "setp") return decode_integer_comparison(d);
  if (name != "cvt") return nullptr;
  d.instruction().has_sat = d.take_modifier("sat");
  return bind_integer_op(d, 1, [](auto x) { return convert_integer(x); });
}

}  // namespace hone::ptx
