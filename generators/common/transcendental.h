#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "generators/common/strict_math.h"

// Branch-free approximations of float32 functions. Each is accurate over the whole float range, to a few units in the
// last place unless stated otherwise, and returns the infinities and NaN that C's function does.
namespace hone::generators {

// Adding kMagicBias to a float below 2^22 rounds it half to even, leaving the integer in the low mantissa bits.
// Halide's round() and floor() would split a 512-bit vector in two.
inline constexpr float kMagicBias = 0x1.8p23F;

inline constexpr auto kNanBits = std::bit_cast<std::int32_t>(std::numeric_limits<float>::quiet_NaN());

// Returns e^x with a relative error of 3e-7: 0 below -87.7, infinity above 88.3, and NaN for NaN.
Expr compute_exp(const Expr& x);
// Returns compute_exp(x) for x <= 0, and 0 for NaN.
Expr compute_softmax_weight(const Expr& x);
// This slower form of compute_exp reaches the largest float and the subnormal numbers.
Expr compute_full_range_exp(const Expr& x);
// Returns 1 / (1 + e^-x) with a relative error of 8e-7, and 0 below -86.1.
Expr compute_sigmoid(const Expr& x);
Expr compute_log(const Expr& x);
Expr compute_softplus(const Expr& x);
Expr compute_erf(const Expr& x);

// Both forms have an absolute error of about 3e-7 * max(1, |x|).
Expr compute_gelu(const Expr& x);
Expr compute_tanh_gelu(const Expr& x);

// Near a zero other than the origin, the error of both functions is absolute, and is below 1e-10.
Expr compute_sin(const Expr& x);
Expr compute_cos(const Expr& x);

// Returns C's fmod(x, y), exactly.
Expr compute_fmod(const Expr& x, const Expr& y);

Expr compute_abs(const Expr& x);
// Returns the magnitude of `x` with the sign of `y`.
Expr copy_sign(const Expr& x, const Expr& y);

}  // namespace hone::generators
