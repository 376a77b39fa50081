#include "generators/common/transcendental.h"

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>
#include <span>

namespace hone::generators {
namespace {

using Halide::reinterpret;

constexpr std::int32_t kSignBit = std::numeric_limits<std::int32_t>::min();
constexpr std::int32_t kMantissaMask = 0x7FFFFF;
constexpr std::int32_t kMinNormalBits = 0x800000;

constexpr std::int32_t get_bits(float x) { return std::bit_cast<std::int32_t>(x); }
Expr get_bits(const Expr& x) { return reinterpret<std::int32_t>(x); }

// `coefficients` start with that of the highest power.
Expr evaluate_polynomial(std::span<const float> coefficients, const Expr& x) {
  Expr sum = coefficients.front();
  for (const float coefficient : coefficients.subspan(1)) sum = sum * x + coefficient;
  return sum;
}

// Returns 2^n for an int32 `n` from -126 to 127.
Expr make_power_of_two(const Expr& n) { return reinterpret<float>(cast<std::uint32_t>(n + 127) << 23); }

// Returns e^r for |r| <= ln(2) / 2.
Expr compute_reduced_exp(const Expr& r) {
  return evaluate_polynomial(std::array{1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}, r);
}

// Returns log(1 + f) for `f` from -0.5 to 1, as 2 atanh(f / (2 + f)).
Expr compute_reduced_log1p(const Expr& f) {
  constexpr std::array kSeries{1.0F / 13, 1.0F / 11, 1.0F / 9, 1.0F / 7, 1.0F / 5, 1.0F / 3, 1.0F};
  const Expr s = divide_strictly(f, add_strictly(f * 0.5F, 1.0F));
  return s * evaluate_polynomial(kSeries, s * s * 0.25F);
}

// Returns 1 / Q(|x|)^8. This form approximates a Gaussian tail with one division, and needs no clamp, because the
// power overflows to infinity. Each Q is a weighted minimax fit, and increases without bound.
Expr compute_gaussian_tail(std::span<const float> coefficients, const Expr& x) {
  Expr power = evaluate_polynomial(coefficients, compute_abs(x));
  for (int i = 0; i < 3; ++i) power = evaluate_strictly([](const Expr& a, const Expr&) { return a * a; }, power);
  return divide_strictly(1.0F, power);
}

// Returns x * F(x), where F is a symmetric distribution function and `coefficients` fit F(-|x|).
Expr multiply_by_distribution(std::span<const float> coefficients, const Expr& x) {
  const Expr tail = compute_gaussian_tail(coefficients, x);
  return multiply_strictly(x, select(get_bits(x) < 0, tail, subtract_strictly(1.0F, tail)));
}

// The magnitude of a finite float, which is mantissa * 2^(exponent - 150).
struct FloatParts {
  explicit FloatParts(const Expr& x)
      : exponent(max(get_magnitude_bits(x) >> 23, 1)),
        mantissa(cast<std::uint32_t>(get_magnitude_bits(x) - ((exponent - 1) << 23))) {}

  Expr exponent;
  Expr mantissa;
};

// An angle, which is quadrant * pi / 2 + remainder modulo 2 pi, where |remainder| <= pi / 4.
struct ReducedAngle {
  Expr quadrant;
  Expr remainder;
};

// Reduces |x| by Payne and Hanek's method: the mantissa is multiplied by the 64 bits of 1 / (2 pi) that affect the
// fraction of a turn.
ReducedAngle reduce_angle(const Expr& x) {
  // The integer part of 1 / (2 pi), followed by its fraction.
  constexpr std::array<std::uint32_t, 7> kWords{0,          0x28BE60DB, 0x9391054A, 0x7F09D5F4,
                                                0x7D4D3770, 0x36D8A566, 0x4F10E410};
  const FloatParts parts(x);
  const Expr first_bit = max(parts.exponent - 118, 0);
  const auto select_word = [&](std::size_t offset) {
    Expr word(kWords[offset]);
    for (int i = 1; i < 5; ++i) word = select(first_bit >= 32 * i, Expr(kWords[offset + i]), word);
    return word;
  };
  const Expr shift = cast<std::uint32_t>(first_bit & 31);
  const auto extract_word = [&](std::size_t offset) {
    return (select_word(offset) << shift) | ((select_word(offset + 1) >> 1) >> (31 - shift));
  };
  const Expr low_product = cast<std::uint64_t>(parts.mantissa) * cast<std::uint64_t>(extract_word(1));
  const Expr turns = parts.mantissa * extract_word(0) + cast<std::uint32_t>(low_product >> 32);
  const Expr quadrant = (turns + (1 << 29)) >> 30;
  const Expr high = cast<float>(reinterpret<std::int32_t>(turns - (quadrant << 30)));
  const Expr low = cast<float>(cast<std::int32_t>(cast<std::uint32_t>(low_product) >> 8));
  const Expr remainder = multiply_strictly(add_strictly(high, low * 0x1p-24F), std::numbers::pi_v<float> * 0x1p-31F);
  const Expr is_small = get_magnitude_bits(x) < get_bits(0.75F);
  return {select(is_small, 0, cast<std::int32_t>(quadrant)), select(is_small, compute_abs(x), remainder)};
}

// Returns the bits of sin(|x| + quadrant_offset * pi / 2).
Expr compute_sine_bits(const Expr& x, int quadrant_offset) {
  constexpr std::array kSineSeries{1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F};
  constexpr std::array kCosineSeries{1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F};
  const auto [first_quadrant, r] = reduce_angle(x);
  const Expr quadrant = first_quadrant + quadrant_offset;
  const Expr bits = select((quadrant & 1) == 0, get_bits(r * evaluate_polynomial(kSineSeries, r * r)),
                           get_bits(evaluate_polynomial(kCosineSeries, r * r)));
  return select(get_magnitude_bits(x) >= kInfinityBits, kNanBits, (quadrant & 2) == 0, bits, bits ^ kSignBit);
}

// e^x = 2^n e^r, where |r| <= ln(2) / 2 and -88 <= x <= 89. The bounds give n = -127 and n = 128, whose bit patterns
// are 0 and infinity.
Expr compute_bounded_exp(const Expr& x) {
  const Expr bits = get_bits(x * std::numbers::log2e_v<float> + kMagicBias);
  const Expr n = cast<float>(bits - get_bits(kMagicBias));
  return multiply_strictly(compute_reduced_exp(x - n * std::numbers::ln2_v<float>),
                           reinterpret<float>((cast<std::uint32_t>(bits) << 23) + get_bits(1.0F)));
}

// e^-x = 2^n e^-r, where |r| <= ln(2) / 2 and |x| <= 88. With the minimax fit e^r = P(r) / P(-r), the sigmoid is
// P(r) / (P(r) + 2^n P(-r)), so its own division evaluates the rational function. At the bounds, the denominator is
// P(r) or infinity.
Expr compute_bounded_sigmoid(const Expr& x) {
  constexpr float kLinear = 6.01509F;
  constexpr float kConstant = 12.030255F;
  constexpr float kBias = kMagicBias + 127;  // The low bits of n + kBias are the exponent field of 2^n.
  const Expr biased = x * -std::numbers::log2e_v<float> + kBias;
  const Expr r = subtract_strictly(biased, kBias) * std::numbers::ln2_v<float> + x;
  const Expr numerator = add_strictly(r, kLinear) * r + kConstant;
  const Expr power = reinterpret<float>(reinterpret<std::uint32_t>(biased) << 23);
  return divide_strictly(numerator, (numerator - r * (2 * kLinear)) * power + numerator);
}

}  // namespace

Expr compute_abs(const Expr& x) { return reinterpret<float>(get_magnitude_bits(x)); }

Expr copy_sign(const Expr& x, const Expr& y) {
  return reinterpret<float>(get_magnitude_bits(x) | (get_bits(y) & kSignBit));
}

Expr compute_exp(const Expr& x) { return compute_bounded_exp(clamp_below(clamp_above(x, 89.0F), -88.0F)); }

Expr compute_sigmoid(const Expr& x) { return compute_bounded_sigmoid(clamp_below(clamp_above(x, 88.0F), -88.0F)); }

Expr compute_softmax_weight(const Expr& x) {
  const auto clamp_or_replace_nan = [](const Expr& a, const Expr& bound) { return select(bound < a, a, bound); };
  return compute_bounded_exp(evaluate_strictly(clamp_or_replace_nan, x, -88.0F));
}

// The product of n and the first part of ln(2) is exact, and 2^n is applied in two halves that are both normal.
Expr compute_full_range_exp(const Expr& x) {
  constexpr float kLn2High = 0x1.62e4p-1F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  const Expr clamped = clamp_below(clamp_above(x, 89.0F), -105.0F);
  const Expr n = (get_bits(clamped * std::numbers::log2e_v<float> + kMagicBias) & kMantissaMask) - (1 << 22);
  const Expr r = evaluate_strictly([](const Expr& a, const Expr& b) { return (a - b * kLn2High) - b * kLn2Low; },
                                   clamped, cast<float>(n));
  return multiply_strictly(multiply_strictly(compute_reduced_exp(r), make_power_of_two(n >> 1)),
                           make_power_of_two(n - (n >> 1)));
}

// x = 2^n m, where sqrt(1 / 2) <= m < sqrt(2). A subnormal x is its bits, as an integer, times 2^-149.
Expr compute_log(const Expr& x) {
  constexpr std::int32_t kLowestMantissaBits = get_bits(std::numbers::sqrt2_v<float> / 2);
  const Expr magnitude = get_magnitude_bits(x);
  const Expr is_subnormal = magnitude < kMinNormalBits;
  const Expr offset = select(is_subnormal, get_bits(cast<float>(magnitude)), magnitude) - kLowestMantissaBits;
  const Expr n = (offset >> 23) - select(is_subnormal, 149, 0);
  const Expr m = reinterpret<float>((offset & kMantissaMask) + kLowestMantissaBits);
  const Expr result = cast<float>(n) * std::numbers::ln2_v<float> + compute_reduced_log1p(subtract_strictly(m, 1.0F));
  return reinterpret<float>(select(magnitude == 0, kInfinityBits | kSignBit, get_bits(x) < 0, kNanBits,
                                   magnitude >= kInfinityBits, magnitude, get_bits(result)));
}

Expr compute_softplus(const Expr& x) {
  const Expr exponential = compute_full_range_exp(reinterpret<float>(get_bits(x) | kSignBit));
  return add_strictly(clamp_below(x, 0.0F), compute_reduced_log1p(exponential));
}

// The complement suffers from cancellation near 0, so a Taylor series replaces it there.
Expr compute_erf(const Expr& x) {
  constexpr std::array kComplement{0.000405881263F, -0.00243188278F, 0.0102483081F, -0.0135403425F,
                                   0.0439803861F,   0.0761340111F,   0.146135658F,  0.999180079F};
  constexpr std::array kSeries{-1.0F / 75600, 1.0F / 9360, -1.0F / 1320, 1.0F / 216,
                               -1.0F / 42,    1.0F / 10,   -1.0F / 3,    1.0F};
  const Expr series = x * evaluate_polynomial(kSeries, x * x) * (2 * std::numbers::inv_sqrtpi_v<float>);
  return select(get_magnitude_bits(x) < get_bits(0.75F), series,
                copy_sign(subtract_strictly(1.0F, compute_gaussian_tail(kComplement, x)), x));
}

Expr compute_gelu(const Expr& x) {
  constexpr std::array kTail{1.73650824e-05F, -5.13464765e-05F, 0.000477851892F, 0.000631168718F,
                             0.00965779554F,  0.0487502404F,    0.108770035F,    1.09050763F};
  return multiply_by_distribution(kTail, x);
}

Expr compute_tanh_gelu(const Expr& x) {
  constexpr std::array kTail{9.68896529e-06F, -6.4309781e-05F, 0.000344630127F, -0.000305871596F, 0.00140113174F,
                             0.00906792469F,  0.0488939248F,   0.108754501F,    1.09050786F};
  return multiply_by_distribution(kTail, x);
}

Expr compute_sin(const Expr& x) { return reinterpret<float>(compute_sine_bits(x, 0) ^ (get_bits(x) & kSignBit)); }
Expr compute_cos(const Expr& x) { return reinterpret<float>(compute_sine_bits(x, 1)); }

// In units of the last place of y, the remainder is mantissa(x) * 2^d modulo mantissa(y), where d is the difference of
// the exponents. The power is 2^(d / 4), squared twice, times 2^(d % 4), so every product fits 64 bits.
Expr compute_fmod(const Expr& x, const Expr& y) {
  const FloatParts dividend(x);
  const FloatParts divisor(y);
  const Expr modulus = cast<std::uint64_t>(divisor.mantissa);
  const Expr difference = cast<std::uint64_t>(max(dividend.exponent - divisor.exponent, 0));
  Expr power = (cast<std::uint64_t>(1) << (difference >> 2)) % modulus;
  for (int i = 0; i < 2; ++i) power = power * power % modulus;
  const Expr units = cast<std::int32_t>((cast<std::uint64_t>(dividend.mantissa) << (difference & 3)) * power % modulus);
  const Expr remainder = multiply_strictly(cast<float>(units) * 0x1p-23F, reinterpret<float>(divisor.exponent << 23));

  const Expr x_bits = get_magnitude_bits(x);
  const Expr y_bits = get_magnitude_bits(y);
  const Expr is_undefined = x_bits >= kInfinityBits || y_bits > kInfinityBits || y_bits == 0;
  return copy_sign(reinterpret<float>(select(is_undefined, kNanBits, x_bits < y_bits, x_bits, get_bits(remainder))), x);
}

}  // namespace hone::generators
