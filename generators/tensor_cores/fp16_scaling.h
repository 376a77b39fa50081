#pragma once

// In fp16 mode, each row of the LHS and each column of the weights is multiplied by a power of two, its scale. The
// reciprocal of a scale is its factor, which is 0 if the row or column is all zeros.
namespace hone::generators {

inline constexpr int kFloatExponentStep = 1 << 23;  // The difference between the bits of the floats 2x and x.
inline constexpr int kFloatExponentMask = 255 * kFloatExponentStep;
// The sum of the bits of a power of two and the bits of its reciprocal.
inline constexpr int kReciprocalBitsSum = 254 * kFloatExponentStep;
// A scale that is derived from the largest magnitude gives it this exponent, the second largest of fp16.
inline constexpr int kScaledMaxExponent = 14;

}  // namespace hone::generators
