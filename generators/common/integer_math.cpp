#include "generators/common/integer_math.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <stdexcept>

namespace hone::generators {
namespace {

using Halide::reinterpret;

// The difference between the exponent biases of float32 and float16, in a float32's exponent field.
constexpr std::int32_t kFloat16BiasBits = 112 << 23;
constexpr std::int32_t kFloat16Infinity = 0x7C00;
constexpr std::int32_t kFloat16Sign = 0x8000;

// Signed overflow is undefined in Halide, so arithmetic that may wrap is unsigned.
Expr to_unsigned(const Expr& x) { return reinterpret(Halide::UInt(x.type().bits()), x); }
Expr to_signed(const Expr& x) { return reinterpret(Halide::Int(x.type().bits()), x); }

Expr negate_if(const Expr& condition, const Expr& unsigned_value) {
  return select(condition, cast(unsigned_value.type(), 0) - unsigned_value, unsigned_value);
}

Expr get_magnitude(const Expr& x) { return negate_if(x < 0, to_unsigned(x)); }

// Halide's signed division rounds toward negative infinity, so the magnitudes are divided. A zero divisor gives 0.
Expr compute_quotient(const Expr& x, const Expr& y) {
  return to_signed(negate_if((x ^ y) < 0, get_magnitude(x) / get_magnitude(y)));
}

Expr compute_remainder(const Expr& x, const Expr& y) {
  return to_signed(negate_if(x < 0, get_magnitude(x) % get_magnitude(y)));
}

Expr compute_modulus(const Expr& x, const Expr& y) {
  const Expr remainder = compute_remainder(x, y);
  return to_signed(to_unsigned(remainder) + to_unsigned(select(remainder != 0 && (x ^ y) < 0, y, cast(y.type(), 0))));
}

Expr compute_power(const Expr& x, const Expr& y) {
  const Expr exponent = select(y < 0 || y > 63, (y & 1) | 62, y);
  Expr square = to_unsigned(x);
  const Expr one = cast(square.type(), 1);
  Expr product = select(y < 0 && x != 1 && x != -1, cast(one.type(), 0), one);
  for (int bit = 1; bit < 64; bit *= 2) {
    product *= select((exponent & bit) != 0, square, one);
    square *= square;
  }
  return to_signed(product);
}

}  // namespace

Expr apply_integer_op(ElementwiseOp op, const Expr& x, const Expr& y, const Expr& alpha, const Expr& beta) {
  const Halide::Type type = x.type();
  // evaluate_strictly binds the operands, which keeps a chain of steps linear in size.
  switch (op) {
    case ElementwiseOp::relu:
      return max(x, 0);
    case ElementwiseOp::clip:
      return min(max(x, convert_to_integer(type, alpha)), convert_to_integer(type, beta));
    case ElementwiseOp::wrap: {
      const Expr lowest = to_unsigned(convert_to_integer(type, alpha));
      return to_signed(((to_unsigned(x) - lowest) & 255) + lowest);
    }
    case ElementwiseOp::abs:
      return to_signed(evaluate_strictly([](const Expr& a, const Expr&) { return get_magnitude(a); }, x));
    case ElementwiseOp::sign:
      return clamp(x, -1, 1);
    case ElementwiseOp::add:
      return to_signed(to_unsigned(x) + to_unsigned(y));
    case ElementwiseOp::sub:
      return to_signed(to_unsigned(x) - to_unsigned(y));
    case ElementwiseOp::mul:
      return to_signed(to_unsigned(x) * to_unsigned(y));
    case ElementwiseOp::div:
      return evaluate_strictly(compute_quotient, x, y);
    case ElementwiseOp::fmod:
      return evaluate_strictly(compute_remainder, x, y);
    case ElementwiseOp::mod:
      return evaluate_strictly(compute_modulus, x, y);
    case ElementwiseOp::min:
      return min(x, y);
    case ElementwiseOp::max:
      return max(x, y);
    case ElementwiseOp::pow:
      return evaluate_strictly(compute_power, x, y);
    default:
      throw std::logic_error("apply_integer_op received an op without integer arithmetic");
  }
}

Expr convert_to_integer(Halide::Type type, const Expr& x) {
  if (x.type().is_bool()) return select(x, cast(type, 1), cast(type, 0));
  if (x.type().is_int())
    return type.bits() < x.type().bits() ? to_signed(cast(Halide::UInt(type.bits()), to_unsigned(x))) : cast(type, x);
  const auto convert = [&](const Expr& a, const Expr&) {
    const Expr bits = reinterpret<std::int32_t>(a);
    const Expr magnitude = get_magnitude_bits(a);
    const Expr is_in_range = magnitude < std::bit_cast<std::int32_t>(std::ldexp(1.0F, type.bits() - 1));
    const Expr truncated = cast(type, reinterpret<float>(select(is_in_range, bits, 0)));
    return select(is_in_range || magnitude > kInfinityBits, truncated, bits < 0, type.min(), type.max());
  };
  return evaluate_strictly(convert, x);
}

Expr convert_to_float(const Expr& x) { return x.type().is_bool() ? select(x, 1.0F, 0.0F) : cast<float>(x); }

Expr convert_to_bool(const Expr& x) {
  if (x.type().is_bool()) return x;
  return (x.type().is_float() ? get_magnitude_bits(x) : x) != 0;
}

Expr decode_float16(const Expr& bits) {
  const Expr word = cast<std::int32_t>(bits);
  const Expr magnitude = word & (kFloat16Sign - 1);
  const Expr subnormal = reinterpret<std::int32_t>(cast<float>(magnitude) * 0x1p-24F);
  const Expr result = select(magnitude < 0x400, subnormal, magnitude < kFloat16Infinity,
                             (magnitude << 13) + kFloat16BiasBits, (magnitude << 13) | kInfinityBits);
  return reinterpret<float>(to_unsigned(result) | (to_unsigned(word & kFloat16Sign) << 16));
}

Expr encode_float16(const Expr& x) {
  const auto encode = [](const Expr& a, const Expr&) {
    const Expr magnitude = get_magnitude_bits(a);
    // The unit in the last place of 0.5 is the smallest float16, so the addition rounds a subnormal result.
    const Expr subnormal =
        reinterpret<std::int32_t>(reinterpret<float>(magnitude) + 0.5F) - std::bit_cast<std::int32_t>(0.5F);
    const Expr normal = min((magnitude - kFloat16BiasBits + 0xFFF + ((magnitude >> 13) & 1)) >> 13, kFloat16Infinity);
    const Expr quiet_nan = ((magnitude >> 13) & 0x3FF) | 0x7E00;
    const Expr result =
        select(magnitude<std::bit_cast<std::int32_t>(0x1p-14F), subnormal, magnitude> kInfinityBits, quiet_nan, normal);
    return cast<std::uint16_t>(result | ((reinterpret<std::int32_t>(a) >> 16) & kFloat16Sign));
  };
  return evaluate_strictly(encode, x);
}

}  // namespace hone::generators
