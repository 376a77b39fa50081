// Floating-point instructions, implemented with the host's arithmetic, which follows IEEE 754 as PTX does.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "tests/cuda/ptx/decoder.h"

namespace hone::ptx {
namespace {

constexpr std::array kRoundingModes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};

template <class T>
using FloatBits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

template <class T>
T flush_subnormal(const Instruction& instruction, T value) {
  const bool should_flush = instruction.has_ftz && sizeof(T) == 4 && std::abs(value) < std::numeric_limits<T>::min();
  return should_flush ? std::copysign(T{0}, value) : value;
}

// An instruction's source operands. Index 1 is the first source, as index 0 is the destination.
template <class T>
struct FloatOperands {
  const Instruction& instruction;
  Thread& thread;

  T operator[](std::size_t index) const {
    const auto bits = static_cast<FloatBits<T>>(thread.operand(instruction, index));
    return flush_subnormal(instruction, std::bit_cast<T>(bits));
  }
};

template <class T>
std::uint64_t encode_result(const Instruction& instruction, T value) {
  if constexpr (std::is_floating_point_v<T>) {
    if (instruction.has_sat) value = value > 0 ? std::min(value, T{1}) : 0;
    return std::isnan(value) ? ~FloatBits<T>{0} >> 1 : std::bit_cast<FloatBits<T>>(flush_subnormal(instruction, value));
  } else {
    return static_cast<std::uint64_t>(value);
  }
}

void execute_with_rounding(const Instruction& instruction, Thread& thread) {
  std::fesetround(instruction.rounding);
  instruction.execute_operation(instruction, thread);
  std::fesetround(FE_TONEAREST);
}

template <class T, class Operation>
void execute_operation(const Instruction& instruction, Thread& thread) {
  thread.operand(instruction, 0) = encode_result(instruction, Operation{}(FloatOperands<T>{instruction, thread}));
}

template <class Operation>
ExecuteFunction bind_float_op(Decoder& decoder, std::size_t source_count, Operation /*operation*/) {
  decoder.take_scalars(1 + source_count);
  Instruction& instruction = decoder.instruction();
  instruction.execute_operation =
      instruction.second_type.bits == 64 ? execute_operation<double, Operation> : execute_operation<float, Operation>;
  return instruction.rounding == FE_TONEAREST ? instruction.execute_operation : execute_with_rounding;
}

bool take_rounding(Decoder& decoder, std::initializer_list<std::string_view> names = {"rn", "rz", "rm", "rp"}) {
  const std::optional<std::size_t> index = decoder.take_any_modifier(names);
  if (index) decoder.instruction().rounding = kRoundingModes.at(*index);
  return index.has_value();
}

// Orders -0 below +0. A NaN operand is ignored unless `kPropagatesNan` is set.
template <bool kIsMax, bool kPropagatesNan, class T>
T compute_min_max(T a, T b) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) == kPropagatesNan ? a : b;
  return (a == b ? std::signbit(a) : a < b) == kIsMax ? b : a;
}

template <bool kIsMax>
ExecuteFunction decode_min_max(Decoder& d) {
  if (d.take_modifier("NaN"))
    return bind_float_op(d, 2, [](auto x) { return compute_min_max<kIsMax, true>(x[1], x[2]); });
  return bind_float_op(d, 2, [](auto x) { return compute_min_max<kIsMax, false>(x[1], x[2]); });
}

ExecuteFunction decode_float_comparison(Decoder& decoder) {
  const bool has_operator = decoder.take_comparison(
      {"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (!has_operator) return nullptr;
  return bind_float_op(decoder, 2, [](auto x) { return compare_operands(x.instruction, x[1], x[2]); });
}

template <class T>
Int128 convert_to_integer(FloatOperands<T> x) {
  const ScalarType& type = x.instruction.type;
  if (std::isnan(x[1])) return sizeof(T) == 8 || type.bits == 64 ? type.extend_bits(1ULL << (type.bits - 1)) : 0;
  const auto rounded = static_cast<Int128>(std::clamp<T>(std::nearbyint(x[1]), -0x1p100, 0x1p100));
  return std::clamp(rounded, type.get_min(), type.get_max());
}

template <class Result, class T>
Result to_float(FloatOperands<T> x) {
  const ScalarType& source = x.instruction.second_type;
  if (source.kind == 'f') return static_cast<Result>(x[1]);
  return static_cast<Result>(source.extend_bits(x.thread.operand(x.instruction, 1)));
}

ExecuteFunction decode_conversion(Decoder& d) {
  const ScalarType result = d.instruction().type;
  const ScalarType source = d.instruction().second_type;
  if (source.kind == 'f' && take_rounding(d, {"rni", "rzi", "rmi", "rpi"})) {
    if (result.kind != 'f') return bind_float_op(d, 1, [](auto x) { return convert_to_integer(x); });
    return result.bits == source.bits ? bind_float_op(d, 1, [](auto x) { return std::nearbyint(x[1]); }) : nullptr;
  }
  const bool is_exact = source.kind == 'f' && source.bits <= result.bits;
  if (result.kind != 'f' || take_rounding(d) == is_exact) return nullptr;
  if (result.bits == 64) return bind_float_op(d, 1, [](auto x) { return to_float<double>(x); });
  return bind_float_op(d, 1, [](auto x) { return to_float<float>(x); });
}

// Approximate instructions stay within PTX's error bounds, and round toward zero so that they differ from exact ones.
ExecuteFunction decode_approximation(Decoder& d) {
  const std::string_view name = d.name();
  if (d.instruction().type.bits != 32) return nullptr;
  d.instruction().rounding = FE_TOWARDZERO;
  if (name == "div") return bind_float_op(d, 2, [](auto x) { return x[1] / x[2]; });
  if (name == "rcp") return bind_float_op(d, 1, [](auto x) { return 1 / x[1]; });
  if (name == "sqrt") return bind_float_op(d, 1, [](auto x) { return std::sqrt(x[1]); });
  if (name == "rsqrt")
    return bind_float_op(d, 1, [](auto x) { return static_cast<float>(1 / std::sqrt(double{x[1]})); });
  if (name == "lg2") return bind_float_op(d, 1, [](auto x) { return static_cast<float>(std::log2(double{x[1]})); });
  if (name != "ex2") return nullptr;
  return bind_float_op(d, 1,
                       [](auto x) { return x[1] >= 128 ? HUGE_VALF : static_cast<float>(std::exp2(double{x[1]})); });
}

}  // namespace

ExecuteFunction decode_float(Decoder& d) {
  const std::string_view name = d.name();
  d.instruction().has_ftz = d.take_modifier("ftz");
  d.instruction().has_sat = d.take_modifier("sat");
  if (d.take_any_modifier({"approx", "full"})) return decode_approximation(d);
  if (name == "cvt") return decode_conversion(d);
  if (name == "setp") return decode_float_comparison(d);
  if (name == "testp" && d.take_modifier("finite"))
    return bind_float_op(d, 1, [](auto x) { return std::isfinite(x[1]); });
  if (name == "min") return decode_min_max<false>(d);
  if (name == "max") return decode_min_max<true>(d);
  if (name == "neg") return bind_float_op(d, 1, [](auto x) { return -x[1]; });
  if (name == "abs") return bind_float_op(d, 1, [](auto x) { return std::abs(x[1]); });
  if (name == "copysign") return bind_float_op(d, 2, [](auto x) { return std::copysign(x[2], x[1]); });

  const bool has_rounding = take_rounding(d);
  if (name == "add") return bind_float_op(d, 2, [](auto x) { return x[1] + x[2]; });
  if (name == "sub") return bind_float_op(d, 2, [](auto x) { return x[1] - x[2]; });
  if (name == "mul") return bind_float_op(d, 2, [](auto x) { return x[1] * x[2]; });
  if (!has_rounding) return nullptr;
  if (name == "fma" || name == "mad") return bind_float_op(d, 3, [](auto x) { return std::fma(x[1], x[2], x[3]); });
  if (name == "div") return bind_float_op(d, 2, [](auto x) { return x[1] / x[2]; });
  if (name == "rcp") return bind_float_op(d, 1, [](auto x) { return 1 / x[1]; });
  return name == "sqrt" ? bind_float_op(d, 1, [](auto x) { return std::sqrt(x[1]); }) : nullptr;
}

}  // namespace hone::ptx
